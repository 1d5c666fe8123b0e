import inspect

import pytest
import torch
import torch.utils.bundled_inputs as upstream

import bundler
import mobile_runtime
from bundler import bundled_inputs as ours
from tests.support.models import Identity, Net, defined, script
from tests.support.saving import lite, reloaded
from tests.support.values import facts

X = torch.ones(2)
GENERATING = """
def forward(self, x):
  return x
def _generate_bundled_inputs_for_forward(self):
  return [(torch.ones(1),), (torch.zeros(2),)]
"""


@pytest.mark.parametrize("name", [*ours.__all__, "_get_bundled_inputs_attributes_and_methods"])
def test_signatures_match_upstreams(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in found]

    assert parameters(ours) == parameters(upstream)


def test_results_match_upstreams():
    doubled = "def {}(self, value: Tensor):\n    d = {{'a': value}}\n    return d['a'] * 2\n"
    results = []
    for module in (upstream, ours):
        model, received = reloaded(script(Net())), []
        inputs = {
            model.embed: [[X], (module.InflatableArg(X, "{0} + {0} + self.head.bias[0] * 0"),)],
            model.forward: [
                (module.InflatableArg(X, fmt_fn=doubled),),
                (module.bundle_large_tensor(torch.arange(9999.0).sin()),),
            ],
        }
        info = {model.embed: ["any", "number", "of 'notes'"]}
        module.augment_many_model_functions_with_bundled_inputs(model, inputs, received, info)
        model = reloaded(model)
        methods, attributes = module._get_bundled_inputs_attributes_and_methods(model)
        results.append(
            (
                facts(model.get_all_bundled_inputs()),
                facts(model.get_all_bundled_inputs_for_embed()),
                model.get_bundled_inputs_functions_and_info(),
                [name for name in methods if name.startswith("_inflate_helper")],
                attributes,
                len(received),
            )
        )
    assert results[0] == results[1]


@pytest.mark.parametrize("make", [script, lambda m: torch.jit.trace(m, torch.ones(1, 3, 9, 9))])
def test_augmenting_changes_only_the_given_object_and_keeps_its_weights(make):
    eager = Net().eval()
    model, sibling = make(eager), make(Net())
    model(torch.ones(1, 3, 9, 9))
    ours.augment_model_with_bundled_inputs(model, [(X,)])  # X would fail, were the model run
    assert lite(model).run_method("get_num_bundled_inputs") == model.get_num_bundled_inputs() == 1
    assert not hasattr(reloaded(sibling), "get_all_bundled_inputs")
    with torch.no_grad():
        eager.head.weight.zero_()
    assert torch.equal(model(torch.ones(1, 3, 9, 9))[0], eager.head.bias)


def test_the_authors_generator_makes_the_samples(ptl):
    model = defined(GENERATING)
    ours.augment_model_with_bundled_inputs(model, info=["one", "two"])
    assert model.get_num_bundled_inputs() == 2
    bundler.save(model, ptl)
    loaded = mobile_runtime.load(ptl)
    assert [sample.note for sample in loaded.samples] == ["one", "two"]
    assert loaded.inputs("forward", 1)[0].tolist() == [0, 0]
    assert [r.status for r in mobile_runtime.verify(ptl).results] == ["unchecked"] * 2


def test_a_generator_together_with_inputs_is_refused():
    model = defined(GENERATING)
    with pytest.raises(
        bundler.Error, match="is not None, but _generate_bundled_inputs_for_forward"
    ):
        ours.augment_model_with_bundled_inputs(model, [(X,)])
    assert not hasattr(model, "get_all_bundled_inputs")


def test_neither_generator_nor_inputs_is_refused():
    with pytest.raises(bundler.Error, match="inputs for forward must be specified"):
        ours.augment_model_with_bundled_inputs(script(Identity()))


def test_augmenting_twice_is_refused_but_bundling_again_is_not():
    model = ours.bundle_inputs(script(Identity()), [(X,)])
    with pytest.raises(bundler.Error, match="only be augmented with bundled inputs once"):
        ours.augment_model_with_bundled_inputs(model, [(X,)])
    assert ours.bundle_inputs(model, [(X,), (X,)]).get_num_bundled_inputs() == 2


def test_skip_size_check():
    model, large = script(Identity()), torch.randn(9999)
    with pytest.raises(bundler.Error, match="Bundled input argument"):
        ours.augment_model_with_bundled_inputs(model, [(large,)])
    ours.augment_model_with_bundled_inputs(model, [(large,)], skip_size_check=True)
    assert facts(model.get_all_bundled_inputs()) == facts([(large,)])


def test_bundle_randn_is_seeded():
    model = ours.bundle_inputs(script(Identity()), [(ours.bundle_randn(9, 9, dtype=torch.half),)])
    first, second = model.get_all_bundled_inputs(), model.get_all_bundled_inputs()
    assert facts(first) == facts(second)
    assert facts(first[0][0])[:3] == (torch.half, (9, 9), (9, 1))


@pytest.mark.parametrize("skip_size_check", [False, True])
def test_a_sample_keeps_its_keywords_name_and_note(skip_size_check, ptl):
    model = defined("def forward(self, x, scale: float = 1.0, shift: int = 0):\n  return x\n")
    keywords = {"shift": ours.InflatableArg(2, "{} * 2"), "scale": 3.0}
    sample = bundler.Sample((X,), keywords, name="cat", note="A tabby.")
    ours.augment_model_with_bundled_inputs(model, [sample], skip_size_check=skip_size_check)
    assert model.get_all_bundled_inputs()[0][1:] == (3.0, 4)
    bundler.save(model, ptl)
    (stored,) = mobile_runtime.load(ptl).samples
    assert (stored.name, stored.note) == ("cat", "A tabby.")


@pytest.mark.parametrize("option", [{"expected": X}, {"check": "top1"}])
def test_what_a_sample_says_of_outputs_is_not_ignored(option):
    with pytest.raises(bundler.Error, match=r"forward\[0\] has expected= or check="):
        ours.bundle_inputs(script(Identity()), [bundler.Sample((X,), **option)])
