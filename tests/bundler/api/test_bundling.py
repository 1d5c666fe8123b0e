"""What bundling does to models, and what it leaves alone."""

import enum
import io

import pytest
import torch
import torch.utils.bundled_inputs as upstream
from torch import nn
from torch.utils.mobile_optimizer import _get_bundled_inputs_preserved_attributes

import bundler
import inflaters
import mobile_runtime
from tests.support.commands import python
from tests.support.models import Counter, Identity, Net, script
from tests.support.samples import BOTH, IMAGE
from tests.support.saving import manifest_of, reloaded, saved
from tests.support.values import facts


def state(model):
    return facts(dict(model.state_dict()))


def methods(model):
    return set(model._c._method_names())


def test_bundling_leaves_the_model_and_its_siblings_unchanged():
    model, sibling = torch.jit.script(Net()), torch.jit.script(Net())
    before, random_state = (state(model), methods(model)), torch.get_rng_state()
    with pytest.warns(bundler.BundleWarning, match="training mode"):
        bundled = bundler.bundle(model, BOTH, allow="training-mode")
    assert state(bundled) == before[0]
    assert torch.equal(torch.get_rng_state(), random_state)
    bundled(torch.randn(2, 3, 9, 9))
    assert (state(model), methods(model)) == before
    assert methods(reloaded(sibling)) == before[1]


def test_failed_bundle_leaves_the_model_unchanged():
    model = script(Counter())
    with pytest.raises(bundler.Error, match=r"forward\[1\]"):
        bundler.bundle(model, [(torch.ones(2),), (torch.ones(3),)])
    assert model.total.tolist() == [0, 0]
    assert methods(model) == {"forward"}


def traced():
    return torch.jit.trace(Net().eval(), torch.ones(1, 3, 9, 9))  # scripts the exported embed


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [traced, lambda: reloaded(script(Net())), lambda: torch.jit.freeze(script(Net()), ["embed"])],
    ids=["traced", "loaded", "frozen"],
)
def test_every_kind_of_module_verifies(make, ptl):
    bundler.save(bundler.bundle(make(), BOTH), ptl)
    assert [r.status for r in mobile_runtime.verify(ptl).results] == ["ok"] * 3


def add_one(module, inputs: tuple[torch.Tensor], output: torch.Tensor):
    return output + 1


def test_hooks_survive():
    inner = nn.ReLU()
    inner.register_forward_hook(add_one)
    bundled = bundler.bundle(script(nn.Sequential(inner)), [(torch.ones(1),)])
    assert torch.jit.load(io.BytesIO(saved(bundled, ".pt")))(torch.ones(1)).item() == 2


def test_a_module_that_would_drop_its_samples_is_refused():
    with pytest.raises(bundler.Error, match="Wrap it"):
        bundler.bundle(script(torch.ao.nn.quantized.Conv2d(1, 1, 1)), [(torch.ones(1),)])


def test_upstreams_accessors_and_ours():
    bundled = reloaded(bundler.bundle(script(Net()), BOTH))
    rows = bundled.get_all_bundled_inputs()
    assert bundled.get_num_bundled_inputs() == len(rows) == 2
    assert facts(rows) == facts(bundled.get_all_bundled_inputs_for_forward())
    assert (
        facts(rows[1])
        == facts(bundled.get_bundled_input_for_forward(1))
        == facts(BOTH["forward"][1])
    )
    assert bundled.get_bundled_inputs_functions_and_info() == {
        name: {"info": [], "get_inputs_function_name": [f"get_all_bundled_inputs_for_{name}"]}
        for name in BOTH
    }
    with pytest.raises(RuntimeError, match="index 2 out of range"):
        bundled.get_bundled_input_for_forward(2)


@pytest.mark.slow
def test_the_accessors_need_nothing_but_torch(ptl):
    bundler.save(bundler.bundle(script(Identity()), [(inflaters.full((2,), 7),)]), ptl)
    program = (
        "import sys; sys.modules.update(bundler=None, inflaters=None, mobile_runtime=None)\n"
        "from torch.jit.mobile import _load_for_lite_interpreter as load\n"
        "print(load(sys.argv[1]).run_method('get_all_bundled_inputs'))"
    )
    assert python("-c", program, ptl).stdout == "[(tensor([7, 7]),)]\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "saver", [saved, lambda model: model.save_to_buffer()], ids=["ours", "stock"]
)
def test_a_freeze_that_preserves_the_accessors_folds_nothing(saver):
    model = script(Net())
    samples = {**BOTH, "embed": [(inflaters.randn(1, 3, 224, 224),), (torch.zeros(1, 3, 99, 99),)]}
    bundled = bundler.bundle(model, samples)
    accessors = sorted(methods(bundled) - methods(model))
    frozen = torch.jit.freeze(bundled, ["embed", *accessors])
    plain = len(saver(bundled)) - len(saver(model))
    assert len(saver(frozen)) - len(saver(torch.jit.freeze(model, ["embed"]))) < plain + 2000
    for _ in range(4):  # the executor optimises after a few calls
        assert facts(frozen.get_all_bundled_inputs()) == facts(bundled.get_all_bundled_inputs())


@pytest.mark.slow
def test_what_optimize_for_mobile_keeps_still_verifies(ptl):
    bundled = bundler.bundle(script(Net()), BOTH)
    frozen = torch.jit.freeze(bundled, _get_bundled_inputs_preserved_attributes(bundled, []))
    assert "get_bundled_input_for_forward" not in methods(frozen)
    bundler.save(frozen, ptl)
    assert mobile_runtime.verify(ptl).complete


@pytest.mark.slow
def test_bundling_again_replaces_the_samples():
    model = script(Net())
    other = bundler.bundle(model, {"embed": [(inflaters.custom(IMAGE, "{} * 2"),)] * 9})
    once = bundler.bundle(model, BOTH)
    assert saved(bundler.bundle(other, BOTH)) == saved(once)
    assert len(bundler.bundle(once, BOTH).save_to_buffer()) <= len(once.save_to_buffer())


@pytest.mark.parametrize("maker", [bundler.bundle, upstream.bundle_inputs])
def test_strip_removes_a_bundle_whole(maker):
    model = script(Net())
    stripped = bundler.strip(maker(model, [(torch.ones(1, 3, 9, 9),)]))
    assert methods(stripped) == methods(model)
    assert saved(stripped) == saved(reloaded(model))
    assert len(saved(stripped)) <= len(saved(model))


def test_a_submodules_bundle_is_not_the_models(ptl):
    inner = bundler.bundle(script(Identity()), [(torch.ones(1),)] * 3)
    outer = script(nn.Sequential(inner))
    bundler.save(outer, ptl)
    with pytest.raises(bundler.Error, match="no bundled samples"):
        mobile_runtime.load(ptl)
    bundler.save(bundler.bundle(outer, [(torch.zeros(1),)]), ptl)
    assert len(mobile_runtime.load(ptl).samples) == 1


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return (x + 1).relu_()", False),
        ("r = [x]\n  r.append(self.total)\n  return r", False),
        ("return self.total.view(-1)[0].add_(1)", True),
        ("r = [self.total]\n  return r[0].zero_()", True),
        ("self.total = x", True),
        ("return self.total.type_as(x).add_(1)", True),
        ("return torch.dropout(self.total, 0.5, False).add_(1)", True),
        ("return torch.dropout(torch.conv1d(x, self.total), 0.5, False).add_(1)", False),
        (
            "return torch.batch_norm(x, None, None, self.total, self.total, True, .1, .1, False)",
            True,
        ),
    ],
)
def test_methods_that_change_state_are_recognised(body, expected):
    model = reloaded(script(Counter()))
    model.define(f"def step(self, x):\n  {body}\n")
    bundled = bundler.bundle(model, {"step": [(torch.ones(2),)]}, expect=None)
    assert manifest_of(bundled, "step").methods[0].stateful is expected


class Colour(enum.Enum):
    RED = 1


class Coloured(nn.Module):
    def __init__(self):
        super().__init__()
        self.colour = Colour.RED

    def forward(self, x):
        return x + self.colour.value

    @torch.jit.export
    def which(self):
        return self.colour


def test_enums_as_attributes_and_as_outputs(tmp_path):
    with pytest.warns(bundler.BundleWarning, match="returns an object"):
        bundled = bundler.bundle(script(Coloured()), {"forward": [(IMAGE,)], "which": [()]})
    bundler.save(bundled, tmp_path / "model.pt")
    results = mobile_runtime.verify(tmp_path / "model.pt").results
    assert [result.status for result in results] == ["ok", "unchecked"]
