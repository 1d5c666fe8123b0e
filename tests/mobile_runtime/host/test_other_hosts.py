"""What macOS and Windows do otherwise than Linux, emulated."""

import ntpath
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

import bundler
import mobile_runtime
from mobile_runtime.formats import bundle_of
from mobile_runtime.host.devices import local
from mobile_runtime.support import quantized_engine, relative_path
from mobile_runtime.worker.relay import signal_of
from tests.support.commands import run
from tests.support.hosts import (
    apple_silicon,
    divides_by_trap,
    needs_qnnpack,
    not_on_windows,
    windows_renames,
)
from tests.support.models import Identity, defined, script
from tests.support.paths import FIXTURES

pytestmark = pytest.mark.usefixtures("inside")
ONCE = {"runs": 1, "warmup": 0}


@needs_qnnpack
@pytest.mark.parametrize("name", ["qnnpack", "x86", ""])
def test_a_torch_without_a_quantized_engine_gets_qnnpack(name):
    with apple_silicon(), quantized_engine(name) as in_force:
        assert in_force == torch.backends.quantized.engine == "qnnpack"


@needs_qnnpack
@pytest.mark.parametrize(
    "use",
    [
        lambda: mobile_runtime.load("m.pt"),
        lambda: bundler.save("m.pt", "m.ptl"),
        lambda: bundler.bundle("m.pt", [(torch.ones(1, 4),)]),
    ],
    ids=["load", "save", "bundle"],
)
def test_no_model_is_loaded_before_there_is_a_quantized_engine(use, monkeypatch):
    bundler.save(bundler.bundle(script(Identity()), [(torch.ones(1),)], expect=None), "m.pt")
    load, engines = torch.jit.load, set()

    def watched(*arguments):
        engines.add(torch.backends.quantized.engine)
        return load(*arguments)

    monkeypatch.setattr(torch.jit, "load", watched)
    with apple_silicon():
        use()
    assert engines == {"qnnpack"}


@pytest.mark.parametrize(
    "command",
    [
        "add m.ptl --from m.ptl --expect none -o m.ptl",
        "add m.pte --from m.pte --expect none -o m.pte",
        "strip m.ptl -o m.ptl",
        "strip m.pte -o m.pte",
        "verify m.ptl --record",
    ],
)
def test_a_file_is_rewritten_in_place_where_an_open_one_cannot_be_replaced(command):
    model = Path(command.split()[1])
    shutil.copy(FIXTURES / f"exported{model.suffix}", model)
    before = model.stat().st_ino
    with windows_renames():
        run(*command.split())
    assert model.stat().st_ino != before
    assert bool(bundle_of(model).manifest.methods) == ("strip" not in command)


def test_a_path_on_another_drive_stays_whole(tmp_path, monkeypatch):
    assert relative_path(tmp_path / "a/m.ptl", tmp_path / "b") == Path("../a/m.ptl")
    on_windows = ntpath.relpath
    monkeypatch.setattr(os.path, "relpath", lambda *_: on_windows("C:/m.ptl", "D:/"))
    assert relative_path(tmp_path / "m.ptl") == tmp_path / "m.ptl"


@not_on_windows("it has no process groups")
def test_a_group_that_cannot_be_signalled_does_not_hide_the_workers_error(monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    shutil.copy(FIXTURES / "exported.ptl", "m.ptl")
    monkeypatch.setattr(os, "killpg", refuse)
    with pytest.raises(bundler.Error, match="no such CPU"):
        mobile_runtime.benchmark("m.ptl", cpus=[1000], **ONCE)


@pytest.fixture
def relayed(monkeypatch):
    monkeypatch.setattr(local, "WORKER", "relay")


def test_without_fork_models_are_verified(relayed):
    assert mobile_runtime.verify(FIXTURES / "exported.ptl").complete


class OncePerProcess(torch.nn.Module):
    """Leaves a mark in torch's generator, and fails if it finds one as it is first called."""

    def __init__(self):
        super().__init__()
        self.called, self.mark = False, torch.rand(4, generator=torch.Generator().manual_seed(7))

    def forward(self):
        if not self.called and torch.equal(torch.rand(4), self.mark):
            raise RuntimeError("another has run here")
        self.called = True
        torch.manual_seed(7)


def test_without_fork_each_process_is_a_new_one(relayed):
    bundler.save(bundler.bundle(script(OncePerProcess()), [(), ()], expect=None), "m.ptl")
    assert "another has run here" in mobile_runtime.verify("m.ptl").results[1].detail
    timed = mobile_runtime.benchmark("m.ptl", processes=2, **ONCE)
    assert [len(row.processes) for row in timed.results] == [2, 2]


@pytest.mark.slow
def test_without_fork_starting_a_process_does_not_count_as_a_hang(relayed, monkeypatch):
    monkeypatch.delenv("MODEL_BUNDLER_TEST_PYTHON", raising=False)  # so that each imports torch
    bundler.save(bundler.bundle(script(Identity()), [(torch.ones(1),)]), "m.ptl")
    (row,) = mobile_runtime.benchmark("m.ptl", processes=2, timeout=0.3, **ONCE).results
    assert len(row.processes) == 2


@divides_by_trap
def test_without_fork_a_crash_is_named(relayed):
    crash = defined("def forward(self, n: int):\n  return (-9223372036854775807 - n) % -n\n")
    bundler.save(bundler.bundle(crash, [(1,)], expect=None), "m.ptl")
    with pytest.raises(bundler.Error, match=r"crashed in forward\[0\] \(SIGFPE\)"):
        mobile_runtime.benchmark("m.ptl", **ONCE)


@pytest.mark.parametrize(
    ("status", "expected"),
    [(0, 0), (3, 0), (0xC0000005, signal.SIGSEGV), (0xC0000409, signal.SIGABRT)],
)
def test_a_crash_on_windows_is_told_as_a_signal(status, expected):
    assert signal_of(status) == expected
