"""`load_weights`, with torch's own load and eager results as the reference."""

import argparse
import copy
import warnings

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.serialization import config as serialization_config

import bundler
import mobile_runtime
from tests.support.models import Net
from tests.support.values import facts

IMAGE = torch.linspace(-1, 1, 2 * 3 * 6 * 6).reshape(2, 3, 6, 6)


def trained(module=None, x=IMAGE):
    module = Net() if module is None else module
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        module(x).square().mean().backward()
        optimizer.step()
    module(x)
    return module.eval()


def values(module):
    return facts(dict(module.state_dict()))


def identities(module):
    tensors = [*module.named_parameters(remove_duplicate=False), *module.named_buffers()]
    return [(id(t), t.data_ptr(), t.requires_grad) for _, t in tensors]


def refusal(module, source, **options):
    """The message, once the module is seen to be as it was."""
    before = values(module), identities(module)
    with pytest.raises(bundler.Error) as caught:
        bundler.load_weights(module, source, **options)
    assert (values(module), identities(module)) == before
    return str(caught.value)


def with_stray(module):
    state = module.state_dict()
    state["stray"] = torch.ones(1)
    return state


def fail(*_):
    raise ZeroDivisionError("no luck")


@pytest.fixture(params=["plain", "hooked"])
def net(request):
    """A module with hooks is written to at once, and one without only after the checks."""
    module = Net().eval()
    if request.param == "hooked":
        module.register_load_state_dict_post_hook(lambda *_: None)
    return module


@pytest.fixture
def swapping():
    torch.__future__.set_swap_module_params_on_conversion(True)
    yield
    torch.__future__.set_swap_module_params_on_conversion(False)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 3)
        self.head = nn.Linear(3, 5)
        self.head.weight = self.embed.weight


class Labelled(nn.Linear):
    def __init__(self, *labels):
        super().__init__(2, 2)
        self.labels = list(labels)

    def get_extra_state(self):
        return {"labels": self.labels}

    def set_extra_state(self, state):
        self.labels[:] = state.pop("labels")


class Versioned(nn.Linear):
    """Version 1 stored half of the weight."""

    _version = 2

    def __init__(self):
        super().__init__(2, 2)

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            state[prefix + "weight"] *= 2
        super()._load_from_state_dict(state, prefix, metadata, *rest)


class Masked(nn.Linear):
    def __init__(self, persistent=True):
        super().__init__(3, 3)
        self.register_buffer("mask", torch.full((3, 3), -torch.inf).triu(1), persistent)


def bundled(module):
    return bundler.bundle(torch.jit.script(module), [(torch.zeros(1, 3, 6, 6),)])


def save_npz(module, path, order="="):
    arrays = {key: value.numpy() for key, value in module.state_dict().items()}
    with path.open("wb") as file:
        np.savez(file, **{key: a.astype(a.dtype.newbyteorder(order)) for key, a in arrays.items()})


SAVERS = {
    "pt": lambda m, path: torch.save(m.state_dict(), path),
    "old pt": lambda m, path: torch.save(
        m.state_dict(), path, _use_new_zipfile_serialization=False
    ),
    "safetensors": lambda m, path: save_file(m.state_dict(), path),
    "npz": save_npz,
    "big-endian npz": lambda m, path: save_npz(m, path, ">"),
    "checkpoint": lambda m, path: torch.save({"epoch": 3, "model": m.state_dict()}, path),
    "scripted": lambda m, path: torch.jit.script(m).save(path),
    "traced": lambda m, path: torch.jit.trace(m, IMAGE).save(path),
    "bundled": lambda m, path: bundler.save(bundled(m), path),
    "flatbuffer": lambda m, path: torch.jit.script(m)._save_for_lite_interpreter(
        str(path), _use_flatbuffer=True
    ),
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_each_kind_of_file_loads_whatever_its_suffix(save, ptl):
    source, module = trained(), Net().eval()
    save(source, ptl)
    assert bundler.load_weights(module, ptl) == ([], [])
    assert values(module) == values(source)
    assert torch.equal(module(IMAGE), source(IMAGE))


def test_models_in_memory_are_sources(ptl):
    source = trained()
    bundler.save(bundled(source), ptl)
    for given in (source, bundled(source), mobile_runtime.load(ptl)):
        bundler.load_weights(module := Net(), given)
        assert values(module) == values(source)


def test_loading_is_in_place_and_twice_changes_nothing(net):
    source, before = trained(), identities(net)
    state = source.state_dict()
    for _ in range(2):
        bundler.load_weights(net, state)
        assert (values(net), identities(net)) == (values(source), before)
    bundler.load_weights(net, net.state_dict())
    assert (values(net), identities(net)) == (values(source), before)
    assert not any(module._load_state_dict_pre_hooks for module in net.modules())


@pytest.mark.parametrize("key", ["state_dict", "model_state_dict", "model", "net"])
def test_weights_are_found_in_a_checkpoint(key):
    source = trained()
    checkpoint = {"params": {"lr": 1}, "loss": torch.tensor(1.0), key: source.state_dict()}
    bundler.load_weights(module := Net(), checkpoint)
    assert values(module) == values(source)


@pytest.mark.parametrize("keys", [("model", "state_dict"), ("generator", "critic")])
def test_a_checkpoint_with_two_models_is_not_guessed_at(keys):
    checkpoint = dict.fromkeys(keys, Net().state_dict())
    message = refusal(Net(), checkpoint, strict=False)
    assert all(repr(key) in message for key in keys)


def test_unusable_sources_are_named(tmp_path, ptl):
    assert "no such file" in refusal(Net(), ptl)
    assert "folder" in refusal(Net(), tmp_path).lower().replace("directory", "folder")
    assert "from list" in refusal(Net(), [])
    assert "key 0" in refusal(Net(), {0: torch.ones(1)})
    torch.save(Net().state_dict(), ptl)
    for content, reason in [
        (ptl.read_bytes()[:500], "cut short"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com", "git lfs pull"),
        (b"\0\0\0\0ET12", "ExecuTorch"),
        (b"hello", "unknown"),
    ]:
        ptl.write_bytes(content)
        message = refusal(Net(), ptl)
        assert reason in message
        assert str(ptl) in message
    torch.save(torch.ones(1), ptl)
    assert "from Tensor" in refusal(Net(), ptl)
    torch.jit.freeze(torch.jit.script(Net().eval())).save(ptl)
    assert "frozen" in refusal(Net(), ptl, strict=False)
    with pytest.raises(TypeError, match="Module first"):
        bundler.load_weights({}, Net())


@pytest.mark.parametrize("kind", ["pt", "checkpoint", "npz", "scripted"])
def test_one_flipped_bit_in_a_weight_is_refused(kind, ptl):
    SAVERS[kind](source := trained(), ptl)
    content = bytearray(ptl.read_bytes())
    content[content.index(source.conv.weight.detach().numpy().tobytes())] ^= 1
    ptl.write_bytes(content)
    assert str(ptl) in refusal(Net(), ptl)


def test_a_file_saved_without_checksums_loads(ptl):
    with serialization_config.patch("save.compute_crc32", False):
        torch.save((source := trained()).state_dict(), ptl)
    bundler.load_weights(module := Net(), ptl)
    assert values(module) == values(source)


@pytest.mark.parametrize("metadata", [3, {"": 3}])
def test_damaged_metadata_is_refused(metadata):
    state = Net().state_dict()
    state._metadata = metadata
    assert "_metadata" in refusal(Net(), state)


def test_objects_are_never_unpickled(ptl):
    torch.save({"model": Net().state_dict(), "args": argparse.Namespace()}, ptl)
    assert "(argparse.Namespace), and those are never unpickled" in refusal(Net(), ptl)


WRAPS = {
    "bare": lambda m: m,
    "parallel": nn.DataParallel,
    "compiled": lambda m: torch.compile(m, backend="eager"),
    "both": lambda m: torch.compile(nn.DataParallel(m), backend="eager"),
    "inner": lambda m: nn.Sequential(nn.DataParallel(m[0])),
}


@pytest.mark.parametrize("loaded_as", WRAPS)
@pytest.mark.parametrize("saved_as", WRAPS)
def test_wrappers_come_off_keys_and_versions(saved_as, loaded_as):
    source, module = nn.Sequential(Versioned()), nn.Sequential(Versioned())
    bundler.load_weights(WRAPS[loaded_as](module), WRAPS[saved_as](source).state_dict())
    assert values(module) == values(source)


@pytest.mark.parametrize("wrap", [WRAPS["bare"], nn.DataParallel])
def test_a_child_called_module_is_no_wrapper(wrap):
    def build():
        outer = Versioned()
        outer.module = Versioned()
        return outer

    source, module = build(), build()
    bundler.load_weights(module, wrap(source).state_dict())
    assert values(module) == values(source)


def test_a_module_takes_its_own_keys_however_it_is_wrapped():
    def build():
        children = nn.ModuleDict({"module": Versioned(), "head": Versioned()})
        return nn.Sequential(nn.DataParallel(children))

    source, module = build(), build()
    bundler.load_weights(module, source.state_dict())
    assert values(module) == values(source)


def test_a_key_with_and_without_its_prefix_is_not_merged():
    state = Net().state_dict() | {"module.head.bias": torch.ones(200)}
    assert "\n  module.head.bias" in refusal(Net(), state)


def test_one_error_lists_everything(net):
    state = trained().state_dict()
    state["classifier.weight"] = state.pop("head.weight")
    state["stray"] = torch.ones(1)
    state["conv.weight"] = torch.ones(8, 3, 5, 5)
    state["conv.bias"] = [0.0] * 8
    state["norm.weight"][:2] = torch.nan
    state["norm.running_var"][0] = torch.inf
    lines = [line.strip() for line in refusal(net, state).splitlines() if line.startswith(" ")]
    assert sorted(lines) == [
        "classifier.weight: did you mean head.weight?",
        "conv.bias: list",
        "conv.weight: [8, 3, 5, 5] in the source, [8, 3, 3, 3] in the module",
        "head.weight",
        "norm.running_var: 1 infinite value",
        "norm.weight: 2 NaN values",
        "stray",
    ]


def test_a_foreign_prefix_is_pointed_out():
    state = {f"backbone.{key}": value for key, value in Net().state_dict().items()}
    message = refusal(Net(), state)
    for key, _ in Net().named_parameters():
        assert f"backbone.{key}: did you mean {key}?" in message


def test_not_strict_skips_as_torch_does_and_checks_the_rest(net):
    state = trained().state_dict()
    state["stray"] = state.pop("head.bias") * torch.nan
    reference = copy.deepcopy(net)
    expected = reference.load_state_dict(state, strict=False)
    skipped = bundler.load_weights(net, state, strict=False)
    assert (skipped.missing_keys, skipped.unexpected_keys) == expected == (["head.bias"], ["stray"])
    assert values(net) == values(reference)
    message = refusal(net, Net().state_dict() | {"conv.bias": torch.ones(9)}, strict=False)
    assert "conv.bias: [9]" in message


def test_only_the_modules_own_infinities_pass():
    source, module = Masked(), Masked()
    source.mask = source.mask.T
    bundler.load_weights(module, source.state_dict())
    assert torch.equal(module.mask, source.mask)
    for key, bad in [("mask", torch.nan), ("mask", torch.inf), ("weight", -torch.inf)]:
        assert key in refusal(module, source.state_dict() | {key: torch.full((3, 3), bad)})


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.double, torch.float8_e5m2])
def test_other_dtypes_are_cast_and_checked(dtype):
    module, reference = nn.Linear(2, 2), nn.Linear(2, 2)
    state = {"weight": torch.full((2, 2), 5e4).to(dtype), "bias": torch.ones(2).to(dtype)}
    bundler.load_weights(module, state)  # its sum overflows in half precision
    reference.load_state_dict(state)
    assert values(module) == values(reference)
    assert "NaN" in refusal(module, state | {"bias": torch.full((2,), torch.nan).to(dtype)})


@pytest.mark.parametrize("bias", [torch.full((2,), 1e6), torch.full((2,), 1j)])
def test_values_that_a_cast_would_lose_are_refused(bias):
    module = nn.Linear(2, 2).half()
    assert "cannot hold" in refusal(module, {"weight": torch.ones(2, 2), "bias": bias})


@pytest.mark.parametrize(
    ("dtype", "fits", "lost"),
    [
        (torch.int8, [-128], [300]),
        (torch.int8, [3.0], [0.5]),
        (torch.uint8, [255], [-1]),
        (torch.bool, [1.0], [-1e4]),
        (torch.int64, 7.5, 1e30),
        (torch.half, [60_000], [70_000]),
        (torch.float8_e4m3fn, [448.0], [1e4]),
    ],
)
def test_a_cast_may_round_but_not_wrap_or_saturate(dtype, fits, lost):
    fits, module = torch.tensor(fits), nn.Module()
    module.register_buffer("table", torch.zeros(fits.shape, dtype=dtype))
    bundler.load_weights(module, {"table": fits})
    assert module.table.item() == fits.to(dtype).item()
    with pytest.raises(bundler.Error, match="cannot hold"):
        bundler.load_weights(module, {"table": torch.tensor(lost)})


def test_what_torch_cannot_copy_is_undone():
    state = trained().state_dict()
    for dtype in (torch.bits8, torch.uint4, torch.float4_e2m1fn_x2):
        packed = torch.zeros(200, dtype=torch.uint8).view(dtype)
        assert "head.bias" in refusal(Net(), state | {"head.bias": packed})
    assert "head.bias" in refusal(Net(), state | {"head.bias": torch.ones(200).to_sparse()})
    module = Masked()
    module.mask = torch.zeros(3).expand(3, 3)
    assert '"mask"' in refusal(module, Masked().state_dict() | {"mask": torch.ones(3, 3)})


@pytest.mark.parametrize("flat", [False, True])
def test_the_modules_own_tensors_can_change_places(flat):
    module = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    if flat:  # both in one block of memory
        nn.utils.vector_to_parameters(torch.arange(8.0), module.parameters())
    first, second = (layer.weight.clone() for layer in module)
    bundler.load_weights(module, {"0.weight": module[1].weight, "1.weight": module[0].weight})
    assert torch.equal(module[0].weight, second)
    assert torch.equal(module[1].weight, first)
    bundler.load_weights(module, {"1.weight": module[1].weight.T}, strict=False)
    assert torch.equal(module[1].weight, first.T)


def test_the_sources_memory_stays_where_views_of_it_point():
    source, module = Tied(), Tied()
    module.register_load_state_dict_post_hook(lambda *_: None)
    before = identities(source)
    bundler.load_weights(module, source)
    assert identities(source) == before


def test_a_hook_may_edit_what_torch_load_returned(ptl):
    torch.save(dict((source := Versioned()).state_dict()), ptl)
    state = torch.load(ptl)
    bundler.load_weights(module := Versioned(), state)
    assert torch.equal(module.weight, 2 * source.weight)
    assert facts(state) == values(source)


def test_an_interrupt_cannot_leave_half_of_the_weights():
    class Interrupting(torch.overrides.TorchFunctionMode):
        copies = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.copy_:
                self.copies += 1
                if self.copies == 3:
                    raise KeyboardInterrupt
            return function(*args, **kwargs or {})

    source, module = trained(), Net()
    with pytest.raises(KeyboardInterrupt), Interrupting():
        bundler.load_weights(module, source.state_dict())
    assert values(module) == values(source)


def test_hooks_run_once_and_decide_what_fits():
    calls = []

    def rename(module, state, prefix, *_):
        state[prefix + "weight"] = state.pop(prefix + "kernel").T

    def forgive(module, keys):
        calls.append(module.weight.clone())
        keys.missing_keys.remove("0.bias")

    module = nn.Sequential(nn.Linear(2, 3))
    module[0].register_load_state_dict_pre_hook(rename)
    module[0].register_load_state_dict_post_hook(forgive)
    state = {"0.kernel": torch.randn(2, 3)}
    assert bundler.load_weights(module, state) == ([], [])
    assert facts(calls) == facts([state["0.kernel"].T.contiguous()])
    assert "0.weight: 6 NaN" in refusal(module, {"0.kernel": torch.full((2, 3), torch.nan)})


def test_a_hooks_complaint_joins_the_list():
    module = Net()
    module.head.register_load_state_dict_pre_hook(lambda *args: args[-1].append("Too new."))
    message = refusal(module, trained().state_dict() | {"stray": 1})
    assert "Too new." in message
    assert "stray" in message


def test_a_module_that_loads_itself_is_checked_too():
    class Manual(nn.Linear):
        def _load_from_state_dict(self, state, prefix, *_):
            self.weight.data = state[prefix + "weight"]

    assert "4 NaN" in refusal(Manual(2, 2), {"weight": torch.full((2, 2), torch.nan)})


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("when", ["pre", "post"])
def test_a_hook_that_raises_leaves_nothing_behind(when, assign):
    def spoil(module, *_):
        whole[0].head.bias.data.zero_()
        whole[0].head.bias.requires_grad_(False)
        whole[1].register_buffer("added", torch.ones(1))
        fail()

    whole = nn.Sequential(Tied(), Labelled("cat"), nn.BatchNorm1d(2))
    getattr(whole[2], f"register_load_state_dict_{when}_hook")(spoil)
    labels = whole[1].labels
    source = nn.Sequential(Tied(), Labelled("dog"), nn.BatchNorm1d(2))
    message = refusal(whole, source.state_dict(), assign=assign)
    assert "ZeroDivisionError: no luck (in fail" in message
    assert whole[0].head.weight is whole[0].embed.weight
    assert whole[1].labels is labels


def test_extra_state_loads_and_the_source_is_untouched():
    state, module = Labelled("dog").state_dict(), Labelled("cat")
    before = facts(state), copy.deepcopy(state._metadata)
    bundler.load_weights(module, state)
    assert module.labels == ["dog"]
    assert (facts(state), state._metadata) == before
    del state["_extra_state"]
    assert "_extra_state" in refusal(module, state)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("weight", [torch.ones(2, 2), torch.from_numpy(np.ones((2, 2), "f"))])
def test_versions_reach_the_module_and_its_edits_do_not_reach_the_source(weight, assign):
    state = Versioned().state_dict()
    state["weight"] = weight
    state._metadata[""]["version"] = 1
    before, module, reference = facts(state), Versioned(), Versioned()
    reference.load_state_dict(copy.deepcopy(state))
    for _ in range(2):
        bundler.load_weights(module, state, assign=assign)
        assert (values(module), facts(state)) == (values(reference), before)


def test_torchscript_is_not_taken_for_an_old_checkpoint():
    source, module = (nn.Sequential(Versioned(), Masked(persistent=False)) for _ in range(2))
    bundler.load_weights(module, torch.jit.script(source))
    assert values(module) == values(source)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("compile_", [torch.jit.script, lambda m: torch.jit.trace(m, IMAGE)])
def test_a_script_module_can_be_loaded_into(compile_, assign):
    source, module = trained(), compile_(Net().eval())
    assert "stray" in refusal(module, source.state_dict() | {"stray": 1}, assign=assign)
    bundler.load_weights(module, source.state_dict(), assign=assign)
    assert torch.equal(module(IMAGE), source(IMAGE))
    assert all(parameter.requires_grad for parameter in module.parameters())


def test_lazy_modules_load_or_stay_lazy():
    source = trained(nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2)))
    module = nn.Sequential(nn.LazyConv2d(2, 1), nn.LazyBatchNorm2d()).eval()
    with pytest.raises(bundler.Error, match="stray"):
        bundler.load_weights(module, source.state_dict() | {"stray": 1})
    assert all(layer.has_uninitialized_params() for layer in module)
    bundler.load_weights(module, source.state_dict())
    assert torch.equal(module(IMAGE), source(IMAGE))


def test_quantized_modules_load_or_stay_as_they_were():
    source, module = (
        torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4))) for _ in range(2)
    )
    assert "stray" in refusal(module, with_stray(source))
    bundler.load_weights(module, source.state_dict())
    assert torch.equal(module(torch.ones(1, 4)), source(torch.ones(1, 4)))


def test_buffers_that_resize_as_they_load():
    source, module = (
        nn.Sequential(torch.ao.quantization.PerChannelMinMaxObserver()) for _ in range(2)
    )
    source(torch.randn(3, 4))
    assert "stray" in refusal(module, with_stray(source))
    bundler.load_weights(module, source.state_dict())
    assert values(module) == values(source)


def test_sparse_buffers():
    source, module = nn.Linear(2, 2), nn.Linear(2, 2)
    source.register_buffer("graph", torch.eye(2).to_sparse())
    module.register_buffer("graph", torch.ones(2, 2).to_sparse())
    with pytest.raises(bundler.Error, match="stray"):
        bundler.load_weights(module, with_stray(source))
    assert torch.equal(module.graph.to_dense(), torch.ones(2, 2))
    bundler.load_weights(module, source.state_dict())
    assert torch.equal(module.graph.to_dense(), torch.eye(2))


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("assign", [False, True])
def test_tensor_subclasses_load_as_in_torch(assign, swap, request):
    def build():
        module = nn.Linear(2, 2, bias=False)
        module.weight = nn.Parameter(TwoTensor(torch.randn(2, 2), torch.randn(2, 2)))
        return module

    def halves(module):
        return type(module.weight), facts([module.weight.a, module.weight.b])

    if swap:
        request.getfixturevalue("swapping")
    source, module, reference = build(), build(), build()
    before = halves(module)
    with pytest.raises(bundler.Error, match="stray"):
        bundler.load_weights(module, with_stray(source), assign=assign)
    assert halves(module) == before
    bundler.load_weights(module, source.state_dict(), assign=assign)
    reference.load_state_dict(source.state_dict(), assign=assign)
    assert halves(module) == halves(reference)


@pytest.mark.usefixtures("swapping")
def test_swapped_tensors_are_swapped_back():
    with torch.device("meta"):
        module = Net()
    weight, source = module.conv.weight, trained()
    with pytest.raises(bundler.Error, match="stray"):
        bundler.load_weights(module, with_stray(source), assign=True)
    assert (type(weight), weight.is_meta, weight.requires_grad) == (nn.Parameter, True, True)
    bundler.load_weights(module, source.state_dict(), assign=True)
    assert module.conv.weight is weight
    assert values(module) == values(source)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("save", [SAVERS["pt"], save_npz, lambda m, p: save_model(m, str(p))])
def test_tied_weights_stay_tied(save, assign, ptl):
    source, module = Tied(), Tied()
    save(source, ptl)
    assert bundler.load_weights(module, ptl, assign=assign) == ([], [])
    ptl.write_bytes(bytes(ptl.stat().st_size))  # nothing may still depend on the file
    assert module.head.weight is module.embed.weight
    assert values(module) == values(source)


@pytest.mark.parametrize("assign", [False, True])
def test_two_values_for_one_tied_weight_are_refused(assign):
    state = Tied().state_dict() | {"head.weight": torch.ones(5, 3)}
    assert "head.weight: tied to embed.weight" in refusal(Tied(), state, assign=assign)


def test_assign_fills_a_meta_module():
    source = trained().to(memory_format=torch.channels_last)
    state = source.state_dict(keep_vars=True)
    with torch.device("meta"):
        module = Net().eval()
    module.head.requires_grad_(False)
    with pytest.raises(bundler.Error, match="assign=True"):
        bundler.load_weights(module, state)
    bundler.load_weights(module, state, assign=True)
    assert values(module) == values(source)  # strides too
    assert torch.equal(module(IMAGE), source(IMAGE))
    assert (module.conv.weight.requires_grad, module.head.weight.requires_grad) == (True, False)
    assert source.head.weight.requires_grad
    assert state._metadata == source.state_dict()._metadata


def test_an_earlier_assign_by_torch_does_not_linger():
    state, module = trained().state_dict(), Net()
    Net().load_state_dict(state, assign=True)
    module.register_load_state_dict_post_hook(lambda *_: None)
    before = identities(module)
    bundler.load_weights(module, state)
    assert identities(module) == before


def test_masks_on_the_meta_device():
    with torch.device("meta"):
        kept, computed, empty = Masked(), Masked(persistent=False), Masked()
    assert "meta device" in refusal(Masked(), empty.state_dict())
    with warnings.catch_warnings(action="error"):
        bundler.load_weights(kept, Masked().state_dict(), assign=True)
    assert torch.equal(kept.mask, Masked().mask)
    with pytest.warns(bundler.BundleWarning, match="meta device.*: mask"):
        bundler.load_weights(computed, Masked(persistent=False).state_dict(), assign=True)


@pytest.mark.parametrize("assign", [False, True])
def test_batch_norm_from_before_it_counted_batches(net, assign):
    source = trained()
    state = source.state_dict()
    del state["norm.num_batches_tracked"]
    assert "num_batches_tracked" in refusal(net, state)  # its version says that it had one
    state._metadata["norm"]["version"] = 1
    for old in (state, dict(state)):
        bundler.load_weights(net, old, assign=assign)
        assert torch.equal(net(IMAGE), source(IMAGE))


LAYERS = {
    "conv": lambda: nn.Conv2d(3, 4, 3),
    "transposed": lambda: nn.ConvTranspose2d(3, 4, 3),
    "linear": lambda: nn.Linear(6, 9),
    "vector": lambda: nn.BatchNorm2d(3),
}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("norm", ["spectral_norm", "weight_norm"])
def test_norms_in_hook_form_load_into_the_parametrized_form(norm, layer):
    source = trained(nn.Sequential(getattr(nn.utils, norm)(layer())))
    module = nn.Sequential(getattr(parametrizations, norm)(layer())).eval()
    assert bundler.load_weights(module, nn.DataParallel(source).state_dict()) == ([], [])
    torch.testing.assert_close(module(IMAGE), source(IMAGE))


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("form", [nn.utils, parametrizations], ids=["hook", "parametrized"])
def test_spectral_norm_from_before_weight_v(form, layer):
    source = trained(nn.utils.spectral_norm(layer()))
    source.weight_orig.data.view(-1)[0] = 0  # as after pruning; torch's own upgrade gives NaN
    source.train()(IMAGE)
    expected = source.eval()(IMAGE)
    state = source.state_dict()
    del state["weight_v"], state._metadata[""]["spectral_norm"]
    state["weight"] = source.weight.detach()
    before, module = facts(state), form.spectral_norm(layer()).eval()
    bundler.load_weights(module, state)
    torch.testing.assert_close(module(IMAGE), expected)
    assert facts(state) == before
    assert "weight" in refusal(module, dict(state, weight_u=torch.ones(20)))
    assert "weight" in refusal(module, dict(state, weight=state["weight"].to("meta")))
