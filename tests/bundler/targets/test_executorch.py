"""Bundled .pte files: making them, running them, and taking the samples out again."""

import json
import shutil
import struct
import subprocess

import pytest
import torch
from torch import nn

import bundler
import inflaters
import mobile_runtime
from mobile_runtime.formats.bundles import find_bundle
from tests.support.commands import python, run
from tests.support.models import Counter, Net
from tests.support.programs import Function, binding, decoded, program, stock
from tests.support.values import facts

IMAGE, NOISE = torch.zeros(4, 3, 8, 8), "randn:2x3x8x8"
BATCH = {"dynamic_shapes": ({0: torch.export.Dim("batch", max=4)},)}
LAST = torch.channels_last


class Mixed(nn.Module):
    """Has constants of the program's own, as well as a delegate's."""

    def __init__(self):
        super().__init__()
        self.net, self.order = Net(), nn.Buffer(torch.randperm(200))

    def forward(self, image):
        return self.net(image)[:, self.order]


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    model = Mixed().eval()
    embed = Function(model.net.embed, model)
    methods = {"forward": (model, (IMAGE,), BATCH), "embed": (embed, (IMAGE[:1],))}
    return model, program(methods, xnnpack=True, segment_alignment=4096)


@pytest.fixture(scope="module")
def bundled(net):
    samples = {
        "forward": [bundler.Sample((inflaters.randn(n, 3, 8, 8),), name=f"n{n}") for n in (1, 4)],
        "embed": [(torch.rand(1, 3, 8, 8),)],
    }
    return bundler.bundle(net[1], samples)


@pytest.fixture
def files(tmp_path, monkeypatch, net, bundled):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bare.pte").write_bytes(net[1].buffer)
    bundler.save(bundled, "net.pte")
    return tmp_path


def refused(*arguments):
    return run(*arguments, status=2).stderr


def test_the_stock_runtime_regenerates_and_answers_as_torch_does(net, bundled):
    assert stock(bundled.buffer, "get_num_bundled_inputs_for_forward") == [2]
    (image,) = stock(bundled.buffer, "get_bundled_input_for_forward_1")
    assert image.shape == (4, 3, 8, 8)
    torch.testing.assert_close(stock(bundled.buffer, "forward", image)[0], net[0](image))


def test_the_program_stays_as_it_was_to_executorchs_own_reader(net, bundled):
    old, new = (decoded(x.buffer) for x in (net[1], bundled))
    assert new.program.execution_plan[:2] == old.program.execution_plan
    assert new.program.backend_delegate_data == old.program.backend_delegate_data
    assert new.named_data.buffers == old.named_data.buffers
    assert struct.unpack_from("<Q", bundled.buffer, 24)[0] % 4096 == 0
    for blob in (*new.named_data.buffers, *(d.data for d in new.program.backend_delegate_data)):
        assert bundled.buffer.index(blob) % 4096 == 0


@pytest.mark.parametrize("xnnpack", [False, True])
@pytest.mark.parametrize("segments", [False, True])
def test_strip_gives_back_the_very_bytes(xnnpack, segments):
    layer = nn.Linear(3, 3)
    bare = program(
        {"forward": (layer, (torch.ones(1, 3),))},
        xnnpack=xnnpack,
        extract_delegate_segments=segments,
    )
    once = bundler.bundle(bare, [(torch.rand(1, 3),)], expect=None)
    twice = bundler.bundle(once, [(torch.ones(1, 3),)], expect=None)
    (x,) = stock(twice.buffer, "get_bundled_input_for_forward_0")
    torch.testing.assert_close(stock(twice.buffer, "forward", x)[0], layer(torch.ones(1, 3)))
    assert bundler.strip(twice).buffer == bare.buffer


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


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (torch.ones(5, 3, 8, 8), r"forward\[0\].image is float32\[5,3,8,8\].*\[4,3,8,8\] at most"),
        (torch.ones(3, 8, 8), "at most"),
        (IMAGE.double(), "is float64"),
        (torch.ones(1, 1, 8, 8).expand(1, 3, 8, 8), r"image has the strides \(64, 0, 8, 1\)"),
        (inflaters.custom(IMAGE, "{} + 1"), "image is custom TorchScript"),
        (torch.quantize_per_tensor(IMAGE, 1, 0, torch.quint8), "is quint8"),
        ("text", "image is str"),
    ],
)
def test_what_the_method_cannot_take_is_refused_by_name(net, value, words):
    with pytest.raises(bundler.Error, match=words):
        bundler.bundle(net[1], [(value,)])


@pytest.mark.parametrize("exported", [torch.contiguous_format, LAST])
def test_a_memory_format_is_never_misread(exported, tmp_path):
    x, double = torch.randn(1, 3, 4, 5), Function(lambda x: x + x)
    other = torch.contiguous_format if exported == LAST else LAST
    own, foreign = (
        program({"forward": (double, (x.clone(memory_format=f),))}) for f in (exported, other)
    )
    with pytest.warns(bundler.BundleWarning, match="rearranged"):
        bundled = bundler.bundle(own, [(x.clone(memory_format=other),)], expect=None)
    (made,) = stock(bundled.buffer, "get_bundled_input_for_forward_0")
    assert facts(made) == facts(x.clone(memory_format=exported))
    assert torch.equal(stock(bundled.buffer, "forward", made)[0], x * 2)
    bundler.save(bundled, tmp_path / "a.pte")
    bundler.save(foreign, tmp_path / "b.pte")
    assert mobile_runtime.verify(tmp_path / "a.pte").ok
    with pytest.raises(bundler.Error, match="would be misread"):
        mobile_runtime.verify(tmp_path / "b.pte", samples=tmp_path / "a.pte")


def test_nesting_numbers_state_and_chance(tmp_path, runner):
    def nested(pair, table, count, nothing, *, scale):
        pair[0].add_(1)
        return {"sum": pair[0] + table["b"] * count, "rest": [pair[1] * scale, table["a"] > 0]}

    args = (
        (torch.ones(2), torch.ones(3).bfloat16()),
        {"a": torch.ones(1), "b": torch.ones(2)},
        3,
        None,
    )
    bare = program(
        {
            "nested": (Function(nested), args, {"kwargs": {"scale": 0.5}}),
            "count": (Counter(), (torch.ones(2),)),
            "draw": (Function(lambda x: x + torch.rand(2)), (torch.ones(2),)),
        }
    )
    given = (args[0], {"b": torch.rand(2), "a": torch.rand(1)}, 3, None)
    samples = {"nested": [given], "count": [(torch.ones(2),)] * 2, "draw": [(torch.ones(2),)]}
    with pytest.warns(bundler.BundleWarning, match="the method is random"):
        bundler.save(bundler.bundle(bare, samples), path := tmp_path / "m.pte")
    torch.testing.assert_close(mobile_runtime.load(path).inputs("nested")[:2], given[:2])
    manifest = find_bundle(path).manifest
    assert [method.stateful for method in manifest.methods] == [True, True, False]
    for sample in manifest.method("count").samples:  # neither other methods nor samples show in it
        assert struct.unpack("<2f", sample.expectation.outputs[0].data) == (1, 1)
    for options in ({}, {"device": "native", "runner": runner}, {"method": "count", "sample": 1}):
        statuses = [row.status for row in mobile_runtime.verify(path, **options).results]
        assert statuses == (["ok"] if "method" in options else ["ok", "ok", "ok", "shapes only"])
    for row, words in [
        ((*given[:2], 4, None), "is 4, but the method was exported with 3"),
        ((given[0], {"a": torch.ones(1)}), r"lacks \w+\['b'\]"),
        ((given[0], {**given[1], "c": torch.ones(1)}), r"\['c'\] has no place"),
    ]:
        with pytest.raises(bundler.Error, match=words):
            bundler.bundle(bare, {"nested": [row]})


@pytest.mark.parametrize("xnnpack", [False, True])
def test_weights_in_a_data_file_travel_along(xnnpack, tmp_path, monkeypatch, runner):
    monkeypatch.chdir(tmp_path)
    methods = {"forward": (nn.Linear(3, 3), (torch.ones(1, 3),))}
    bare = program(methods, xnnpack=xnnpack, external_constants=True)
    (tmp_path / "bare.pte").write_bytes(bare.buffer)
    assert "Put that file beside it" in refused("add", "bare.pte", "-i", "ones:1x3", "-o", "o.pte")
    bare.write_tensor_data_to_file(".")
    (tmp_path / "out").mkdir()
    for output in ("o.pte", "out/o.pte"):
        run("add", "bare.pte", "-i", "ones:1x3", "-o", output)
    assert len(list(tmp_path.glob("*.ptd"))) == 1
    assert "Not counted: 2 tensors" in run("size", "o.pte").stdout
    devices = ("--device", "local", "--device", "native", "--runner", runner)
    assert "OK: 2 ok" in run("verify", "out/o.pte", *devices).stdout


def test_an_unplanned_input_that_comes_out_again_is_never_read_as_zeros(tmp_path, runner):
    from executorch.exir.passes import MemoryPlanningPass

    methods = {"forward": (Function(lambda x: (x, x * 2)), (torch.ones(4),))}
    bare = program(methods, memory_planning_pass=MemoryPlanningPass(alloc_graph_input=False))
    with pytest.raises(bundler.Error, match="then reads zeros"):
        bundler.bundle(bare, [(torch.ones(4),)])
    bundler.save(bundler.bundle(bare, [(torch.ones(4),)], expect=None), path := tmp_path / "m.pte")
    run("verify", path, "--record", "--device", "native", "--runner", runner)
    outputs = find_bundle(path).manifest.methods[0].samples[0].expectation.outputs
    assert [struct.unpack("<4f", output.data) for output in outputs] == [(1,) * 4, (2,) * 4]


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
    at = data.index(net[0].net.head.bias.detach().numpy().tobytes())
    data[at : at + 4] = struct.pack("<f", 9)
    (files / "net.pte").write_bytes(data)
    assert "2 wrong output, 1 ok" in run("verify", "net.pte", status=1).stdout


@pytest.mark.parametrize("device", ["local", "native"])
def test_a_missing_backend_is_named(files, device, runner):
    data = (files / "net.pte").read_bytes().replace(b"XnnpackBackend", b"UnheardBackend")
    (files / "net.pte").write_bytes(data)
    flags = ("--device", device, *(("--runner", runner) if device == "native" else ()))
    assert "UnheardBackend is not registered" in refused("verify", "net.pte", *flags)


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


def test_two_engines_do_not_share_their_symbols(runner):
    """With ExecuTorch's copies of them, libtorch takes over three times as long."""
    linked = subprocess.check_output(["ldd", runner], text=True)
    assert "libtorch" not in linked
    assert "libexecutorch" not in linked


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
        ("extract m.ptl -o o.bpte", "Name a bundled .pte"),
        ("convert net.pte -o o.pte", "already"),
        ("inspect cut.pte", "cut short"),
    ]:
        assert reason in refused(*words.split())
    assert not list(files.glob("o.*"))
