"""A model's digest, and the .ptd files that are its own."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import bundler
import mobile_runtime
from mobile_runtime.formats import bundle_of, open_model
from tests.support.adding import refused
from tests.support.commands import run
from tests.support.models import Net, script
from tests.support.paths import ROOT
from tests.support.programs import program

pytestmark = pytest.mark.usefixtures("inside")
FROZEN = ROOT / "tests/fixtures/2-digest"  # an embedding of 50 rows, with the sample [[1, 2]]
ROW = bytes.fromhex("0000f642") * 4  # its last row, which no sample reads: 123.0 four times
IMAGE = torch.ones(1, 3, 4, 4)
SAMPLE = "-i", "[[3,4]]", "--expect", "none"


def digest(path):
    with open_model(path) as model:
        return model.digest


def weights_of(path):
    with open_model(path) as model:
        return [Path(file).name for file in model.for_worker.data]


def overwrite(path, old=ROW):
    data = Path(path).read_bytes()
    assert data.count(old) == 1
    Path(path).write_bytes(data.replace(old, bytes(len(old))))


@pytest.fixture
def frozen(inside):
    shutil.copytree(FROZEN, ".", dirs_exist_ok=True)


def test_a_programs_digest_is_the_sha256_of_the_exported_file(frozen):
    run("strip", "whole.pte", "-o", "bare.pte")
    wanted = hashlib.sha256(Path("bare.pte").read_bytes()).hexdigest()
    run("add", "whole.pte", *SAMPLE, "-o", "more.pte")
    run("add", "bare.pte", *SAMPLE, "--companion", "-o", "companion.pte")
    bundler.save(bundler.bundle("whole.pte", [(torch.tensor([[5, 6]]),)], expect=None), "saved.pte")
    for name in ("whole", "bare", "more", "saved", "companion"):
        assert json.loads(run("inspect", f"{name}.pte", "--json").stdout)["digest"] == wanted
        assert wanted in run("inspect", f"{name}.pte").stdout
    assert {str(digest(f"{name}.pte")) for name in ("whole", "bare", "more", "saved")} == {wanted}


@pytest.mark.parametrize(
    "command",
    ["verify", "strip -o o.pte", "add -i [[3,4]] --replace -o o.pte", "add --record -o o.pte"],
)
def test_no_command_accepts_a_program_whose_weights_were_damaged(frozen, command):
    overwrite("whole.pte")
    assert "whole.pte is damaged" in refused(*command.split(), "whole.pte")
    assert not Path("o.pte").exists()


@pytest.mark.slow
def test_samples_serve_a_retrained_model(frozen):
    run("strip", "whole.pte", "-o", "new.pte")
    run("add", "new.pte", "--from", "whole.pte", "--companion", "-o", "companion.pte")
    overwrite("new.pte")
    for source in ("whole.pte", "companion.pte"):
        assert mobile_runtime.verify("new.pte", samples=source).ok
    run("add", "new.pte", "--from", "whole.pte", "-o", "new.pte")
    run("verify", "new.pte", "--record")
    assert bundle_of("new.pte").manifest.model == digest("new.pte") != digest("whole.pte")


def test_other_weights_in_a_ptd_are_not_accepted_unasked(frozen):
    overwrite("split.ptd")
    for command in ("strip", "add --record", "add -i [[3,4]] --replace"):
        assert "--ptd split.ptd" in refused(*command.split(), "split.pte", "-o", "o.pte")
    shutil.copy(FROZEN / "split.ptd", "backup.ptd")  # which an app would not load
    with open_model("split.pte") as model:
        assert "The weights in split.ptd are not those" in model.changed_weights()


@pytest.mark.slow
def test_weights_that_were_swapped_on_purpose_are_accepted_by_the_remedy(frozen):
    overwrite("split.ptd")
    (reason,) = mobile_runtime.verify("split.pte").reasons
    assert reason.kind == "changed-weights"
    assert mobile_runtime.verify("split.pte", allow="changed-weights").ok
    run(*reason.message.split("`")[1].split()[1:])
    assert mobile_runtime.verify("split.pte").ok


def test_a_ptd_is_named_once_where_two_fit(frozen):
    run("strip", "split.pte", "-o", "out/")
    Path("out/split.ptd").rename("out/base.ptd")
    shutil.copy("out/base.ptd", "out/tuned.ptd")
    overwrite("out/tuned.ptd")
    add = "add", "out/split.pte", *SAMPLE, "-o", "out/split.pte"
    assert "add --ptd FILE" in refused(*add)
    assert "is not a .ptd" in refused(*add, "--ptd", "whole.pte")
    run(*add, "--ptd", "out/tuned.ptd")
    assert weights_of("out/split.pte") == ["tuned.ptd"]
    flags = *SAMPLE, "--ptd", "out/tuned.ptd", "-o", "split.pte"
    assert "which holds other ones" in refused("add", "split.pte", *flags)
    assert "holds all of its weights" in refused("add", "whole.pte", *flags)


def test_a_pair_can_be_renamed_and_copied(frozen):
    before = digest("split.pte")
    Path("out").mkdir()
    run("add", "split.pte", *SAMPLE, "-o", "out/other.pte")
    Path("out/other.ptd").rename("out/weights.ptd")
    with open_model("out/other.pte") as model:
        assert (model.digest, model.changed_weights()) == (before, None)


def test_a_ptd_that_belongs_to_another_program_is_not_taken(frozen):
    run("strip", "split.pte", "-o", "mine.pte")
    assert weights_of("mine.pte") == ["split.ptd"]  # as it is the same program
    shutil.copy("whole.pte", "split.pte")
    with pytest.raises(bundler.Error, match=r"belongs to split.pte. Call the right one mine.ptd"):
        weights_of("mine.pte")
    shutil.copy("split.ptd", "mine.ptd")
    assert weights_of("mine.pte") == ["mine.ptd"]


@pytest.mark.slow
@pytest.mark.parametrize("backend", [b"XnnpackBackend", b"AnotherBackend"])
def test_a_delegate_does_not_claim_a_key_that_its_data_happens_to_contain(frozen, backend):
    weights = Path("split.ptd").read_bytes()  # and XNNPACK's data starts with XH00
    Path("split.ptd").write_bytes(weights.replace(b"\6\0\0\0weight", b"\4\0\0\0XH00\0\0"))
    assert Path("split.ptd").read_bytes() != weights
    delegated = program({"forward": (nn.Linear(4, 2), (torch.ones(1, 4),))}, xnnpack=True)
    Path("plain.pte").write_bytes(delegated.buffer.replace(b"XnnpackBackend", backend))
    assert weights_of("plain.pte") == []


@pytest.mark.parametrize("with_program", [False, True])
def test_weights_that_the_user_did_not_name_are_not_overwritten(frozen, with_program):
    Path("out").mkdir()
    shutil.copy("split.ptd", "out/model.ptd")
    overwrite("out/model.ptd")
    if with_program:
        shutil.copy("split.pte", "out/model.pte")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    with pytest.raises(bundler.Error, match="which holds other ones"):
        bundler.save("split.pte", "out/model.pte")
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_scripted_models_digest_outlasts_samples_and_formats():
    model = script(Net())
    model.save("stock.pt")
    model._save_for_lite_interpreter("stock.ptl")
    bundler.save(bundler.bundle(model, [(IMAGE,)], self_test=True), "bundled.pt")
    run("add", "bundled.pt", "-i", "randn:1x3x4x4", "--expect", "none", "-o", "more.ptl")
    run("strip", "more.ptl", "-o", "stripped.ptl")
    assert len({digest(path) for path in Path().iterdir()}) == 1
    run("add", "stock.ptl", "-i", "ones:1x3x4x4", "--expect", "none", "--companion", "-o", "c.ptl")
    assert bundle_of("c.ptl").manifest.model == digest("stock.pt")


class Tunable(nn.Module):
    def __init__(self, gain=1.0, bias=0.0, scale=0.5, activation=nn.ReLU):
        super().__init__()
        self.gain, self.activation, self.bias = gain, activation(), torch.tensor(bias)
        self.table = torch.quantize_per_tensor(torch.zeros(2), scale, 0, torch.qint8)

    def forward(self, x):
        return self.activation(x * self.gain + self.bias + self.table.dequantize())


@pytest.mark.parametrize("freeze", [False, True])
def test_any_change_to_a_scripted_model_changes_its_digest(freeze):
    changes = [{}, {"gain": 2.0}, {"bias": 1.0}, {"activation": nn.Tanh}]
    changes += [] if freeze else [{"scale": 0.25}]
    for number, change in enumerate(changes):
        model = script(Tunable(**change))
        bundler.save(torch.jit.freeze(model) if freeze else model, f"{number}.ptl")
    bundler.save("0.ptl", "labels.ptl", extra_files={"labels.txt": "cat"})
    assert len({digest(path) for path in Path().iterdir()}) == len(changes) + 1
