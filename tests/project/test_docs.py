"""The manual's examples run, on small stand-ins for the files that they name."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import warnings
import zipfile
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
from mobile_runtime.verdicts import KINDS
from tests import surface
from tests.support.commands import module, run
from tests.support.gates import git, isolate_git
from tests.support.models import script
from tests.support.paths import ROOT
from tests.support.programs import Function, program
from tests.support.sequences import Cached, Pipeline, Recurrent, language_program

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]
RUN_ELSEWHERE = ("README.md", "docs/tutorial.md")  # see test_tutorial
# These need a device or Valgrind, so they have tests of their own, and are only parsed here.
ONLY_PARSED = re.compile(r"--device|runner build|--measure instructions")
CAT = "cat.jpg,resize=256,crop=224,normalize=imagenet"
NETS = """from torch import nn
build = lambda: nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Flatten())
"""


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def executorch_folder():
    return Path(next(iter(importlib.util.find_spec("executorch").submodule_search_locations)))


def classifier(sign=1):
    """With a sign of -1, its top class becomes its last."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Flatten(), nn.Linear(4 * 28 * 28, 10)).eval()
    model[2].weight.data *= sign
    return model


@pytest.fixture(scope="module")
def props(tmp_path_factory):
    """Make the files that several pages name."""
    folder = tmp_path_factory.mktemp("props")
    for name in ("models", "photos", "app/src/main"):
        (folder / name).mkdir(parents=True)
    Image.fromarray(data.chelsea()).save(folder / "cat.jpg")
    Image.fromarray(data.coffee()).save(folder / "photos/coffee.jpg")
    example = (torch.zeros(1, 3, 224, 224),)
    for name, sign in {"exported.pte": 1, "bad.pte": -1}.items():
        bundler.save(program({"forward": (classifier(sign), example)}, xnnpack=True), folder / name)
    cat = "-i", folder / CAT, "--name", "cat"
    run("add", folder / "exported.pte", *cat, "-o", folder / "model.pte")
    for name in ("old", "new", "float", "int8", "models/resnet"):
        shutil.copy(folder / "model.pte", folder / f"{name}.pte")
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "the": 1}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def for_apps():
    run("add", "exported.pte", "-i", "randn:1x3x224x224", "--companion", "-o", "samples.pte")


def for_compare():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 2)).eval()
    images = torch.randint(256, (400, 1, 8, 8), dtype=torch.uint8)
    model[1].bias.data -= model(images / 255).mean(0).detach()  # so that both classes occur
    labels = model(images / 255).argmax(1)
    wrong = Function(lambda x: -model(x), model)
    for name, own in {"float": model, "int8": model, "int8_bad": wrong}.items():
        bundler.save(program({"forward": (own, (images[:1] / 255,))}), f"{name}.pte")
    for at, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        Path(f"val/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0].numpy()).save(f"val/{label}/{at}.png")
    Path("classes.txt").write_text("0\n1\n")
    Path("wiki.test.txt").write_text("the ? the the ? " * 4)
    for name in ("llm.pte", "llm_int4.pte"):
        bundler.save(language_program(Cached()), name)
    return {"loader": [(images / 255, labels)]}


def for_diagnose():
    pixels = Image.open("cat.jpg").resize((224, 224))
    np.asarray(pixels, "float32")[..., ::-1].tofile("dumped.bin")


def for_export():
    for name in ("float.pte", "int8.pte"):
        Path(name).unlink()
    model = classifier()
    return {"model": model, "adam": torch.optim.Adam(model.parameters())}


def for_gate():
    git("init", "-q")
    git("add", "models")
    git("commit", "-qm", "Add the model")
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    git("commit", "-qm", "Stand for a merge", "--allow-empty")
    run("add", "bad.pte", "--from", "model.pte", "--record", "-o", "bad.pte")


def for_lookup():
    return {"bundler": bundler, "np": np, "samples": [(torch.zeros(1, 3, 224, 224),)]}


def for_samples():
    Path("model.pte").unlink()
    shutil.copy("bad.pte", "retrained.pte")
    tokens = (torch.ones(1, 128).long(), torch.ones(1, 128).long())
    bundler.save(program({"forward": (Function(torch.mul), tokens)}), "minilm.pte")
    methods = {"forward": (nn.Linear(8, 2), (torch.ones(1, 8),))}
    split = program(methods, external_constants=lambda node: "tuned")
    Path("adapter.pte").write_bytes(split.buffer)
    split.write_tensor_data_to_file(".")
    run("add", "adapter.pte", "-i", "randn:1x8", "-o", "adapter.pte")


def for_scenarios():
    soundfile.write("speech.wav", np.sin(np.arange(8000) / 9), 8000)
    pipeline = Pipeline()
    for name, methods in {
        "vad.pte": {"forward": (nn.Linear(512, 1), (torch.ones(1, 512),))},
        "recurrent.pte": {"forward": (Recurrent(), (torch.ones(1, 160), torch.zeros(1, 1)))},
        "pipeline.pte": {
            "encode": (Function(pipeline.encode, pipeline), (torch.ones(2, 4),)),
            "decode": (Function(pipeline.decode, pipeline), (torch.ones(2, 300),)),
        },
    }.items():
        bundler.save(program(methods), name)
    bundler.save(language_program(Cached()), "llm.pte")


def for_size():
    with zipfile.ZipFile("app-release.apk", "w") as apk:
        for library in executorch_folder().glob("lib/libexecutorch*.so"):
            apk.write(library, f"lib/x86_64/{library.name}")


def for_torchscript():
    bundler.save(script(classifier()), "model.pt")


def for_verify():
    shutil.copy("exported.pte", "quantized.pte")


# What one page needs besides the props. Each writes files, and may return names for Python.
STAND_INS = {
    "docs/apps.md": for_apps,
    "docs/compare.md": for_compare,
    "docs/diagnose.md": for_diagnose,
    "docs/export.md": for_export,
    "docs/gate.md": for_gate,
    "docs/lookup.md": for_lookup,
    "docs/samples.md": for_samples,
    "docs/scenarios.md": for_scenarios,
    "docs/size.md": for_size,
    "docs/torchscript.md": for_torchscript,
    "docs/verify.md": for_verify,
}


def table_headers(output):
    found = re.findall(r"^ *(?:method|model|sample|layer|part|mistake)  .*", output, re.MULTILINE)
    return {tuple(line.split()) for line in found}


def command(line, shown):
    """Run one command. Its verdict and its tables' columns must be those that the page shows."""
    words, fails = shlex.split(line, comments=True), "\nFAILED" in shown
    if ONLY_PARSED.search(line):
        name = " ".join(words[: 1 + (words[0] == "runner")])
        dict(surface.commands())[name].make_context(name, words[len(name.split()) :])
        return
    if words[0] == "gate":
        shutil.copy("bad.pte" if fails or "--allow" in words else "model.pte", "models/resnet.pte")
    if words[0] == "compare":
        words += ["--processes", "2", "--seconds", "0.2"]
    if words[0] == "gate" or "--max-slowdown" in words:
        words += ["--allow", "inconclusive,slower"]  # which depend on the machine's noise
    assert table_headers(shown) <= table_headers(run(*words, status=int(fails)).stdout)


def shell(text):
    joined = text.replace("\\\n", " ")
    _, *parts = re.split(r"^(?:\$ |\w+=\S+ +)?model-bundler (.*)", joined, flags=re.MULTILINE)
    for line, shown in zip(parts[::2], parts[1::2], strict=True):
        command(line, shown)


def toml(text):
    """Write the file that the first line names, for the commands that follow."""
    Path(re.match(r"# (\w+\.toml)\n", text)[1]).write_text(text)
    if "[[tool.model-bundler.budget]]" in text:
        assert "OK" in run("size").stdout
        run("add", "model.pte", "-i", "photos/coffee.jpg,resize=224x224", "-o", "models/large.pte")
        assert "over budget" in run("size", status=1).stdout


def cpp(text):
    root = executorch_folder()
    source = "#include <executorch/extension/module/module.h>\n"
    source += f"int main() {{\n{text}return !(count == 1 && outputs.ok());\n}}\n"
    flags = [f"-I{root}/include{x}" for x in ("", "/executorch/runtime/core/portable_type/c10")]
    flags += ["-DC10_USING_CUSTOM_GENERATED_MACROS", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib"]
    flags += ["-Wl,--no-as-needed", "-lexecutorch", "-lexecutorch_kernels_optimized"]
    flags += ["-lexecutorch_backend_xnnpack"]
    subprocess.run(["g++", "-std=c++17", "-xc++", "-", *flags], input=source, text=True, check=True)
    subprocess.run(["./a.out"], check=True)


@pytest.mark.compiler
@pytest.mark.slow
@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x) and x not in RUN_ELSEWHERE])
def test_the_examples_run(page, props, tmp_path, monkeypatch):
    shutil.copytree(props, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    isolate_git(monkeypatch, tmp_path)
    Path("app/nets.py").write_text(NETS)
    names = STAND_INS.get(page, dict)() or {}
    for language, text in blocks(page):
        if "def test_" in text:
            Path("test_it.py").write_text(text)
            done = module("pytest", "test_it.py", "--update-size-baselines")
            assert done.returncode == 0, done.stdout
        elif language == "python":
            with warnings.catch_warnings():
                exec(text, names)
        elif language in ("sh", "console"):
            shell(text)
        elif language == "toml":
            toml(text)
        elif language == "cpp" and page != "docs/apps.md":
            cpp(text)
        else:  # see tests/bundler/java, or their page
            assert language in ("kotlin", "swift", "cpp", "ts", "dart", "text")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        if target.startswith("https://"):
            continue
        file = (ROOT / page).parent / target if target else ROOT / page
        assert file.exists()
        titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles
        ]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page})" not in (ROOT / "README.md").read_text()] == []


def test_every_kind_of_reason_and_every_key_of_a_gate_is_explained():
    names = [*KINDS, *(key for table in surface.TABLES.values() for key in surface.keys(table))]
    page = (ROOT / "docs/lookup.md").read_text()
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_architecture_names_only_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    named = set(re.findall(r"`([\w/]+(?:\.py|\.h|\.cpp|/))`", page))
    roots = [ROOT / name for name in ("bundler", "mobile_runtime", "inflaters", "tests")]
    paths = [x.as_posix() + "/" * x.is_dir() for root in roots for x in (root, *root.rglob("*"))]
    missing = {name for name in named if not any(path.endswith(f"/{name}") for path in paths)}
    assert {name for name in missing if "NAME" not in name} == set()
