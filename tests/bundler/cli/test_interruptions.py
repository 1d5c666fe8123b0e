"""However a command ends, each file that it writes is the old one or the new one."""

import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

import bundler
from bundler.targets.executorch.program import Program
from tests.support.commands import python, run
from tests.support.paths import FIXTURES

# Dies at the last moment: when all is written, and the first file is about to take its place.
KILLED = """
import os, signal, sys
from bundler.cli import main

def watch(event, arguments):
    if event == "os.rename" and os.path.realpath(arguments[1]).startswith(os.getcwd()):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
main()
"""
QUICK = "--processes 1 --runs 1 --warmup 0"
COMMANDS = [
    "strip model.ptl -o model.ptl",
    "strip model.pte -o model.pte",
    "add model.ptl --from model.ptl --replace -o model.ptl",
    "add model.pte --from model.pte --replace --companion -o companion.pte",
    "extract model.ptl -o samples",
    "extract model.pte -o old.bpte",
    "export torch.nn:ReLU -i Nx3 --replace -o model.ptl",
    "convert relu.ptl --replace -o model.pte",
    "verify model.ptl --record",
    "verify model.ptl -o old.html",
    f"bench model.ptl {QUICK} -o old.html",
    "compare benchmark.json benchmark.json -o old.html",
    "size model.ptl --save-baseline sizes.json",
    "size model.ptl -o old.html",
]


@pytest.mark.slow
def test_a_file_that_is_killed_while_it_is_written_is_the_old_one_or_the_new(tmp_path):
    script = """if True:
        import sys
        from mobile_runtime.support.files import replacing
        print(flush=True)
        for turn in range(10**9):
            with replacing(sys.argv[1]) as file:
                for _ in range(64):
                    file.write(bytes([turn % 251]) * 2**14)
    """
    path, generator = tmp_path / "model.ptl", random.Random(0)
    path.write_bytes(bytes(2**20))
    for _ in range(12):
        with subprocess.Popen(
            [sys.executable, "-c", script, path], stdout=subprocess.PIPE
        ) as writer:
            writer.stdout.readline()
            time.sleep(generator.random() / 50)
            writer.kill()
        data = path.read_bytes()
        assert (len(data), len(set(data))) == (2**20, 1)


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_that_is_killed_leaves_the_old_files(command, tmp_path):
    def files():
        found = (path for path in tmp_path.rglob("[!.]*") if path.is_file())
        return {path: path.read_bytes() for path in found}

    for suffix in ("ptl", "pte"):
        shutil.copy(FIXTURES / f"exported.{suffix}", tmp_path / f"model.{suffix}")
    for name in ("benchmark.json", "sizes.json", "companion.pte"):
        shutil.copy(FIXTURES / name, tmp_path)
    for name in ("old.html", "old.bpte"):
        (tmp_path / name).write_text("old")
    if "relu" in command:
        run("export", "torch.nn:ReLU", "-i", "2x3", "-o", tmp_path / "relu.ptl")
    old = files()
    done = python("-c", KILLED, *command.split(), cwd=tmp_path)
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert files() == old


def test_a_program_and_its_weights_are_replaced_together_or_not_at_all(tmp_path):
    buffer = (FIXTURES / "exported.pte").read_bytes()
    (tmp_path / "model.ptd").write_text("old")
    (tmp_path / "model.pte").mkdir()
    with pytest.raises(bundler.Error, match="it is a folder"):
        Program(buffer, data={"weights.ptd": b"new"}).save(tmp_path / "model.pte")
    assert (tmp_path / "model.ptd").read_text() == "old"
