"""Input past a limit is refused before it has cost time or memory."""

import zipfile

import numpy as np
import pytest

import bundler
from tests.support import limits
from tests.support.commands import python, run
from tests.support.hosts import linux_only, not_on_windows
from tests.support.models import Identity, defined, script


@pytest.mark.slow
@pytest.mark.parametrize("case", limits.CASES)
@linux_only("others do not enforce a cap on memory")
def test_input_past_a_limit_is_refused_within_a_gigabyte(case, ptl):
    write, words = limits.CASES[case]
    write(ptl)
    first, *others = limits.commands(ptl)
    done = limits.capped(first)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    for command in others:
        assert words in run(*command, status=2).stderr


@pytest.mark.slow
def test_every_command_reads_the_manifest_before_torch_loads(ptl):
    write, words = limits.CASES["a newer format"]
    write(ptl)
    for command in limits.commands(ptl):
        done = python("-X", "importtime", "-m", "bundler", *command)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr[-500:]
        assert "| bundler.cli.common" in " ".join(done.stderr.split())
        assert "torch.nn" not in done.stderr, command[0]


@pytest.mark.slow
@pytest.mark.parametrize("case", limits.TYPED)
def test_typed_input_past_a_limit_is_refused_before_torch_loads(case, ptl):
    typed, words = limits.TYPED[case]
    command = limits.adding(typed, ptl)
    before = ptl.read_bytes()
    done = python("-X", "importtime", "-m", "bundler", *command)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr[-500:]
    assert "| bundler.cli.add_flags" in " ".join(done.stderr.split())
    assert "torch.nn" not in done.stderr
    assert ptl.read_bytes() == before


@pytest.mark.slow
@linux_only("others do not enforce a cap on memory")
def test_the_tensors_of_a_sample_count_together(ptl):
    bundler.save(defined("def forward(self, x: Dict[str, Tensor], y: Tensor):\n  return y\n"), ptl)
    inputs = ["-i", '{"a": "zeros:700000000"}', "-i", "zeros:700000000"]
    refusal = limits.capped(["add", str(ptl), *inputs, "-o", str(ptl)])
    assert "needs 5,600,000,000 bytes" in refusal.stderr


def test_text_that_looks_like_a_terabyte_is_text(ptl):
    bundler.save(defined("def forward(self, x: Tuple[str, Tensor], y: str):\n  return y\n"), ptl)
    text = "zeros:500x1000x500000"
    inputs = ["-i", f'["{text}", "ones:1"]', "-i", text]
    assert run("add", ptl, *inputs, "--expect", "none", "-o", ptl).stdout.count(repr(text)) == 2


@not_on_windows("a hole of 8 GB would fill its disk")
def test_a_tensor_file_past_the_limit_is_not_read(ptl):
    bundler.save(script(Identity()), ptl)
    plain, zipped = ptl.with_suffix(".npy"), ptl.with_suffix(".npz")
    np.lib.format.open_memmap(plain, "w+", np.uint8, (2**33,))  # a hole, which takes no room
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("x.npy", b"\x93NUMPY\1\0")
        archive.infolist()[0].file_size = 2**33
    for file in (plain, zipped):
        assert "bytes for one sample" in run("add", ptl, "-i", file, "-o", ptl, status=2).stderr
