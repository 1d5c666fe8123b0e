"""The commands, on bundled .pte files."""

import json
import shutil
import struct
import subprocess

import pytest
import torch
from torch import nn

import bundler
import mobile_runtime
from tests.support.commands import python, run
from tests.support.hosts import linux_only
from tests.support.mixed import IMAGE, NOISE, refused
from tests.support.models import Net
from tests.support.programs import binding


@pytest.fixture
def files(tmp_path, monkeypatch, net, bundled):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bare.pte").write_bytes(net[1].buffer)
    bundler.save(bundled, "net.pte")
    return tmp_path


def test_add_keeps_and_strip_drops(files):
    assert (
        "forward(image: Tensor): 1 added, 2 kept"
        in run("add", "net.pte", "-i", f"image={NOISE}", "-o", "net.pte").stdout
    )
    assert "OK: 4 ok" in run("verify", "net.pte").stdout
    run("strip", "net.pte", "-o", "out.pte")
    assert (files / "out.pte").read_bytes() == (files / "bare.pte").read_bytes()
    assert "no bundled samples" in refused("verify", "out.pte")


def test_the_starter_spec_has_the_programs_own_shapes(files):
    (files / "s.toml").write_text(run("add", "bare.pte").stdout)
    assert "float32[4,3,8,8]" in run("add", "bare.pte", "--spec", "s.toml", "-o", "o.pte").stdout


def test_a_companion_leaves_the_model_alone(files, runner):
    run("add", "bare.pte", "-i", NOISE, "--companion", "-o", "c.pte")
    assert (files / "c.pte").stat().st_size < 5000
    devices = ("--device", "local", "--device", "native", "--runner", runner)
    assert "OK: 2 ok" in run("verify", "bare.pte", "--samples", "c.pte", *devices).stdout
    assert "take --samples c.pte" in refused("verify", "c.pte")
    run(
        "add",
        "bare.pte",
        "-i",
        NOISE,
        "--companion",
        "--replace",
        "--expect",
        "none",
        "-o",
        "c.pte",
    )
    recorded = run("verify", "bare.pte", "--samples", "c.pte", "--record", *devices[2:])
    assert "OK: 1 ok" in recorded.stdout


def test_budgets_that_could_not_fail_on_a_program(files):
    assert "under constants and delegates" in refused("size", "net.pte", "--max-size", "weights=1")
    (files / "ops.yaml").write_text("- aten::index.other\n")
    assert (
        "aten::index.Tensor_out"
        in run("size", "bare.pte", "--ops-allowed", "ops.yaml", status=1).stdout
    )
    (files / "pyproject.toml").write_text("[[tool.model_bundler.budget]]\n")
    assert "[[tool.model-bundler.budget]]" in refused("size", "net.pte")


def test_changed_weights_fail(files, net):
    data = bytearray((files / "net.pte").read_bytes())
    (files / "good.pte").write_bytes(data)
    at = data.index(net[0].net.head.bias.detach().numpy().tobytes())
    data[at : at + 4] = struct.pack("<f", 9)
    (files / "net.pte").write_bytes(data)
    assert "its weights or code have changed" in refused("verify", "net.pte")
    bare = bytearray((files / "bare.pte").read_bytes())
    at = bare.index(net[0].net.head.bias.detach().numpy().tobytes())
    bare[at : at + 4] = struct.pack("<f", 9)
    (files / "bare.pte").write_bytes(bare)
    done = run("verify", "bare.pte", "--samples", "good.pte", status=1)
    assert "2 wrong output, 1 ok" in done.stdout


@pytest.mark.parametrize("device", ["local", "native"])
def test_a_missing_backend_is_named(files, device, runner):
    data = (files / "bare.pte").read_bytes().replace(b"XnnpackBackend", b"UnheardBackend")
    (files / "bare.pte").write_bytes(data)
    run("add", "bare.pte", "-i", NOISE, "--expect", "none", "-o", "m.pte")
    flags = ("--device", device, *(("--runner", runner) if device == "native" else ()))
    assert "needs the backend UnheardBackend, which" in refused("verify", "m.pte", *flags)


@pytest.mark.parametrize("device", ["local", "native"])
def test_bench_profiles_through_etdump(files, device, runner):
    options = {"device": device, "runner": runner if device == "native" else None}
    result = mobile_runtime.benchmark(
        "net.pte", sample="n4", runs=7, processes=2, threads=[1, 2], profile=True, **options
    )
    assert [(r.engine, r.threads, len(r.times_us)) for r in result.results] == [
        ("executorch", 1, 14),
        ("executorch", 2, 14),
    ]
    calls = {operator.name: operator.calls for operator in result.results[0].operators}
    assert calls["index.Tensor_out"] == 1
    assert any("Convolution" in name for name in calls)


@linux_only("it reads what ldd prints")
def test_two_engines_do_not_share_their_symbols(runner):
    """With ExecuTorch's copies of them, libtorch takes over three times as long."""
    linked = subprocess.check_output(["ldd", runner], text=True)
    assert "libtorch" not in linked
    assert "libexecutorch" not in linked


@pytest.mark.compiler
@linux_only("it reads what ldd prints")
def test_the_runner_needs_no_libtorch(files):
    path = run("runner", "build", "--engine", "executorch", "-o", "own").stdout.strip()
    linked = subprocess.check_output(["ldd", path], text=True)
    assert "libexecutorch" in linked
    assert "libtorch" not in linked
    assert "OK: 3 ok" in run("verify", "net.pte", "--device", "native", "--runner", path).stdout
    assert "Microseconds per iter" in subprocess.check_output([path, "--model=net.pte"], text=True)
    bundler.save(bundler.bundle(torch.jit.script(nn.ReLU().eval()), [(IMAGE,)]), "m.ptl")
    assert "--engine lite" in refused("verify", "m.ptl", "--device", "native", "--runner", path)


def test_size_explains_a_program(files, net):
    size = bundler.size.measure("net.pte")
    assert sum(size.parts.values()) == (files / "net.pte").stat().st_size
    assert size.parts["constants/[200]:int64"] == 1600
    assert size.parts["delegates/(weights)"] == 4 * (8 * 27 + 8 + 200 * 8 + 200)
    assert size.parts["program"] == bundler.size.measure("bare.pte").parts["program"]
    assert sum(n for part, n in size.parts.items() if "embed/0" in part) > 500
    assert size.planned_memory["forward"] == sum(
        net[1].executorch_program.execution_plan[1].non_const_buffer_sizes
    )
    assert "aten::index.Tensor_out" in size.operators
    assert "aten::arange.out" in size.sample_operators


@pytest.mark.slow
def test_without_executorch_reading_works_and_running_says_what_to_install(files):
    script = """if True:
        import sys
        sys.modules["executorch"] = None
        from bundler.cli import main
        for words in ("inspect", "size", "extract -o x", "extract -o x.bpte", "strip -o s.pte"):
            main([*words.split(), "net.pte"], standalone_mode=False)
        assert "torch" not in sys.modules
        main(["verify", "net.pte"])
    """
    done = python("-c", script)
    assert done.returncode == 2, done.stderr
    assert "pip install '.[executorch]'" in done.stderr
    assert len(json.loads((files / "x/samples.json").read_text())["samples"]) == 3


def accepted(path, method, index):
    data = path.read_bytes()
    module = binding()._load_bundled_program_from_buffer(data)
    return module.verify_result_with_bundled_expected_output(method, index)


def test_executorchs_own_verifier_accepts_our_bpte(files, net):
    assert "Pass --run" in run("extract", "net.pte", "-o", "partial.bpte").stderr
    assert accepted(files / "partial.bpte", "embed", 0)
    run("extract", "net.pte", "--run", "-o", "net.bpte")
    for index, batch in enumerate((1, 4)):
        (output,) = accepted(files / "net.bpte", "forward", index)
        assert output.shape == (batch, 200)
    data = bytearray((files / "net.bpte").read_bytes())
    at = data.index(output.numpy().tobytes())
    data[at : at + 4] = struct.pack("<f", 9)
    (files / "net.bpte").write_bytes(data)
    with pytest.raises(RuntimeError):
        accepted(files / "net.bpte", "forward", 1)


def test_formats_are_not_mixed_up(files):
    bundler.save(bundler.bundle(torch.jit.script(Net().eval()), [(IMAGE,)]), "m.ptl")
    shutil.copy("net.pte", "cut.pte")
    with open("cut.pte", "r+b") as file:
        file.truncate(9000)
    for words, reason in [
        (f"add net.pte -i {NOISE} -o o.ptl", "end o.ptl in .pte"),
        ("strip m.ptl -o o.pte", "`model-bundler convert`"),
        ("verify bare.pte --samples m.ptl", "add bare.pte --from m.ptl"),
        ("extract m.ptl -o o.bpte", "Name a .pte with samples"),
        ("convert net.pte -o o.pte", "already"),
        ("inspect cut.pte", "cut short"),
    ]:
        assert reason in refused(*words.split())
    assert not list(files.glob("o.*"))
