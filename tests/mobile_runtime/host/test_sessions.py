"""A worker that stays up takes its inputs from the host, on every kind of device."""

import contextlib
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

import bundler
from mobile_runtime.formats import open_model
from mobile_runtime.host import CallError, Job, OnDevice, Subject, parse_devices
from mobile_runtime.host.devices import local
from mobile_runtime.wire import output_leaves
from mobile_runtime.wire.protocol import HostCall, Scalar
from tests.support import windows_adb
from tests.support.hosts import divides_by_trap, linux_only
from tests.support.models import ENDLESS, AwkwardForLite, Counter, Identity, defined, script
from tests.support.network import network, wait_until
from tests.support.paths import FIXTURES
from tests.support.programs import program

pytestmark = pytest.mark.usefixtures("inside")
TYPED = """
def forward(self, d: Dict[str, Tensor], t: Tuple[Tensor, List[float]], s: str, n: Optional[int],
            flag: bool = True):
  return d, t, s, n, flag, t[0].stride()
"""
DATA_SET = """
import sys
import numpy as np
from mobile_runtime.formats import open_model
from mobile_runtime.host import Job, OnDevice, Subject, parse_devices

(device,) = parse_devices(sys.argv[1], sys.argv[2])
with open_model("identity.ptl") as model:
    job = Job.of(Subject.of(model), libraries=(), timeout=60)
    with OnDevice(device=device).session(job) as session:
        for number in range(int(sys.argv[3])):
            x = np.random.default_rng(number).integers(0, 256, 200_000, np.uint8)
            assert np.array_equal(session.call("forward", [x], f"input {number}")[0].values, x)
            print(number, flush=True)
assert "torch" not in sys.modules
"""


@pytest.fixture(
    params=[
        pytest.param("serve", marks=linux_only("it forks")),
        "relay",
        pytest.param("native", marks=pytest.mark.compiler),
    ]
)
def device(request, monkeypatch):
    if request.param == "native":
        return local.Native(request.getfixturevalue("runner"))
    monkeypatch.setattr(local, "WORKER", request.param)
    return local.Local()


@contextlib.contextmanager
def session_of(path, device=None, **options):
    with open_model(path) as model:
        job = replace(Job.of(Subject.of(model), libraries=(), timeout=60), **options)
        with OnDevice(device=device or parse_devices("local", None)[0]).session(job) as session:
            yield session


def lite(module, path="m.ptl"):
    module._save_for_lite_interpreter(str(path))
    return path


def plain(leaves):
    return [(x.keys, x.dtype, x.shape, x.values.tobytes()) for x in leaves]


def test_a_lite_model_without_samples_gets_its_arguments_as_they_were_given(device):
    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    tensors = {
        "a'\"\n猫": torch.randn(3).bfloat16(),
        "mask": torch.tensor([True, False]),
        "empty": torch.ones(0, 2),
        "one": torch.tensor(7),
        "gaps": torch.arange(10, dtype=torch.uint8)[::2],
    }
    arguments = tensors, (image, [0.1, float("nan"), -float("inf")]), "\\\x1a\r\n\0", None
    model = defined(TYPED)
    with session_of(lite(model), device) as session:
        assert plain(session.call("forward", arguments)) == plain(output_leaves(model(*arguments)))
        named = {"flag": False, "n": -(2**63), "s": "", "t": (image.numpy(), [1]), "d": tensors}
        wanted = model(tensors, (image, [1.0]), "", -(2**63), False)
        assert plain(session.call("forward", named)) == plain(output_leaves(wanted))


class Nested(torch.nn.Module):
    def forward(self, parts, times, *, rows):
        return {"negated": -parts["image"], "sum": [rows.sum(0) * times + parts["bias"][0]]}


@pytest.fixture(scope="module")
def nested_program(tmp_path_factory):
    image = torch.ones(1, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    parts, rows = {"image": image, "bias": [torch.ones(1)]}, torch.ones(4, 2)
    shapes = torch.export.ShapesCollection()
    shapes[rows] = {0: torch.export.Dim("rows", max=8)}
    options = {"kwargs": {"rows": rows}, "dynamic_shapes": shapes}
    methods = {
        "forward": (Nested(), (parts, 3), options),
        "count": (Counter(), (torch.ones(2),)),
    }
    path = tmp_path_factory.mktemp("nested") / "m.pte"
    path.write_bytes(program(methods).buffer)
    return path


@pytest.mark.slow
def test_a_program_gets_the_order_and_memory_format_of_its_export(device, nested_program):
    image, bias = torch.randn(1, 3, 4, 5), torch.randn(1)
    with session_of(nested_program, device, threads=2) as session:
        for count in (8, 2, 5):
            rows = torch.arange(count * 2.0).reshape(2, count).t()
            leaves = session.call("forward", [{"bias": [bias], "image": image}, 3, rows])
            wanted = {"negated": -image, "sum": [rows.sum(0) * 3 + bias]}
            assert plain(leaves) == plain(output_leaves(wanted))
        session.call("count", [torch.ones(2)])
        assert np.diff([session.call("count", [torch.ones(2)])[0].values[0] for _ in "ab"]) == 1


@pytest.mark.slow
def test_what_a_program_does_not_take_is_named(nested_program):
    parts, rows = {"image": torch.ones(1, 3, 4, 5), "bias": [torch.ones(1)]}, torch.ones(2, 2)
    with session_of(nested_program) as session:
        for arguments, words in (
            ([parts, 3, torch.ones(9, 2)], r"rows is float32\[9, ?2\], but .* at most"),
            ([parts, 3, rows.double()], "rows is float64"),
            ([parts, 4, rows], "is 4, but the method takes only 3"),
            ([{**parts, "bias": []}, 3, rows], r"\['bias'\] is a list of 0"),
            ([{"image": rows}, 3, rows], r"keys \['image', 'bias'\]"),
            ([parts], "lacks rows"),
            ([parts, 3, rows, rows], "argument number 4"),
        ):
            with pytest.raises(bundler.Error, match=f"cat.jpg.*{words}"):
                session.call("forward", arguments, "cat.jpg")
        assert session.call("forward", {"arg0": parts, "rows": rows})[1].values.tolist() == [7, 7]


def test_state_lasts_until_a_reset_or_an_error(device):
    with session_of(lite(script(Counter())), device) as session:

        def add(size=2):
            return session.submit("forward", [np.ones(size, np.float32)], f"{size}.npy")

        before = [add(), add()]
        session.reset()
        after, failing, last = [add(), add()], add(3), add()
        assert last()[0].values.tolist() == [1, 1]
        assert [result()[0].values[0] for result in before + after] == [1, 2, 1, 2]
        with pytest.raises(CallError, match=r"m\.ptl.* failed in 3\.npy: The size of tensor"):
            failing()
        assert session.started.runtime.startswith("torch")


def test_full_torchscript_and_what_python_cannot_pass_to_lite():
    script(AwkwardForLite()).save("m.pt")
    for path in ("m.pt", lite(script(AwkwardForLite()))):
        with session_of(path) as session:
            assert session.call("forward", [(torch.ones(1), 4)])[1].values == 5
            assert session.call("count", [[]])[0].values == 0
    with session_of("m.ptl") as session:
        assert session.call("count", [[1, 2]])[0].values == 2
        with pytest.raises(bundler.Error, match="holds the state of the calls before"):
            session.call("count", [[]])


def test_what_a_script_does_not_take_is_named():
    with session_of(lite(script(AwkwardForLite()))) as session:
        with pytest.raises(bundler.Error, match=r"no method 'embed'.*count"):
            session.call("embed", [])
        with pytest.raises(bundler.Error, match=r"row 2: items\[1\] is 0.5, but .* takes int"):
            session.call("count", [[1, 0.5]], "row 2")


def test_a_model_that_does_not_load_is_explained(device):
    data = (FIXTURES / "exported.pte").read_bytes()
    with open_model(FIXTURES / "exported.pte") as model:
        (taken,) = model.container.plans["forward"].inputs
    Path("m.pte").write_bytes(data.replace(b"aten::", b"nope::"))
    with session_of("m.pte", device) as session, pytest.raises(bundler.Error, match="kernel nope"):
        session.call("forward", [np.zeros(taken.shape, taken.dtype)])


@divides_by_trap
def test_a_crash_names_its_own_input(device):
    crash = defined("def forward(self, n: int):\n  return (-9223372036854775807 - n) % -n\n")
    with session_of(lite(crash), device) as session:
        results = [session.submit("forward", [n], f"row {n}") for n in (-2, 1, -3)]
        with pytest.raises(bundler.Error, match=r"crashed in row 1 \(SIGFPE\)"):
            results[2]()


@pytest.mark.slow
def test_a_hang_is_ended_although_more_inputs_wait_and_a_slow_host_is_not(device):
    source = ENDLESS.replace("n: int", "n: int, x: Tensor")
    large = np.zeros(1 << 20, np.uint8)
    with session_of(lite(defined(source)), device, timeout=1) as session:
        session.call("forward", [0, large])
        time.sleep(2)
        results = [session.submit("forward", [n, large], f"row {n}") for n in range(3)]
        assert results[0]()[0].values == 0
        with pytest.raises(bundler.Error, match="did not return from row 1 within 1 s"):
            results[1]()


def test_a_worker_that_hangs_ends_with_the_host(device):
    launch = device.prepare([lite(defined(ENDLESS))])
    with open_model("m.ptl") as model:
        request = Job((Subject.of(model),)).request(launch.paths)
    calls = [HostCall("forward", [Scalar("int", n)], False) for n in "011"]
    lines = msgspec.json.Encoder().encode_lines([msgspec.structs.replace(request, session=True)])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    worker = subprocess.Popen(
        launch.command, env=launch.environment, start_new_session=True, **pipes
    )
    try:
        worker.stdin.write(lines + msgspec.json.Encoder().encode_lines(calls))
        worker.stdin.flush()
        assert any(b'"Ran"' in line for line in worker.stdout)
        assert worker.poll() is None
        worker.communicate(timeout=20)  # each of its processes holds stderr open
    finally:
        worker.kill()


@pytest.mark.root
@pytest.mark.tools
def test_inputs_stream_through_ssh_and_adb_until_the_device_is_lost(tmp_path, runner):
    lite(script(Identity()), "identity.ptl")
    stand_in = tmp_path / "windows/adb"
    stand_in.parent.mkdir()
    stand_in.write_text(f"#!{sys.executable}\n{Path(windows_adb.__file__).read_text()}")
    stand_in.chmod(0o755)
    with network(tmp_path) as net:
        net.start_sshd()
        adb, windows = net.start_adbd(5801), f"PATH={stand_in.parent}:{net.environment['PATH']}"
        for settings, device in (([], "ssh://Board/data/board"), ([], adb), ([windows], adb)):
            done = net.run("env", *settings, sys.executable, "-c", DATA_SET, device, runner, 20)
            assert (done.returncode, done.stdout.split()[-1:]) == (0, ["19"]), done.stderr
            wait_until(lambda: not net.processes(runner.name), 5)
        with net.popen(sys.executable, "-c", DATA_SET, adb, runner, 10**6) as host:
            assert host.stdout.readline() == "0\n"
            net.shell(f"kill -KILL {net.processes('adbd')[0]}")
            assert "was lost halfway" in host.communicate(timeout=120)[1]
        wait_until(lambda: not net.processes(runner.name), 5)
