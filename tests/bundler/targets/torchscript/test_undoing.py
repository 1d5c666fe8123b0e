"""`strip` undoes `add`, and takes out bundles that others wrote."""

import functools
import io
import pickletools
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest
import torch
import torch.utils.bundled_inputs as upstream
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.jit.mobile import _load_for_lite_interpreter
from torch.utils.mobile_optimizer import _get_bundled_inputs_preserved_attributes

import bundler
import inflaters
from tests.support.archives import lite_bytes, records, rezipped
from tests.support.commands import run
from tests.support.models import Counter, Identity, Net, script
from tests.support.paths import FIXTURES
from tests.support.saving import reloaded, saved

X = torch.ones(1, 3, 9, 9)


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Inner()

    def forward(self, x):
        return self.inner(x)


class Inner(nn.Module):
    def forward(self, x):
        return x.view(7, 7)  # the line that a traceback has to show


@functools.cache
def originals():
    net = script(Net())
    frozen = torch.jit.freeze(net, ["embed"])
    return [
        net.save_to_buffer(),
        net._save_to_buffer_for_lite_interpreter({"labels.txt": "cat"}, True),
        saved(net),
        saved(net, ".pt"),
        lite_bytes(script(Outer())),
        *(lite_bytes(frozen, version) for version in range(4, 10)),
    ]


@st.composite
def model_files(draw):
    data = originals()[draw(st.integers(0, 10))]
    if draw(st.booleans()):
        return data
    contents = records(data) | draw(st.sampled_from([{}, {"LICENSE": b"free"}, {"extra/é": b""}]))
    if draw(st.booleans()):
        contents = {name: x for name, x in contents.items() if "debug" not in name}
    return rezipped(
        dict(draw(st.permutations(list(contents.items())))),
        level=draw(st.integers(0, 9)),
        zip64=draw(st.booleans()),
        streamed=draw(st.booleans()),
        comment=draw(st.sampled_from([b"", b"signed by a tool"])),
    )


INPUTS = st.sampled_from(["ones:2", "randn:1x3x9x9", "randint:99,high=5", "zeros:0"])


@pytest.mark.slow
@settings(max_examples=40, phases=[Phase.generate])  # shrinking a file takes minutes
@given(model_files(), st.lists(INPUTS, min_size=1, max_size=2))
def test_strip_gives_back_the_bytes_that_add_was_given(original, inputs):
    contents = records(original)
    keep = ["--keep-debug"] if any("debug" in name for name in contents) else []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pt")
        path.write_bytes(original)
        for given_input in inputs:
            run("add", path, "-i", given_input, "--expect", "none", *keep, "-o", path)
        assert len(torch.jit.load(path).get_all_bundled_inputs()) == len(inputs)
        if "bytecode.pkl" in contents:
            rows = _load_for_lite_interpreter(str(path)).run_method("get_all_bundled_inputs")
            assert len(rows) == len(inputs)
        with zipfile.ZipFile(path) as zipped:
            assert zipped.testzip() is None
        run("strip", path, "-o", path)
        assert path.read_bytes() == original


def test_without_keep_debug_only_the_debug_records_are_lost(ptl):
    ptl.write_bytes(originals()[1])
    run("add", ptl, "-i", "ones:2", "--expect", "none", "-o", ptl)
    run("strip", ptl, "-o", ptl)
    before = records(originals()[1])
    assert "mobile_debug_handles.pkl" in before
    assert records(ptl) == {name: data for name, data in before.items() if "debug" not in name}


def test_kept_debug_records_still_point_at_the_right_lines(tmp_path):
    path = tmp_path / "model.pt"
    script(Outer()).save(path)
    run("add", path, "-i", "randn:5", "--expect", "none", "--keep-debug", "-o", path)
    with pytest.raises(RuntimeError, match=r"a traceback has to show\n.*<--- HERE"):
        torch.jit.load(path)(torch.ones(5))


def test_a_record_that_was_edited_after_add_keeps_its_edit(tmp_path):
    path = tmp_path / "model.pt"
    script(Outer()).save(path)
    run("add", path, "-i", "randn:5", "--expect", "none", "--keep-debug", "-o", path)
    path.write_bytes(
        rezipped({n: x.replace(b"[7, 7]", b"[5, 1]") for n, x in records(path).items()})
    )
    run("strip", path, "-o", path)
    assert torch.jit.load(path)(torch.ones(5)).shape == (5, 1)


def frozen_with_samples(bundled):
    return torch.jit.freeze(bundled, _get_bundled_inputs_preserved_attributes(bundled, []))


WAYS = {
    "upstream": lambda model: upstream.bundle_inputs(model, [(upstream.bundle_large_tensor(X),)]),
    "ours": lambda model: bundler.bundle(model, [bundler.Sample((inflaters.like(X),), note="é")]),
}


@pytest.mark.slow
@pytest.mark.parametrize("version", [4, 8])
@pytest.mark.parametrize("prepare", [reloaded, frozen_with_samples])
@pytest.mark.parametrize("way", WAYS)
def test_a_bundle_that_torch_saved_goes_whole(way, prepare, version, ptl):
    model = script(Net())
    ptl.write_bytes(lite_bytes(prepare(WAYS[way](model)), version))
    run("strip", ptl, "-o", ptl)
    left = b"".join(records(ptl).values())
    assert b"bundled" not in left
    assert b"MBND" not in left
    assert X.numpy().tobytes() not in left
    for stripped in (torch.jit.load(ptl), _load_for_lite_interpreter(str(ptl))):
        torch.testing.assert_close(stripped(X), model(X))


def test_an_attribute_after_the_bundle_keeps_its_slot(ptl):
    model = bundler.bundle(script(Counter()), [(torch.ones(2),)])
    model._c._register_attribute("later", torch._C.IntType.get(), 7)
    model.define("def read(self):\n  return self.later\n")
    ptl.write_bytes(lite_bytes(model))
    run("strip", ptl, "-o", ptl)
    assert _load_for_lite_interpreter(str(ptl)).run_method("read") == 7
    assert torch.jit.load(ptl).read() == 7


def test_text_that_names_an_accessor_does_not_keep_the_samples():
    model = bundler.bundle(script(Identity()), [(torch.ones(2),)])
    model.define("def hint(self):\n  return 'try self.get_all_bundled_inputs()'\n")
    stripped = bundler.strip(model)
    assert stripped.hint() == "try self.get_all_bundled_inputs()"
    assert not hasattr(stripped, "get_all_bundled_inputs")


@torch.jit.interface
class Stage(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pass


class Last(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x


class Doubling(nn.Module):
    inner: Stage

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.inner.forward(x) * 2


def test_a_root_that_shares_its_class_is_refused_until_it_is_wrapped(ptl):
    model = Doubling(Doubling(Last()))
    ptl.write_bytes(before := lite_bytes(script(model)))
    add = "add", ptl, "-i", "ones:2", "-o", ptl
    assert "same TorchScript class as one inside it" in run(*add, status=2).stderr
    assert ptl.read_bytes() == before
    ptl.write_bytes(lite_bytes(script(nn.Sequential(model))))
    run(*add)
    assert torch.jit.load(ptl)(torch.ones(2)).tolist() == [4, 4]


def test_a_model_that_calls_its_own_accessor_is_not_stripped(ptl):
    model = bundler.bundle(script(Identity()), [(torch.ones(2),)])
    model.define("def warm_up(self):\n  return self.get_all_bundled_inputs()\n")
    ptl.write_bytes(lite_bytes(model))
    assert "itself uses get_all_bundled_inputs" in run("strip", ptl, "-o", ptl, status=2).stderr
    assert ptl.read_bytes() == lite_bytes(model)


@pytest.mark.parametrize("name", ["lite.ptl", "torchscript.pt"])
def test_a_bundle_of_the_last_release_is_stripped(name, tmp_path):
    path = shutil.copy(FIXTURES / name, tmp_path)
    (arguments, *_), before = torch.jit.load(path).get_all_bundled_inputs(), torch.jit.load(path)
    run("strip", path, "-o", path)
    assert b"bundled" not in b"".join(records(path).values())
    torch.testing.assert_close(torch.jit.load(path)(*arguments), before(*arguments))
    for record, data in records(
        path
    ).items():  # torch's reader ignores the numbers of shared values
        steps = pickletools.genops(io.BytesIO(data)) if record.endswith(".pkl") else ()
        numbers = [number for step, number, _ in steps if step.name.endswith("BINPUT")]
        assert numbers == list(range(len(numbers)))
