"""A load is whole or undone, whatever memory is shared and whatever hooks do."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import bundler
from tests.support.models import Net
from tests.support.values import facts
from tests.support.weights import (
    Masked,
    Tied,
    Versioned,
    identities,
    refusal,
    trained,
    values,
)


def fail(*_):
    raise ZeroDivisionError("no luck")


class Labelled(nn.Linear):
    def __init__(self, *labels):
        super().__init__(2, 2)
        self.labels = list(labels)

    def get_extra_state(self):
        return {"labels": self.labels}

    def set_extra_state(self, state):
        self.labels[:] = state.pop("labels")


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
