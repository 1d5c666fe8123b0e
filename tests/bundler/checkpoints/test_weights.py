"""`load_weights` on each kind of module, with torch's own load as the reference."""

import warnings

import pytest
import torch
from safetensors.torch import save_model
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing._internal.two_tensor import TwoTensor

import bundler
from tests.support.models import Net
from tests.support.values import facts
from tests.support.weights import (
    IMAGE,
    SAVERS,
    Masked,
    Tied,
    Versioned,
    identities,
    refusal,
    save_npz,
    trained,
    values,
)


def with_stray(module):
    state = module.state_dict()
    state["stray"] = torch.ones(1)
    return state


@pytest.fixture
def swapping():
    torch.__future__.set_swap_module_params_on_conversion(True)
    yield
    torch.__future__.set_swap_module_params_on_conversion(False)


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
