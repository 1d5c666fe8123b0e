"""Bundled .pte files: making them, running them, and taking the samples out again."""

import struct

import pytest
import torch
from torch import nn

import bundler
import inflaters
import mobile_runtime
from mobile_runtime.formats.table import bundle_of
from tests.support.commands import run
from tests.support.mixed import IMAGE, refused
from tests.support.models import Counter
from tests.support.programs import Function, decoded, program, stock
from tests.support.values import facts

LAST = torch.channels_last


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


@pytest.mark.slow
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
    assert mobile_runtime.verify(tmp_path / "a.pte", strict=False).ok  # it has no outputs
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
    manifest = bundle_of(path).manifest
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
    files = [tmp_path / "o.pte", *tmp_path.glob("*.ptd")]
    assert bundler.size.measure("o.pte").total == sum(file.stat().st_size for file in files)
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
    outputs = bundle_of(path).manifest.methods[0].samples[0].expectation.outputs
    assert [struct.unpack("<4f", output.data) for output in outputs] == [(1,) * 4, (2,) * 4]
