"""ResNet-18 with a photo, and a stream of speech, on the Android library for both processors."""

import re
import subprocess

import pytest
import torch

import bundler
import inflaters
from samples.common import photo, speech
from tests.support.android.app import COMPILERS, KOTLINC, joined, tool
from tests.support.android.twins import write_twin
from tests.support.commands import run
from tests.support.paths import ROOT
from tests.support.programs import program
from tests.support.sequences import Smoother, smoother_program

pytestmark = [pytest.mark.tools, pytest.mark.network]
SIZE = 128  # qemu takes seconds for one call even so
CHUNK = 512


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    from transformers import AutoModelForImageClassification

    from samples.pretrained import FirstOutput

    folder, cat = tmp_path_factory.mktemp("models"), photo(size=SIZE)
    network = AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    classifier = program({"forward": (FirstOutput(network), (cat,))}, xnnpack=True)
    samples = [bundler.Sample((inflaters.image(cat),), name="cat")]
    bundled = bundler.bundle(classifier, samples, self_test=True)
    bundler.save(bundled, folder / "classifier.pte")
    biases = network.classifier[1].bias.detach().numpy()
    assert bundled.buffer.count(biases.tobytes()) == 1
    damaged = bundled.buffer.replace(
        biases.tobytes(), (biases + torch.eye(1000)[7].numpy()).tobytes()
    )
    (folder / "broken_classifier.pte").write_bytes(damaged)

    sound_wave = inflaters.exact(speech()[None])
    clip = bundler.Stream((sound_wave,), chunk=CHUNK, rate=16_000, name="speech")
    sound, broken = folder / "stream.pte", folder / "broken_stream.pte"
    stream = smoother_program(Smoother(), CHUNK)
    bundler.save(bundler.bundle(stream, scenarios=[clip], self_test=True), sound)
    write_twin(smoother_program(Smoother(forgets_from=30), CHUNK), sound, broken)
    return folder


@pytest.fixture(scope="module")
def reports(app, models, tmp_path_factory):
    once = {"loads": 1, "runs": 1, "warmup": 0}
    return {
        abi: app.instrument(tmp_path_factory.mktemp(abi), models.iterdir(), abi, **once)
        for abi in COMPILERS
    }


@pytest.mark.parametrize("abi", COMPILERS)
@pytest.mark.parametrize(("model", "sample"), [("classifier.pte", "cat"), ("stream.pte", "speech")])
def test_the_sound_model_passes_and_its_broken_twin_fails(model, sample, abi, reports):
    report, twin = reports[abi], f"broken_{model}"
    assert report.outcomes[model] == ["passed", ""]
    assert report.status(twin) == "failed"
    assert f"forward['{sample}']: wrong output" in report.message(twin)
    assert sample in run("bench", report.path(model)).stdout
    assert "FAILED" in run("bench", report.path(twin), status=1).stdout
    assert "FAILED" in run("compare", report.path(model), report.path(twin), status=1).stdout


@pytest.mark.parametrize("model", ["classifier.pte", "stream.pte"])
def test_compare_pairs_the_results_of_two_devices(model, reports):
    shown = run("compare", *(report.path(model) for report in reports.values())).stdout
    assert "aarch64" in shown
    assert "inputs of" not in shown


def test_the_kotlin_of_the_docs_passes_and_fails_rightly(app, models, tmp_path):
    page = (ROOT / "docs/apps.md").read_text()
    examples = re.findall(r"^```kotlin\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert len(examples) == 2
    for number, example in enumerate(examples):
        imports, body = example.split("\n\n", 1)
        given = "val path = arguments[0]\nval filesDir = java.io.File(arguments[1])"
        source = f"{imports}\nfun main(arguments: Array<String>) {{\n{given}\n{body}}}\n"
        (tmp_path / f"Example{number}.kt").write_text(source)
    jar = tmp_path / "examples.jar"
    flags = ["-J-XX:TieredStopAtLevel=1", "-include-runtime", "-no-reflect"]
    tool(KOTLINC, *flags, "-cp", joined(*app.classes), "-d", jar, *tmp_path.glob("*.kt"))
    for number in range(len(examples)):
        words = [*app.java(), "-cp", joined(jar, *app.classes), f"Example{number}Kt"]
        tool(*words, models / "classifier.pte", tmp_path)
        words += [models / "broken_classifier.pte", tmp_path]
        done = subprocess.run(words, capture_output=True, text=True)
        assert done.returncode == 1
        assert "IllegalStateException" in done.stderr
    assert "wrong output" in run("bench", tmp_path / "result.json", status=1).stdout
