"""However the host ends, no worker goes on running a model that hangs."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import pytest

import bundler
from mobile_runtime.host import Job, open_subject
from mobile_runtime.host.connection import Connection
from mobile_runtime.host.devices import local
from mobile_runtime.wire.protocol import Began, Timing
from tests.support.commands import run
from tests.support.hosts import descendants, is_running, linux_only, not_on_windows
from tests.support.models import ENDLESS, defined
from tests.support.network import wait_until

TIMING = Timing(2, warmup=0, runs=1, seconds=1, precision=None, pause=0, profile=False)
LOADING_SECONDS = 0.2


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    path = tmp_path_factory.mktemp("endless") / "m.ptl"
    bundler.save(bundler.bundle(defined(ENDLESS), [(1,)], expect=None), path)
    return str(path)


def order(device, model, timing=None):
    launch = device.prepare([model])
    with open_subject(model, None) as subject:
        request = Job((subject,)).running([("forward", 0)]).request(launch.paths)
    return launch, msgspec.structs.replace(request, timing=timing)


def check_ends_with_its_stdin(launch, request):
    """The system closes that pipe when the host is killed. Each process holds stderr open."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    worker = subprocess.Popen(
        launch.command, env=launch.environment, start_new_session=True, **pipes
    )
    try:
        worker.stdin.write(msgspec.json.encode(request) + b"\n")
        worker.stdin.flush()
        assert any(b"Began" in line for line in worker.stdout)
        time.sleep(LOADING_SECONDS)
        assert worker.poll() is None
        worker.communicate(timeout=20)
    finally:
        worker.kill()


@pytest.mark.parametrize("timing", [None, TIMING], ids=["verify", "bench"])
@pytest.mark.parametrize("name", [pytest.param("serve", marks=linux_only("it forks")), "relay"])
def test_a_python_worker_ends_with_the_host(name, timing, endless, monkeypatch):
    monkeypatch.setattr(local, "WORKER", name)
    check_ends_with_its_stdin(*order(local.Local(), endless, timing))


@pytest.mark.parametrize("timing", [None, TIMING], ids=["verify", "bench"])
def test_the_runner_ends_with_the_host(timing, endless, runner):
    check_ends_with_its_stdin(*order(local.Native(runner), endless, timing))


@pytest.mark.slow
@linux_only("it finds processes in /proc")
def test_without_process_groups_a_timeout_leaves_nothing_running(endless, monkeypatch):
    monkeypatch.setattr(local, "WORKER", "relay")
    monkeypatch.delenv("MODEL_BUNDLER_TEST_PYTHON")
    monkeypatch.delattr(os, "killpg")
    others = descendants(os.getpid())
    with (
        tempfile.TemporaryFile() as file,
        Connection(*order(local.Local(), endless), file, file) as worker,
    ):
        assert any(isinstance(event, Began) for event in worker.events(60))
        started = set(descendants(os.getpid())) - set(others)
    assert len(started) == 2
    assert not any(map(is_running, started))


@pytest.mark.slow
@linux_only("it finds processes in /proc")
@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_leaves_the_old_file_and_no_worker(name, tmp_path, inside):
    def heed_signals():
        """Tests that were started in the background inherit some that are ignored."""
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    defined(ENDLESS)._save_for_lite_interpreter("m.ptl")
    before, scratch = Path("m.ptl").read_bytes(), tmp_path / "scratch"
    scratch.mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "bundler", "add", "m.ptl", "-i", "1", "-o", "m.ptl"],
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(scratch)},
        preexec_fn=heed_signals,
    ) as host:
        wait_until(lambda: len(descendants(host.pid)) == 2)  # the worker, and its fork
        time.sleep(LOADING_SECONDS)
        workers = descendants(host.pid)
        assert list(scratch.glob("*/draft.ptl"))
        host.send_signal(getattr(signal, name))
        message = host.communicate(timeout=60)[1]
    wait_until(lambda: not any(map(is_running, workers)), 20)
    assert Path("m.ptl").read_bytes() == before
    if name != "SIGKILL":
        assert host.returncode == 2
        assert message == "Error: Interrupted. No file was left half written.\n"
        assert not list(scratch.glob("model-bundler-*"))
        assert sorted(os.listdir()) == ["m.ptl", "scratch"]


@not_on_windows("it has no SIGHUP")
def test_a_command_under_nohup_goes_on_ignoring_the_terminal(endless):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        run("inspect", endless)
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, before)
