"""The tests' own layout and machinery."""

import re
import signal
import subprocess
import tomllib
from pathlib import Path

from tests.support.forks import forking
from tests.support.hosts import linux_only
from tests.support.network import wait_until
from tests.support.paths import ROOT


def test_tests_import_neither_each_other_nor_the_benchmarks():
    forbidden = re.compile(r"^\s*(from|import) (benchmarks|tests\.(?!support|surface))", re.M)
    files = list((ROOT / "tests").rglob("*.py"))
    assert Path(__file__) in files
    assert [file for file in files if forbidden.search(file.read_text())] == []


def test_make_test_all_runs_what_make_test_leaves_out():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["pytest"]["ini_options"]
    (left_out,) = re.findall(r"-m 'not \((.*)\)'", settings["addopts"])
    assert f"-m '{left_out}'" in (ROOT / "Makefile").read_text()


@linux_only("elsewhere the tests do not fork")
def test_a_fork_ends_as_a_new_process_would():
    for source, status in [
        ("pass", 0),
        ("1 / 0", 1),
        ("raise SystemExit(3)", 3),
        ("import signal; signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
    ]:
        assert subprocess.run(forking("-c", source), capture_output=True).returncode == status


def test_no_two_forks_draw_the_same_numbers():
    source = "import numpy, torch; print(torch.rand(1).item(), numpy.random.rand())"
    drawn = [subprocess.check_output(forking("-c", source)).split() for _ in range(2)]
    assert len({*drawn[0], *drawn[1]}) == 4


@linux_only("elsewhere the tests do not fork")
def test_a_fork_ends_when_it_is_killed():
    source = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    with subprocess.Popen(forking("-c", source), stdout=subprocess.PIPE, text=True) as process:
        fork = Path("/proc", process.stdout.readline().strip())
        assert fork.exists()
        process.kill()
    wait_until(lambda: not fork.exists())
