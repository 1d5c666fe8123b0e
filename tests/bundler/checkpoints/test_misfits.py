"""Keys, shapes and values that do not fit the module."""

import copy

import pytest
import torch
from torch import nn

import bundler
from tests.support.models import Net
from tests.support.weights import Masked, Versioned, refusal, trained, values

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
