"""The native runner: here, through a real sshd, and through a real adbd."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.utils.bundled_inputs as upstream
from hypothesis import given
from hypothesis import strategies as st

import bundler
import inflaters
import mobile_runtime
from mobile_runtime.host.devices.base import describe
from mobile_runtime.host.devices.local import find_runner
from mobile_runtime.host.devices.text_mode import bytes_after
from mobile_runtime.wire.protocol import Started
from mobile_runtime.worker.native.platforms import platform_name
from tests.support import windows_adb
from tests.support.hosts import divides_by_trap, not_on_windows
from tests.support.models import (
    ENDLESS,
    AwkwardForLite,
    Counter,
    Identity,
    Net,
    Pair,
    defined,
    script,
)
from tests.support.network import network, wait_until
from tests.support.paths import FIXTURES
from tests.support.programs import program
from tests.support.samples import SAMPLES

ODD_NAME = 'it\'s a "model" $(touch x) 猫.ptl'
RUNNER = "model-bundler-runner"


def test_a_devices_facts_are_read():
    facts = "cpu=\ncpu=Tensor G2\ncpu=aarch64\nproduct=Pixel\ngovernor=a\ngovernor=a\ngovernor=b\n"
    facts += "zone=cpu-1-0 41500\nzone=soc_thermal 38000\nzone=cpu-0-0 -273000\nzone=cpu-2 \n"
    facts += "zone=soc 80\nzone=socd 99\nzone=cpu-hw-trip-0 105000\nbattery=\nbattery= 80\n"
    machine = describe(SimpleNamespace(name="adb", facts=lambda: facts), Started("r", ""))
    assert (machine.cpu, machine.product, machine.governor) == ("Tensor G2", "Pixel", "a,b")
    assert (machine.temperature_c, machine.battery_percent) == (41.5, 80)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "phone"}, "is no device"),
        ({"device": "ssh://"}, "Write an ssh device as"),
        ({"device": "native"}, "Use --device local" if sys.platform == "win32" else "runner build"),
        ({"device": "native", "runner": "nothing"}, "no runner at"),
        ({"device": "adb"}, "needs `adb` on PATH"),
    ],
)
def test_what_is_missing_is_named(options, words, ptl, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(ptl.parent))
    monkeypatch.setenv("PATH", str(ptl.parent))
    bundler.save(bundler.bundle(script(Identity()), [(torch.ones(1),)]), ptl)
    with pytest.raises(bundler.Error, match=words):
        mobile_runtime.verify(ptl, **options)


@not_on_windows("a shell script stands in for adb")
def test_a_phone_that_has_not_allowed_debugging(ptl, monkeypatch):
    """Debian's adbd asks for no key, so a script gives adb's answer."""
    (ptl.parent / "adb").write_text("#!/bin/sh\necho 'adb: device unauthorized.' >&2\nexit 1\n")
    (ptl.parent / "adb").chmod(0o755)
    monkeypatch.setenv("PATH", str(ptl.parent))
    bundler.save(bundler.bundle(script(Identity()), [(torch.ones(1),)]), ptl)
    with pytest.raises(bundler.Error, match=r"unauthorized.*allow USB debugging"):
        mobile_runtime.verify(ptl, device="adb")


@pytest.mark.parametrize(
    ("machine", "built", "found"),
    [
        ("aarch64", ["aarch64-portable"], "aarch64-portable"),
        ("aarch64", ["aarch64-portable", "aarch64-android"], "aarch64-android"),
        ("armv8l", ["aarch64-portable", "armv7l-android"], "armv7l-android"),
    ],
)
def test_a_phone_gets_the_runner_that_fits_it_best(machine, built, found, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in built:
        (tmp_path / "model-bundler/runners" / name).mkdir(parents=True)
        (tmp_path / "model-bundler/runners" / name / RUNNER).touch()
    assert find_runner(None, platform_name(machine, "android"), "adb").parent.name == found


@not_on_windows("a shell script stands in for adb")
def test_a_phone_without_a_runner_is_told_the_command(ptl, monkeypatch):
    survey = "/data/local/tmp/model-bundler\\naarch64\\nandroid\\nmodel-bundler-done 0\\n"
    (ptl.parent / "adb").write_text(f"#!/bin/sh\nprintf '{survey}'\n")
    (ptl.parent / "adb").chmod(0o755)
    monkeypatch.setenv("PATH", str(ptl.parent))
    monkeypatch.setenv("XDG_CACHE_HOME", str(ptl.parent))
    with pytest.raises(bundler.Error, match="Run `model-bundler runner build --arm64`"):
        mobile_runtime.verify(FIXTURES / "exported.pte", device="adb")


def natively(model, path, runner):
    bundler.save(model, path)
    return [
        row.status for row in mobile_runtime.verify(path, device="native", runner=runner).results
    ]


def test_the_runner_reports_values_as_python_does(ptl, runner):
    model = defined(
        "def forward(self, d: Dict[str, Tensor], n: List[int], f: float, s: str, e: List[int]):\n"
        "  print(s)\n"
        "  x = d[s]\n"
        "  quantized = torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)\n"
        "  tensors = [x.t(), x.to(torch.bfloat16), x.half(), x > 0, x[:0], x.sum(), quantized]\n"
        "  return d, n, f, s, e, None, tensors, {1.0: [f], 0.1: [f]}, {2: True}\n"
        "def chance(self):\n  return torch.rand(2)\n"
    )
    text = "a'\"\n猫"
    samples = {"forward": [({text: inflaters.randn(9, 20)}, [1, 2], 0.1, text, [])], "chance": [()]}
    with pytest.warns(bundler.BundleWarning):
        assert natively(bundler.bundle(model, samples), ptl, runner) == ["ok", "shapes only"]
    awkward = bundler.bundle(script(AwkwardForLite()), [(Pair(torch.ones(1), 1),)])
    with pytest.raises(bundler.Error, match="cannot call forward, which takes a NamedTuple"):
        natively(awkward, ptl, runner)
    assert (
        natively(bundler.bundle(script(Counter()), [(torch.ones(2),)] * 2), ptl, runner)
        == ["ok"] * 2
    )
    old = upstream.bundle_inputs(script(Net()), [(torch.ones(1, 3, 9, 9),), (torch.ones(1),)])
    assert natively(old, ptl, runner) == ["unchecked", "error"]
    changed = bundler.bundle(script(Net()), SAMPLES)
    changed.head.bias.data.add_(1)
    assert natively(changed, ptl, runner) == ["wrong output", "wrong output", "ok"]


@divides_by_trap
def test_the_runner_names_a_crash(ptl, runner):
    crash = defined("def forward(self, n: int):\n  return (-9223372036854775807 - n) % -n\n")
    with pytest.raises(bundler.Error, match=r"on native crashed in forward\[0\] \(SIGFPE\)"):
        natively(bundler.bundle(crash, [(1,)], expect=None), ptl, runner)


def test_the_runner_stands_in_for_speed_benchmark_torch(ptl, runner):
    bundler.save(bundler.bundle(script(Net()), SAMPLES), ptl)

    def run(*flags):
        return subprocess.run([runner, f"--model={ptl}", *flags], capture_output=True, text=True)

    assert re.fullmatch(
        r"Starting benchmark\.\nRunning warmup runs\.\nMain runs\.\n"
        r'(PyTorchObserver {"type": "NET", "unit": "us", "metric": "latency", "value": "\d+"}\n){3}'
        r"Main run finished\. Microseconds per iter: [\d.]+\. Iters per second: [\d.]+\n",
        run("--use_bundled_input=1", "--warmup", "2", "--iter", "3", "--report_pep=true").stdout,
    )
    for flags, words in (
        (["--use_bundled_input=2"], "out of range"),
        (["--iter=x"], "--iter must"),
    ):
        done = run(*flags)
        assert (done.returncode, words in done.stderr) == (2, True)


@pytest.fixture(scope="module")
def net(tmp_path_factory, runner):
    with network(tmp_path_factory.mktemp("net")) as made:
        made.start_sshd()
        made.devices = {"ssh": "ssh://Board/data/my%20board", "adb": made.start_adbd(5801)}
        made.command = lambda *words: [sys.executable, "-m", "bundler", *words, "--runner", runner]
        bundler.save(bundler.bundle(script(Net()), SAMPLES), made.folder / ODD_NAME)
        bundler.save(
            bundler.bundle(defined(ENDLESS), [(1,)], expect=None), made.folder / "endless.ptl"
        )
        yield made


def on(*devices):
    return [word for device in devices for word in ("--device", device)]


@pytest.mark.root
@pytest.mark.tools
def test_verify_bench_and_compare_on_two_devices_at_once(net):
    devices = list(net.devices.values())
    quick = ("--runs", "3", "--processes", "2", "--cpus", "0")
    for words in (
        ["verify", ODD_NAME],
        ["bench", ODD_NAME, *quick],
        ["compare", ODD_NAME, ODD_NAME, *quick],
    ):
        done = net.run(*net.command(*words, *on(*devices), "--json"))
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        assert [row["device"] for row in report["results"]] == [
            d for d in devices for _ in range(3)
        ]
        assert report.get("complete", True)
    assert net.shell("find /data -name '*.ptl' -printf '%f\n'").splitlines() == [ODD_NAME] * 2
    assert net.shell("find /data . -name x") == ""


@pytest.mark.root
@pytest.mark.tools
def test_a_program_and_its_weights_run_through_the_same_devices(net):
    x = torch.ones(1, 3)
    bare = program({"forward": (torch.nn.Linear(3, 3), (x,))}, external_constants=True)
    bundler.save(bundler.bundle(bare, [(x,)]), net.folder / "it's.pte")
    done = net.run(*net.command("verify", "it's.pte", *on(*net.devices.values())))
    assert "OK: 2 ok" in done.stdout, done.stderr


@pytest.mark.root
@pytest.mark.tools
@pytest.mark.parametrize("kind", ["ssh", "adb"])
def test_files_are_sent_only_when_they_changed(net, kind):
    def sent(value):
        before = set(net.shell("find /data -type f -printf '%T@ %f\n'").splitlines())
        bundler.save(
            bundler.bundle(script(Identity()), [(torch.tensor(value),)]), net.folder / "m.ptl"
        )
        assert net.run(*net.command("verify", "m.ptl", *on(net.devices[kind]))).returncode == 0
        after = set(net.shell("find /data -type f -printf '%T@ %f\n'").splitlines())
        return [line.split()[1] for line in after - before]

    assert "m.ptl" in sent(1)
    assert (sent(1), sent(2)) == ([], ["m.ptl"])


@pytest.mark.root
@pytest.mark.tools
@pytest.mark.parametrize(
    ("device", "words"),
    [
        ("adb:nothing", "cannot be reached .*not found.*adb devices"),
        ("ssh://127.0.0.1:9", "cannot be reached .*refused"),
        ("ssh://nobody-here@Board", "Permission denied.*Set up a key"),
        ("ssh://Board/data/tiny", "is full"),
    ],
)
def test_a_bad_device_is_named_and_the_others_results_are_kept(net, device, words):
    net.shell("mkdir -p /data/tiny; mount -t tmpfs -o size=1m none /data/tiny")
    done = net.run(*net.command("verify", ODD_NAME, *on(device, "native"), "--json"))
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], len(report["results"])) == (2, False, 3)
    assert re.search(words, report["failures"][0]["message"])
    assert net.shell("find /data -name '*.part'") == ""


@pytest.mark.root
@pytest.mark.tools
@pytest.mark.parametrize("kind", ["ssh", "adb"])
def test_a_timeout_leaves_nothing_running(net, kind):
    done = net.run(*net.command("bench", "endless.ptl", "--timeout", "1", *on(net.devices[kind])))
    assert (done.returncode, "did not return from forward[0]" in done.stderr) == (2, True)
    wait_until(lambda: not net.processes(RUNNER), 5)


@pytest.mark.root
@pytest.mark.tools
def test_a_device_that_is_lost_halfway(net):
    others = net.processes("adbd")
    device = net.start_adbd(5802)
    (daemon,) = set(net.processes("adbd")) - set(others)
    with net.popen(*net.command("verify", "endless.ptl", *on(device))) as process:
        wait_until(lambda: net.processes(RUNNER))
        net.shell(f"kill -KILL {daemon}")
        message = process.communicate(timeout=120)[1]
    assert (process.returncode, "was lost halfway" in message) == (2, True), message
    wait_until(lambda: not net.processes(RUNNER), 5)


@pytest.mark.root
@pytest.mark.tools
def test_every_byte_survives_the_adb_of_windows(net):
    awkward = torch.tensor(list(b"\r\n\n\r\r\n\x1a\r"), dtype=torch.uint8)
    bundler.save(bundler.bundle(script(Identity()), [(awkward,)] * 2), net.folder / "bytes.ptl")
    assert b"\x1a" in (net.folder / "bytes.ptl").read_bytes()
    stand_in = net.folder / "windows/adb"
    stand_in.parent.mkdir()
    stand_in.write_text(f"#!{sys.executable}\n{Path(windows_adb.__file__).read_text()}")
    stand_in.chmod(0o755)
    path = f"PATH={stand_in.parent}:{net.environment['PATH']}"
    done = net.run("env", path, *net.command("verify", "bytes.ptl", *on(net.devices["adb"])))
    assert "OK: 2 ok" in done.stdout, done.stdout + done.stderr


@given(st.lists(st.sampled_from([b"\r", b"\n", b"x"])).map(b"".join), st.booleans())
def test_text_mode_is_undone_exactly(sent, windows):
    said = b"{}\n" + sent + b"{}\n"
    stream = io.BufferedReader(io.BytesIO(said.replace(b"\n", b"\r\n") if windows else said))
    assert b"".join(bytes_after(stream.readline(), stream, len(sent))) == sent
    assert stream.readline().strip() == b"{}"
