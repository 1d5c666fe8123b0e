"""What running the models shows is never taken for a pass."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

import bundler
from mobile_runtime.host import counters
from mobile_runtime.wire.protocol import PerfEvent
from tests.support.archives import records, rezipped
from tests.support.commands import run
from tests.support.gates import (
    SAMPLES,
    Scorer,
    commit,
    configure,
    gate,
    git,
    said,
    save,
    stopped,
    table,
)
from tests.support.models import defined
from tests.support.paths import FIXTURES
from tests.support.programs import program

MODEL = "models/a.ptl"
NOISE = {"noise": SAMPLES["noise"]}


class Noisy(Scorer):
    def forward(self, x):
        return torch.rand_like(x @ self.weight)


class WrongOnOnes(Scorer):
    def forward(self, x):
        return x @ self.weight + x.eq(1)


def against_released(**keys):
    configure(against="released", **keys)


@pytest.mark.slow
def test_outputs_that_were_recorded_afresh_with_a_wide_tolerance_are_held_to_the_old_ones(put):
    put("released/a.ptl")
    save(MODEL, Scorer(seed=1), rtol=10.0)
    against_released(allow="check-changed")
    rows = gate(status=1)
    assert rows[MODEL]["verification"]["complete"]
    assert stopped(rows) == {MODEL: {"changed-answers"}}


@pytest.mark.slow
def test_a_sample_that_was_dropped_is_still_run(put):
    put("released/a.ptl")
    save(MODEL, WrongOnOnes(), NOISE)
    against_released(allow=["sample-removed", "new-operator"])
    rows = gate(status=1)
    assert stopped(rows) == {MODEL: {"changed-answers"}}
    assert "forward['ones'], against the baseline: the answers differ" in said(rows[MODEL])


@pytest.mark.slow
def test_a_model_does_not_set_its_own_tolerance_against_a_stripped_release(put):
    put("released/a.ptl", bare=True)
    put(MODEL)
    against_released()
    gate(status=0)
    save(MODEL, Scorer(seed=1), rtol=10.0)
    assert "check-changed" in stopped(gate(status=1))[MODEL]


@pytest.mark.slow
def test_a_model_that_lends_its_samples_is_gated_too(put):
    for name in ("released/a.ptl", MODEL):
        put(name)
    for name in ("released/b.ptl", "models/b.ptl"):
        put(name, bare=True)
    against_released(samples=MODEL)
    assert list(gate(status=0)) == [MODEL, "models/b.ptl"]


@pytest.mark.slow
def test_a_new_name_does_not_hide_other_answers(put):
    put("released/a.ptl")
    put("models/b.ptl", seed=1)
    against_released(allow=["new", "deleted"])
    assert stopped(gate(status=1)) == {"models/b.ptl": {"changed-answers"}}
    assert gate("--allow", "changed-answers", status=0)["models/b.ptl"]["state"] == "renamed"


@pytest.mark.slow
def test_a_check_in_the_config_decides_how_far_answers_may_move(put):
    put("released/a.ptl")
    scaled = Scorer()
    scaled.weight.data *= 1.05  # which is 26 dB
    save(MODEL, scaled)
    against_released(check="top1")
    gate(status=0)
    against_released(check="sqnr:30")
    assert stopped(gate(status=1)) == {MODEL: {"changed-answers"}}


@pytest.mark.slow
def test_an_unchanged_model_that_fails_its_own_samples_fails(put):
    put("good.ptl")
    put("other.ptl", seed=1)
    Path("models").mkdir()
    with zipfile.ZipFile("good.ptl") as good, zipfile.ZipFile("other.ptl") as other:
        weights = {x.file_size: other.read(x) for x in other.filelist}[64 * 64 * 4]
        with zipfile.ZipFile(MODEL, "w") as mixed:
            for x in good.filelist:
                mixed.writestr(x, weights if x.file_size == len(weights) else good.read(x))
    shutil.copytree("models", "released")
    against_released()
    rows = gate(status=1)
    assert (rows[MODEL]["state"], stopped(rows)) == ("unchanged", {MODEL: {"wrong-answers"}})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*random")
def test_what_was_only_partly_checked_or_not_compared_fails_unless_it_is_allowed():
    save("released/a.ptl", Noisy(), NOISE)
    save(MODEL, Noisy(seed=1), NOISE)
    against_released()
    assert stopped(gate(status=1)) == {MODEL: {"partly-checked", "not-compared"}}
    against_released(allow=["partly checked", "not-compared"])
    assert "PARTLY CHECKED" in run("gate").stdout


@pytest.mark.slow
def test_a_slowdown_that_cannot_be_ruled_out_fails(put):
    """The interval is given, as real times would now and then settle it."""
    put("released/a.ptl")
    save(MODEL, Scorer(rounds=2))
    against_released(max_slowdown="3%")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mobile_runtime.stats.intervals.Estimate.interval", lambda *_: (0.8, 1.3))
        assert stopped(gate(status=1)) == {MODEL: {"inconclusive"}}


@pytest.mark.slow
def test_limits_hold_for_changed_models_and_for_new_ones(put):
    put("released/a.ptl")
    save(MODEL, note="Exported again.")
    put("models/new.ptl")
    against_released(max_p90="0.001 us", max_memory=["100 GB", "1000%"], allow="new")
    rows = gate("--allow", "inconclusive", status=1)
    assert stopped(rows) == {MODEL: {"over-limit"}, "models/new.ptl": {"over-limit"}}
    assert "max-memory" not in said(rows["models/new.ptl"])


@pytest.mark.tools
def test_a_gate_that_counts_instructions_fails_on_more_work_and_without_a_counter(monkeypatch):
    """The kernel's task clock stands in for the processor's counter, which few hosts offer."""
    save("released/a.ptl", Scorer(rounds=50), NOISE)
    save(MODEL, Scorer(rounds=1500), NOISE)
    against_released(measure="instructions", max_slowdown="100%", processes=6)
    monkeypatch.setattr(counters, "INSTRUCTIONS", PerfEvent(kind=1, config=1))
    rows = gate(status=1)
    assert stopped(rows) == {MODEL: {"slower"}}
    assert "its work is" in said(rows[MODEL])
    monkeypatch.setattr(counters, "INSTRUCTIONS", PerfEvent(kind=1, config=9999))
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert stopped(gate(status=1)) == {MODEL: {"not-run"}}


@pytest.mark.slow
def test_a_limit_that_nothing_measures_fails(put):
    put("released/a.ptl")
    save(MODEL, note="Exported again.")
    against_released(min_tokens_per_s=20)
    assert stopped(gate(status=1)) == {MODEL: {"not-compared"}}


@pytest.mark.slow
def test_a_device_that_fails_fails_the_gate(put):
    put("released/a.ptl")
    put(MODEL)
    against_released(device=["local", "native"], runner="lost")
    assert stopped(gate(status=1)) == {MODEL: {"device-failed"}}
    gate("--allow", "device-failed", status=0)
    gate("--device", "local", status=0)
    rows = gate("--device", "native", "--allow", "device-failed", status=1)
    assert stopped(rows) == {MODEL: {"not-run"}}


@pytest.mark.slow
def test_answers_are_compared_where_a_model_cannot_be_timed():
    def add(source, path, *options):
        Path(path).parent.mkdir(exist_ok=True)
        run("add", source, "-i", "randn:1x4x9x9", *options, "-o", path)

    optimised = FIXTURES.parent / "optimised.ptl"
    add(optimised, "released/a.ptl")
    contents = records(optimised)
    Path("other.ptl").write_bytes(rezipped(contents | {"extra/labels.txt": b"cat"}))
    add("other.ptl", MODEL)
    against_released()
    assert "Only its answers" in gate(status=0)[MODEL]["comparison"]["notes"][0]
    largest = max((x for x in contents if "constants/" in x), key=lambda x: len(contents[x]))
    Path("other.ptl").write_bytes(rezipped(contents | {largest: bytes(len(contents[largest]))}))
    add("other.ptl", MODEL, "--replace")
    against_released(max_slowdown="5%")
    assert stopped(gate(status=1)) == {MODEL: {"changed-answers", "not-timed"}}


@pytest.mark.slow
def test_a_self_test_may_not_vanish(put):
    save("released/a.ptl", self_test=True)
    put(MODEL)
    against_released()
    assert stopped(gate(status=1)) == {MODEL: {"method-removed"}}


def test_a_method_without_samples_may_not_vanish():
    forward = "def forward(self, x):\n  return x\n"
    for name, source in (("old", forward + "def embed(self, x):\n  return x\n"), ("new", forward)):
        bundler.save(defined(source), f"{name}.ptl")
    configure(path="new.ptl", against="old.ptl")
    assert stopped(gate(status=1)) == {"new.ptl": {"method-removed", "no-samples"}}


@pytest.mark.slow
def test_a_companion_is_taken_from_the_same_commit_as_its_model(put):
    def add(samples, seed=0):
        bundled = save("../bundled.ptl", Scorer(seed), samples)
        Path("models/a.samples.ptl").unlink(missing_ok=True)
        run("add", MODEL, "--companion", "--from", bundled, "-o", "models/a.samples.ptl")

    git("init", "-q")
    put(MODEL, bare=True)
    add(SAMPLES)
    configure(samples="{folder}/{stem}.samples.ptl")
    commit()
    assert {name: row["state"] for name, row in gate(status=0).items()} == {MODEL: "unchanged"}
    add(NOISE)
    rows = gate(status=1)
    assert (stopped(rows), rows[MODEL]["comparison"]) == ({MODEL: {"sample-removed"}}, None)
    put(MODEL, seed=1, bare=True)
    add(SAMPLES, seed=1)
    assert stopped(gate(status=1)) == {MODEL: {"changed-answers"}}
    Path("models/a.samples.ptl").unlink()
    assert stopped(gate(status=1)) == {MODEL: {"unreadable"}}


@pytest.mark.slow
def test_weights_beside_a_program_are_part_of_it():
    layer = nn.Linear(64, 64)
    layer.weight.data.zero_()
    exported = program({"forward": (layer, (torch.ones(1, 64),))}, external_constants=True)
    git("init", "-q")
    Path("models").mkdir()
    Path("models/a.pte").write_bytes(exported.buffer)
    exported.write_tensor_data_to_file("models")
    run("add", "models/a.pte", "-i", "randn:1x64", "-o", "models/a.pte")
    configure(path="models/*.pte", max_growth="1 KB")
    commit()
    (weights,) = Path("models").glob("*.ptd")
    data, zeros = weights.read_bytes(), bytes(64 * 64 * 4 - 256)  # inside the matrix
    row = gate(status=0)["models/a.pte"]
    assert row["size"]["total"] == Path("models/a.pte").stat().st_size + len(data)
    run("size", "models/a.pte", "--save-baseline", "sizes.json")
    baseline = json.loads(Path("sizes.json").read_text())
    sizes = baseline["models"]["models/a.pte"]  # as version 0.2.0 saved them
    sizes["total"] -= sizes["parts"].pop("constants/(.ptd files)")
    del sizes["ptd_bytes"]
    Path("sizes.json").write_text(json.dumps(baseline))
    blind = table("budget", path="models/a.pte", max_growth="1 KB", against="sizes.json")
    configure(blind, path="models/*.pte", max_growth="1 KB")
    assert stopped(gate(status=1)) == {"models/a.pte": {"partly-checked"}}
    configure(path="models/*.pte", max_growth="1 KB")
    start = data.index(bytes(64 * 64 * 4)) // 4 * 4 + 128
    noise = torch.randn(len(zeros) // 4).numpy().tobytes()
    weights.write_bytes(data[:start] + noise + data[start + len(noise) :])
    assert stopped(gate(status=1)) == {
        "models/a.pte": {"changed-weights", "wrong-answers", "changed-answers", "larger"}
    }
