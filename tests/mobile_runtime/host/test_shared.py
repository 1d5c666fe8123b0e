"""Workers that share one import of torch are as independent as those that do not."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import bundler
import mobile_runtime
from mobile_runtime.host import Job, OnDevice, connection, open_subject, shared_imports
from mobile_runtime.host.devices.local import Local
from tests.support.commands import module, run
from tests.support.hosts import descendants, divides_by_trap, is_running, linux_only
from tests.support.models import ENDLESS, defined
from tests.support.network import wait_until

pytestmark = [
    linux_only("elsewhere each worker is a new Python"),
    pytest.mark.usefixtures("inside"),
]
CRASH = "def forward(self, n: int):\n  return (-9223372036854775807 - n) % -n\n"
HEALTHY = "def forward(self, n: int):\n  return torch.ones(512, 512).exp().sum() * n\n"
RANDOM = "def forward(self, n: int):\n  return torch.rand(8)\n"
SEEDING = "def forward(self, n: int):\n  torch.manual_seed(n)\n  return n\n"
OPERATOR = """
#include <torch/library.h>
TORCH_LIBRARY(acme, m) { m.def("next", [](int64_t n) { return n + 1; }); }
"""


def saved(name, source, **options):
    bundler.save(bundler.bundle(defined(source), [(1,)], **options), name)
    return name


@pytest.fixture
def started(monkeypatch):
    """The modules for which a new Python was started."""
    modules, popen = [], subprocess.Popen

    def watched(command, **options):
        if command[-1].startswith("mobile_runtime.worker."):
            modules.append(command[-1].rpartition(".")[2])
        return popen(command, **options)

    monkeypatch.setattr(subprocess, "Popen", watched)
    return modules


@contextlib.contextmanager
def running(path, **settings):
    """Yield a session with the model, and the ids of its worker and of that one's parent."""
    with open_subject(path, None) as subject:
        job = replace(Job((subject,)), **settings)
        with OnDevice().session(job) as session:
            pid = session._worker._connection._process.pid
            yield session, pid, int(Path(f"/proc/{pid}/stat").read_text().split(")")[1].split()[1])


def output(path):
    with running(path) as (session, _, _):
        return session.call("forward", (1,))[0].values.tolist()


@divides_by_trap
@pytest.mark.slow
def test_a_model_that_crashes_or_hangs_fails_alone(started):
    healthy = saved("healthy.ptl", HEALTHY)
    crash, hang = saved("a.ptl", CRASH, expect=None), saved("b.ptl", ENDLESS, expect=None)
    with shared_imports():
        with pytest.raises(bundler.Error, match=r"a.ptl crashed in forward\[0\] \(SIGFPE\)"):
            mobile_runtime.verify(crash)
        assert mobile_runtime.verify(healthy).complete
        with running(healthy) as (_, _, template):
            pass
        with pytest.raises(bundler.Error, match=r"b\.ptl did not return"):
            mobile_runtime.verify(hang, timeout=0.5)
        assert descendants(template) == []
        assert mobile_runtime.verify(healthy).complete
    assert started == ["template"]
    wait_until(lambda: not is_running(template))


def test_a_quantized_engine_does_not_stay_for_the_next_model():
    def engine_in_force(wanted):
        with open_subject(path, None) as subject:
            job = Job((subject,), wanted).running([("forward", 0)])
            with OnDevice().run(job) as reply:
                return reply.started.quantized_engine

    path = saved("m.ptl", HEALTHY)
    default = engine_in_force("")
    other = "onednn" if default == "qnnpack" else "qnnpack"
    with shared_imports():
        assert [engine_in_force(other), engine_in_force("")] == [other, default]


def test_threads_and_pinning_do_not_stay_for_the_next_model():
    def threads_and_cpus(**settings):
        with running(path, **settings) as (session, pid, _):
            session.call("forward", (1,))
            return len(os.listdir(f"/proc/{pid}/task")), os.sched_getaffinity(pid)

    path, cpu = saved("m.ptl", HEALTHY), min(os.sched_getaffinity(0))
    with shared_imports():
        before = threads_and_cpus()
        threads, cpus = threads_and_cpus(threads=before[0] + 2, cpus=(cpu,))
        assert threads > before[0]
        assert cpus == {cpu}
        assert threads_and_cpus() == before


def test_each_worker_draws_its_own_random_numbers():
    random, seeding = saved("a.ptl", RANDOM, expect=None), saved("b.ptl", SEEDING, expect=None)
    with shared_imports():
        draws = [(output(seeding), output(random))[1] for _ in range(2)]
    assert draws[0] != draws[1]


@pytest.mark.compiler
@pytest.mark.slow
def test_one_models_operator_library_does_not_let_the_next_one_run(started):
    root = Path(torch.__file__).parent
    flags = [f"-I{root}/include", f"-L{root}/lib", "-ltorch_cpu", "-lc10", "-o", "acme.so"]
    compiler = ["g++", "-std=c++20", "-shared", "-fPIC", "-x", "c++", "-", *flags]
    subprocess.run(compiler, input=OPERATOR, text=True, check=True)
    Path("make.py").write_text(
        "import torch, bundler; torch.ops.load_library('acme.so')\n"
        "m = torch.jit.script(torch.nn.Module())\n"
        "m.define('def forward(self, n: int):\\n  return torch.ops.acme.next(n)\\n')\n"
        "bundler.save(bundler.bundle(m, [(1,)]), 'm.ptl')"
    )
    assert module("make").returncode == 0
    with shared_imports():
        assert mobile_runtime.verify("m.ptl", load_library=["acme.so"]).complete
        with pytest.raises(bundler.Error, match="needs acme::next"):
            mobile_runtime.verify("m.ptl")
    assert started == ["template"]


def test_a_timing_gets_a_new_python(started):
    old, new = saved("a.ptl", HEALTHY), saved("b.ptl", HEALTHY)
    assert mobile_runtime.compare(old, new, processes=1, runs=1, warmup=0).results[0].ratio
    assert started == ["template", "serve"]


def test_a_template_that_was_killed_is_replaced(started):
    path = saved("m.ptl", HEALTHY)
    with shared_imports():
        with running(path) as (_, worker, template):
            os.kill(template, signal.SIGKILL)
        wait_until(lambda: not is_running(worker))
        assert mobile_runtime.verify(path).complete
    assert started == ["template", "template"]


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("raise ImportError('no torch here')", r"status 1 \(ImportError: no torch here\)"),
        ("import time; time.sleep(60)", "Importing torch took over 1 s"),
    ],
    ids=["fails", "hangs"],
)
@pytest.mark.slow
def test_a_torch_that_does_not_import_is_named(program, words, monkeypatch):
    path, prepare = saved("m.ptl", HEALTHY), Local.prepare
    broken = [sys.executable, "-I", "-S", "-c", program]
    monkeypatch.setattr(Local, "prepare", lambda *x: replace(prepare(*x), template=broken))
    monkeypatch.setattr(connection, "_START_PATIENCE", 1 if "sleep" in program else 60)
    with shared_imports(), pytest.raises(bundler.Error, match=words):
        mobile_runtime.verify(path, timeout=1)


@pytest.mark.slow
def test_nothing_outlives_a_host_that_is_killed():
    saved("a.ptl", ENDLESS, expect=None)
    environment = {k: v for k, v in os.environ.items() if k != "MODEL_BUNDLER_TEST_PYTHON"}
    command = [sys.executable, "-m", "bundler", "verify", "a.ptl", "--timeout", "600"]
    with subprocess.Popen(command, env=environment) as host:
        try:
            wait_until(lambda: len(descendants(host.pid)) == 2)  # the template and a worker
            time.sleep(0.5)  # to get into the model's loop
            processes = descendants(host.pid)
        finally:
            host.kill()
    wait_until(lambda: not any(map(is_running, processes)), 20)


@divides_by_trap
def test_verify_of_several_models_imports_torch_once(started):
    models = saved("a.ptl", CRASH, expect=None), saved("b.ptl", HEALTHY)
    report = json.loads(run("verify", *models, "--json", status=2).stdout)
    assert [x["model"] for x in report["failures"]] == ["a.ptl"]
    assert [(x["model"], x["ok"]) for x in report["models"]] == [("b.ptl", True)]
    assert started == ["template"]
