"""The examples in the README and the docs run, on small stand-ins for the files that they name."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from skimage import data
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn

import bundler
import inflaters
import mobile_runtime
from samples.common import photo
from samples.demo import TinyMobileNet
from tests import surface
from tests.support.commands import module, run
from tests.support.gates import git, isolate_git
from tests.support.models import defined, script
from tests.support.paths import ROOT
from tests.support.programs import Function, program
from tests.support.sequences import Cached, Pipeline, Recurrent, language_program

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]
NEEDS_A_DEVICE = re.compile(r"--device (adb|ssh)|runner build")  # see test_devices, test_installs


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


class Detector(TinyMobileNet):
    @torch.jit.export
    def detect(self, images: list[torch.Tensor], hints: dict[str, torch.Tensor], threshold: float):
        return hints["boxes"] > threshold


@pytest.fixture(scope="module")
def props(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("props"), Detector(4).eval()
    bundled = bundler.bundle(script(net), [bundler.Sample((inflaters.image(photo()),), name="cat")])
    for name in ("model.pt", "resnet.pt", "shipped.ptl"):
        bundler.save(script(net), folder / name)
    for name in ("models", "photos", "app/src/main"):
        (folder / name).mkdir(parents=True)
    for name in ("model.ptl", "old.ptl", "new.ptl"):
        bundler.save(bundled, folder / name)
    small = bundler.bundle(script(net), [(torch.zeros(1, 3, 9, 9),)])
    bundler.save(small, folder / "models/a.ptl")
    bundler.save(program({"forward": (net, (photo(),))}), folder / "exported.pte")
    for name, source in {
        "silero_vad.jit": "def forward(self, x, rate: int):\n  return x\n"
        "def audio_forward(self, x, rate: int):\n  return x\n",
        "minilm.pt": "def forward(self, ids, mask):\n  return ids * mask\n",
    }.items():
        bundler.save(defined(source), folder / name)
    bundler.save(script(Pipeline()), folder / "pipeline.pt")
    bundler.save(script(Recurrent()), folder / "recurrent.pt")
    bundler.save(language_program(Cached()), folder / "llm.pte")
    for name in ("cat.jpg", "photos/a.jpg"):
        Image.fromarray(data.chelsea()).save(folder / name)
    soundfile.write(folder / "speech.wav", np.sin(np.arange(8000) / 9), 8000)
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "the": 1}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    np.save(folder / "a.npy", np.ones(3))
    (folder / "boxes.csv").write_text("1,2,3,4\n")
    (folder / "app/nets.py").write_text("import torch\nbuild = lambda: torch.nn.Conv2d(3, 2, 1)\n")
    torch.save(torch.nn.Conv2d(3, 2, 1).state_dict(), folder / "last.pt")
    return folder, net


def for_data():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 2)).eval()
    wrong = Function(lambda x: -model(x), model)
    images = torch.randint(256, (200, 1, 8, 8), dtype=torch.uint8)
    for name, own in {"float": model, "int8": model, "int4": model, "int8_bad": wrong}.items():
        bundler.save(program({"forward": (own, (images[:1] / 255,))}), f"{name}.pte")
    for at, image in enumerate(images):
        Path(f"val/{at % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0].numpy()).save(f"val/{at % 2}/{at}.png")
    Path("classes.txt").write_text("0\n1\n")
    Path("wiki.test.txt").write_text("the ? the the ? " * 4)
    return {"loader": [(images / 255, torch.arange(200) % 2)], "names": ["0", "1"]}


def for_diagnose():
    model, image = nn.Conv2d(3, 2, 1).eval(), torch.rand(1, 3, 4, 4)
    bundler.save(program({"forward": (model, (image,))}), "int8.pte")
    return {"module": model, "image": image}


def for_executorch():
    methods = {"forward": (nn.Linear(8, 2), (torch.ones(1, 8),))}
    split = program(methods, external_constants=lambda node: "tuned")
    Path("adapter.pte").write_bytes(split.buffer)
    split.write_tensor_data_to_file(".")
    return {}


def for_self_test():
    shutil.copy("exported.pte", "release.pte")
    run("add", "release.pte", "-i", "randn:1x3x224x224", "--companion", "-o", "samples.pte")
    return {}


# What one page needs besides the props. Each writes files, and returns names for Python.
STAND_INS = {
    "docs/data.md": for_data,
    "docs/diagnose.md": for_diagnose,
    "docs/executorch.md": for_executorch,
    "docs/self-test.md": for_self_test,
}


def shell(text):
    for line in re.findall(r"^(?:\$ )?model-bundler (.*)", text.replace("\\\n", " "), re.MULTILINE):
        words = shlex.split(line, comments=True)
        if NEEDS_A_DEVICE.search(line):
            name = " ".join(words[: 1 + (words[0] == "runner")])
            dict(surface.commands())[name].make_context(name, words[len(name.split()) :])
        elif words[0] == "compare" and {"--max-slowdown", "--max-p90"} & set(words):
            run(*words, "--allow", "inconclusive")  # which depends on the machine's noise
        else:
            run(*words, status=int(words[0] == "compare" and "FAILED" in text))


def toml(text):
    if text.startswith("# val.toml"):
        Path("val.toml").write_text(text)
    elif "[[text]]" in text:
        Path("text.toml").write_text(text)
        shutil.copy("llm.pte", "llm2.pte")
        assert "perplexity" in run("compare", "llm.pte", "llm2.pte", "--data", "text.toml").stdout
    elif "[[sample]]" in text or "[[scenario]]" in text:
        model = re.match(r"# add (.*)", text)
        Path("samples.toml").write_text(text)
        run("add", model[1] if model else "model.pt", "--spec", "samples.toml", "-o", "spec.ptl")
    elif "[[tool.model-bundler.gate]]" in text:
        Path("pyproject.toml").write_text(text)
        git("init", "-q")
        git("add", "models")
        git("commit", "-qm", "Add the models")
        git("update-ref", "refs/remotes/origin/main", "HEAD")
    else:
        run("size", "models/a.ptl", "--save-baseline", "sizes.json", "-o", "operators.yaml")
        Path("budgets.toml").write_text(text)
        assert "budgets kept" in run("size", "--config", "budgets.toml").stdout
        shutil.copy("new.ptl", "models/a.ptl")  # whose photo is more than the samples may take
        assert "over budget" in run("size", "--config", "budgets.toml", status=1).stdout


def cpp(text):
    root = Path(next(iter(importlib.util.find_spec("executorch").submodule_search_locations)))
    source = "#include <executorch/extension/module/module.h>\n"
    source += f"int main() {{\n{text}return !(count == 1 && outputs.ok());\n}}\n"
    flags = [f"-I{root}/include{x}" for x in ("", "/executorch/runtime/core/portable_type/c10")]
    flags += ["-DC10_USING_CUSTOM_GENERATED_MACROS", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib"]
    flags += ["-Wl,--no-as-needed", "-lexecutorch", "-lexecutorch_kernels_optimized"]
    subprocess.run(["g++", "-std=c++17", "-xc++", "-", *flags], input=source, text=True, check=True)
    subprocess.run(["./a.out"], check=True)


@pytest.mark.compiler
@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_examples_run(page, props, tmp_path, monkeypatch):
    shutil.copytree(props[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    isolate_git(monkeypatch, tmp_path)
    model = script(props[1])
    names = {"torch": torch, "np": np, "bundler": bundler, "inflaters": inflaters}
    names |= {"mobile_runtime": mobile_runtime, "model": model, "photo": photo()}
    names |= {"samples": [(torch.zeros(1, 3, 9, 9),)], "adam": torch.optim.Adam(model.parameters())}
    names["pipeline"] = script(Pipeline())
    names["loader"] = [(torch.rand(4, 3, 9, 9), torch.arange(4))]
    names |= STAND_INS.get(page, dict)()
    for language, text in blocks(page):
        if "def test_" in text:
            Path("test_it.py").write_text(text)
            bundler.save(bundler.bundle(model, names["samples"]), "model.ptl")
            done = module("pytest", "test_it.py", "--update-size-baselines")
            assert done.returncode == 0, done.stdout
        elif language == "python":
            with warnings.catch_warnings():
                exec(text, names)
        elif language in ("sh", "console"):
            shell(text)
        elif language == "toml":
            toml(text)
        elif language == "cpp" and page != "docs/self-test.md":
            cpp(text)
        else:  # see tests/bundler/java, or their page
            assert language in ("kotlin", "objc", "swift", "cpp", "ts", "dart", "text")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        file = (ROOT / page).parent / target if target else ROOT / page
        assert file.exists()
        titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles
        ]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page})" not in (ROOT / "README.md").read_text()] == []
