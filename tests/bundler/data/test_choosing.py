"""`compare` and `gate` on a data set, as users run them."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import accuracy_score
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bundler
from samples import digits
from tests.support import gates
from tests.support.commands import run
from tests.support.models import script
from tests.support.network import network
from tests.support.sequences import Cached, Plain, language_program
from tests.support.text import NAME

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inside")]
BRIEFLY = "--processes", "2", "--runs", "4", "--warmup", "1"
LIMITS = "--min-agreement", "97%", "--max-accuracy-drop", "1%"
X = torch.randn(600, 4, generator=torch.Generator().manual_seed(0))
Y = X.argmax(1)


class Classifier(nn.Module):
    """The right class is the largest input. `bias` favours the class 0."""

    def __init__(self, bias=0.0, scale=1.0):
        super().__init__()
        self.bias, self.scale = nn.Parameter(torch.tensor([bias, 0, 0, 0])), scale

    def forward(self, x):
        return (x + self.bias) * self.scale

    @torch.jit.export
    def embed(self, x):
        return x * self.scale


def saved(path, module, samples=None):
    Path(path).parent.mkdir(exist_ok=True)
    bundler.save(bundler.bundle(script(module), samples) if samples else script(module), path)
    return path


def write_spec(rows=600, top=""):
    np.save("x.npy", X[:rows].numpy())
    Path("data.toml").write_text(
        f'{top}\n[[sample]]\ninputs = ["x.npy"]\nlabel = {Y[:rows].tolist()}'
    )
    return "data.toml"


def compared(*words, status):
    return json.loads(run("compare", *words, *BRIEFLY, "--json", status=status).stdout)


def kinds(report):
    return [reason["kind"] for reason in report["reasons"] if not reason["allowed"]]


def test_limits_pass_a_good_int8_classifier_of_digits_and_stop_a_bad_one(tmp_path):
    from executorch.runtime import Runtime
    from sklearn.datasets import load_digits

    images, labels = digits.write_data_set(tmp_path)
    paths = digits.write_models(tmp_path, digits.trained(images, labels), images)
    report = compared(*paths, "--data", "val.toml", *LIMITS, status=1)
    good, bad = report["comparisons"]
    assert (kinds(good), kinds(bad)) == ([], ["low-agreement", "lower-accuracy"])
    data = load_digits()
    held_out = torch.from_numpy((data.images[1::2] * 255 / 16).round()).float() / 255

    def predicted(path):
        program = Runtime.get().load_program(path)
        forward = program.load_method("forward")
        return [int(forward.execute([x[None, None].clone()])[0].argmax()) for x in held_out]

    then, *others = map(predicted, paths)
    for found, now in zip((good["data"], bad["data"]), others, strict=True):
        assert found["count"] == 898
        assert found["old_accuracy"] == accuracy_score(data.target[1::2], then)
        assert found["new_accuracy"] == accuracy_score(data.target[1::2], now)
        assert found["agreement"] == accuracy_score(then, now)


def test_several_candidates_give_one_table_for_each_number_of_threads_and_keep_names_as_text():
    Path("classes.json").write_text(json.dumps([NAME, "b", "c", "d"]))
    paths = (
        saved("old.ptl", Classifier()),
        saved("a.ptl", Classifier(scale=2.0)),
        saved("b.ptl", Classifier(1.0)),
    )
    spec = write_spec(40, 'classes = "classes.json"')
    done = run("compare", *paths, "--data", spec, "--threads", "1,2", *BRIEFLY, "-o", "page.html")
    lines = done.stdout.splitlines()
    assert [x.split()[0] for x in lines if ".ptl " in x] == ["old.ptl", "a.ptl", "b.ptl"] * 2
    assert lines[1].split() == ["model", "accuracy", "agreement", "median", "size", "memory"]
    assert "OK" not in done.stdout
    page = Path("page.html").read_text()
    assert page.count('class="quality"') == 2
    assert "Where b.ptl disagrees most" in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_a_page_shows_the_worst_images_only_if_asked_and_no_report_replaces_the_data():
    Image.fromarray(np.uint8([[100, 200, 0, 0]])).save("a.png")
    Path("labels.csv").write_text("a.png,1")
    Path("data.toml").write_text(
        '[[sample]]\ninputs = ["*.png,channels=gray,shape=1x4"]\nlabels = "labels.csv"'
    )
    words = (
        "compare",
        saved("old.ptl", Classifier()),
        saved("new.ptl", Classifier(1.0)),
        "--data",
        "data.toml",
    )
    for flags in ((), ("--show-inputs",)):
        page = run(*words, *BRIEFLY, "--format", "html", *flags).stdout
        assert ("a.png" in page, "data:image/jpeg" in page) == (True, bool(flags))
    assert "would overwrite labels.csv" in run(*words, "-o", "labels.csv", status=2).stderr


def test_python_takes_a_loader_and_a_model_in_half_precision():
    old, new = saved("old.ptl", Classifier()), saved("new.ptl", Classifier(0.3).half())
    result = bundler.compare(
        old,
        new,
        data=DataLoader(TensorDataset(X[:100], Y[:100]), 32),
        metrics={"size": lambda output, baseline, label: output.itemsize},
        **gates.BRIEFLY,
    )
    wanted = accuracy_score(Y[:100], Classifier(0.3).half()(X[:100].half()).argmax(1))
    assert (result.data.count, result.data.old_accuracy, result.data.new_accuracy) == (
        100,
        1,
        wanted,
    )
    assert (result.data.figures["size"].old, result.data.figures["size"].value) == (4, 2)
    assert result.verdict.outcome == "measured"


class Forgetful(Classifier):
    def forward(self, x):
        self.scale = -self.scale
        return x * -self.scale


def test_each_example_starts_from_the_saved_state():
    old, new = saved("old.ptl", Classifier()), saved("new.ptl", Forgetful())
    assert bundler.compare(old, new, data=[X[:4]], **gates.BRIEFLY).data.agreement == 1


def test_too_few_examples_are_inconclusive_and_a_check_without_a_limit_holds_for_each():
    old, new = saved("old.ptl", Classifier()), saved("new.ptl", Classifier(scale=2.0))
    report = compared(old, new, "--data", write_spec(4), *LIMITS[:2], status=1)
    assert kinds(report) == ["inconclusive"]
    assert "About 130 examples" in report["reasons"][0]["message"]
    assert kinds(compared(old, new, "--data", "data.toml", "--check", "sqnr:30", status=1)) == [
        "changed-answers"
    ]


def test_a_limit_replaces_the_default_check_only_for_the_methods_that_the_data_calls():
    samples = {"forward": [(X[:1],)], "embed": [(X[:1],)]}
    old, new = (
        saved("old.ptl", Classifier(), samples),
        saved("new.ptl", Classifier(scale=2.0), samples),
    )
    report = compared(old, new, "--data", write_spec(), *LIMITS, status=1)
    assert [(x["kind"], x["sample"]) for x in report["reasons"]] == [
        ("changed-answers", "embed[0]")
    ]


def test_class_names_replace_numbers_in_what_is_said_of_samples():
    samples = [(torch.tensor([[0.5, 1, 0, 0]]),)]
    old, new = saved("old.ptl", Classifier(), samples), saved("new.ptl", Classifier(1.0), samples)
    result = bundler.compare(
        old, new, data=[X[:2]], classes=["cat", "dog", "c", "d"], check="top1", **gates.BRIEFLY
    )
    assert "top class changed from dog to cat" in result.results[0].answers.detail


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--min-agreement", "97%"), "needs a data set"),
        (("--data", "data.toml", "--min-agreement", "0.97"), "with a percent sign"),
        (("--data", "data.toml", "--min-agreement", "101%"), "up to 100"),
        (("--data", "x.npy"), "is not a spec"),
        (("--data", "plain.toml", "--max-accuracy-drop", "1%"), "needs the right class"),
    ],
)
def test_a_limit_that_cannot_be_checked_is_an_error(words, said):
    write_spec(4)
    Path("plain.toml").write_text('[[sample]]\ninputs = ["randn:1x4"]')
    paths = saved("old.ptl", Classifier()), saved("new.ptl", Classifier(1.0))
    assert said in run("compare", *paths, *words, status=2).stderr


@pytest.mark.parametrize("samples", [[(X[:1],)], None])
def test_a_gate_passes_a_good_retrain_and_stops_a_bad_one(samples):
    saved("old/good.ptl", Classifier(), samples)
    shutil.copy("old/good.ptl", "old/bad.ptl")
    saved("models/good.ptl", Classifier(scale=2.0), samples)
    saved("models/bad.ptl", Classifier(0.5), samples)
    gates.configure(against="old", data=write_spec(), max_accuracy_drop="1%")
    assert gates.stopped(gates.gate(status=1)) == {"models/bad.ptl": {"lower-accuracy"}}


def test_the_native_runner_gives_the_same_figures(runner):
    paths = saved("old.ptl", Classifier()), saved("new.ptl", Classifier(0.5))
    devices = "--device", "local", "--device", "native", "--runner", runner
    report = compared(*paths, "--data", write_spec(50), *devices, status=0)
    assert report["other_data"] == [report["data"] | {"device": "native"}]
    assert report["data"]["new_accuracy"] == accuracy_score(
        Y[:50], Classifier(0.5)(X[:50]).argmax(1)
    )


def test_perplexity_and_divergence_are_those_of_a_direct_computation():
    words = {f"w{number}": number for number in range(7)}
    tokenizer = Tokenizer(models.WordLevel(words, "w1"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("w0 $A", special_tokens=[("w0", 0)])
    tokenizer.save("tokenizer.json")
    tokens = [0, *np.random.default_rng(0).integers(1, 7, 39).tolist()]
    Path("text.txt").write_text(" ".join(f"w{x}" for x in tokens[1:]))
    Path("text.toml").write_text(
        '[[text]]\nfile = "text.txt"\ntokenizer = "tokenizer.json"\ncontext = 12'
    )
    old, new, cached = Plain().eval(), Plain().eval(), Cached().eval()
    with torch.no_grad():
        for weight in new.parameters():
            weight += torch.randn_like(weight) * 0.1
    cached.load_state_dict(new.state_dict(), strict=False)
    bundler.save(language_program(cached), "new.pte")
    result = bundler.compare(saved("old.ptl", old), "new.pte", data="text.toml", **gates.BRIEFLY)
    windows = torch.tensor(tokens[:36]).view(3, 12)
    windows[:, 0] = 0
    with torch.no_grad():
        then, now = (
            torch.cat([m(x[None])[0, 6:-1] for x in windows]).log_softmax(1) for m in (old, new)
        )
    figures, targets = result.data.figures, windows[:, 7:].reshape(-1)
    wanted = [nn.functional.nll_loss(x, targets).exp().item() for x in (then, now)]
    assert [figures["perplexity"].old, figures["perplexity"].value] == pytest.approx(
        wanted, rel=1e-4
    )
    divergence = nn.functional.kl_div(now, then, reduction="batchmean", log_target=True)
    assert figures["kl_divergence"].value == pytest.approx(divergence.item(), rel=1e-3)
    assert (result.data.count, result.data.unit) == (15, "token")
    assert result.data.agreement == accuracy_score(then.argmax(1), now.argmax(1))
    assert "The last 4 tokens of text.txt" in " ".join(result.notes)


@pytest.mark.root
@pytest.mark.tools
def test_a_data_set_runs_through_adb(tmp_path, runner):
    paths = saved("old.ptl", Classifier()), saved("new.ptl", Classifier(0.5))
    words = "compare", *paths, "--data", write_spec(50), *BRIEFLY, "--json", "--runner", runner
    with network(tmp_path) as net:
        done = net.run(sys.executable, "-m", "bundler", *words, "--device", net.start_adbd(5804))
    assert done.returncode == 0, done.stderr
    wanted = accuracy_score(Y[:50], Classifier(0.5)(X[:50]).argmax(1))
    assert json.loads(done.stdout)["data"]["new_accuracy"] == wanted
