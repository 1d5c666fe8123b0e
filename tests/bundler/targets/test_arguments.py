"""Samples against signatures: what is accepted, and how the rest is refused."""

from typing import Optional, Union

import numpy as np
import pytest
import torch
from torch import nn

import bundler
import inflaters
import mobile_runtime
from bundler import Sample
from tests.support.models import AwkwardForLite, Identity, Net, Pair, defined, script
from tests.support.saving import lite, regenerate, reloaded
from tests.support.values import facts

X = torch.ones(2)


class Typed(nn.Module):
    def forward(
        self,
        pair: Pair,
        pairs: list[Pair],
        table: dict[str, Optional[torch.Tensor]],  # noqa: UP045
        either: Union[int, str],  # noqa: UP007
        scale: float = 2.0,
        flag: bool = True,
    ):
        return pair.tensor * scale + len(pairs) + len(table)

    @torch.jit.export
    def nothing(self):
        return 1


@pytest.mark.slow
@pytest.mark.parametrize("prepare", [lambda m: m, reloaded], ids=["scripted", "loaded"])
def test_containers_defaults_and_keywords(prepare, ptl):
    pair, pt = Pair(X, 3), ptl.with_suffix(".pt")
    samples = {
        "forward": [
            (pair, [pair, (X, np.int64(4))], {"z": None, "a": X}, 1),
            Sample((pair, [], {}), {"flag": False, "either": "é", "scale": 5}),
        ],
        "nothing": [()],
    }
    bundled = bundler.bundle(prepare(script(Typed())), samples)
    expected = [
        (pair, [pair, Pair(X, 4)], {"z": None, "a": X}, 1, 2.0, True),
        (pair, [], {}, "é", 5.0, False),
    ]
    assert facts(reloaded(bundled).get_all_bundled_inputs()) == facts(expected)
    with pytest.raises(bundler.Error, match="NamedTuple inside"):
        bundler.save(bundled, ptl)
    bundler.save(bundled, pt)
    loaded = mobile_runtime.load(pt)
    assert facts(loaded.inputs("forward", 0)) == facts(expected[0])
    assert loaded.inputs("forward", 0)[1][1].count == 4
    assert loaded.inputs("nothing", 0) == ()
    assert mobile_runtime.verify(pt).complete


@pytest.mark.slow
def test_what_python_cannot_pass_to_lite_runs_on_the_full_engine(ptl):
    samples = {"forward": [(Pair(X, 1),)], "count": [([],), ([1],)], "nothing": [()]}
    bundler.save(bundler.bundle(script(AwkwardForLite()), samples), ptl)
    assert mobile_runtime.load(ptl).inputs("forward", 0)[0].count == 1
    result = mobile_runtime.verify(ptl)
    assert result.complete
    assert [note.partition(" ran on the full")[0] for note in result.notes] == ["forward", "count"]
    engines = [r.engine for r in mobile_runtime.benchmark(ptl, runs=1).results]
    assert engines == ["jit", "jit", "lite", "lite"]


def test_generated_namedtuples_have_the_models_own_type():
    bundled = reloaded(bundler.bundle(script(Typed()), [(Pair(X, 1), [Pair(X, 2)], {}, 0)]))
    graph = bundled.get_bundled_input_for_forward.graph
    built = {
        node.output().type().annotation_str for node in graph.findAllNodes("prim::TupleConstruct")
    }
    assert bundled.forward.schema.arguments[1].type.annotation_str in built


def test_text_stays_text():
    text = 'a"b\'c\\n\n{}\0é猫😀""" __torch__.x #'
    model = defined("def forward(self, text: str):\n  return text\n")
    bundled = lite(bundler.bundle(model, [Sample((text,), note=text), ("",)]))
    assert bundled.run_method("get_all_bundled_inputs") == [(text,), ("",)]
    assert bundled.run_method("get_bundled_inputs_functions_and_info")["forward"]["info"] == [
        text,
        "",
    ]


@pytest.mark.parametrize(
    "source",
    [
        "{}.float() * 2",
        "def double(x: Tensor):\n    return x.to(torch.float32) * 2",
        "\n    def double(self, x):\n        return torch.nn.functional.relu(x * 2.0)\n    ",
    ],
)
def test_custom_takes_an_expression_or_a_function(source):
    assert facts(regenerate(inflaters.custom(torch.arange(2), source))) == facts(
        torch.tensor([0.0, 2])
    )


def test_custom_values_nest_and_change_type():
    model = defined("def forward(self, xs: List[Tensor]):\n  return xs\n")
    count = inflaters.custom(3, "torch.ones({})")
    pair = inflaters.custom((inflaters.ones(2), 2.0), "{}[0] * {}[1]")
    bundled = bundler.bundle(model, [([count, X, inflaters.custom(pair, "{} + 1")],)])
    (row,) = lite(bundled).run_method("get_all_bundled_inputs")
    assert [x.tolist() for x in row[0]] == [[1, 1, 1], [1, 1], [3, 3]]


@pytest.mark.parametrize(
    ("samples", "kind", "words"),
    [
        ([(X, X)], TypeError, r"forward\[0\] has 2 arguments.*forward\(image: Tensor\)"),
        ([()], TypeError, r"forward\[0\] lacks the argument 'image'"),
        ([Sample((), {"imag": X})], TypeError, "Did you mean 'image'"),
        ([Sample((X,), {"image": X})], TypeError, "'image' twice"),
        ([Sample((3,), name="cat")], TypeError, r"forward\['cat'\].image is int, but .* Tensor"),
        ([X], TypeError, r"Write \(x,\)"),
        (X, TypeError, "must be a list"),
        ([], ValueError, "no samples for forward"),
        ({"embd": [(X,)]}, LookupError, "Did you mean 'embed'"),
        ([Sample((X,), name="a")] * 2, ValueError, "Two samples"),
        (
            [(torch.ones(1, 4, 9, 9),)],
            ValueError,
            r"forward\[0\] \(image: float32\[1,4,9,9\]\).*3 channels",
        ),
        ([(X.to_sparse(),)], TypeError, r"forward\[0\].image: Only dense"),
        ([(np.array(["a"]),)], TypeError, r"forward\[0\].image: The dtype"),
        (
            [(torch.randn(9999),)],
            ValueError,
            r"forward\[0\].image would store 3\d.\d kB; the limit is 4.1 kB",
        ),
        ([(torch.ones(2, 9999)[:, 0],)], ValueError, r"spans 10,000.*\n.*contiguous.*\n.*exact"),
        ([(inflaters.zeros(2**40),)], ValueError, "the limit is 4,294,967,296"),
        (
            [(inflaters.custom(X, "nope({})"),)],
            ValueError,
            r"forward\[0\].image does not compile.*nope",
        ),
        (
            [(inflaters.custom(X, "len({})"),)],
            TypeError,
            "returns int, but the method takes Tensor",
        ),
        ([(inflaters.custom(X, "{}[5]"),)], ValueError, "cannot be regenerated"),
    ],
)
def test_bad_samples_are_refused_with_their_place(samples, kind, words):
    with pytest.raises(bundler.Error, match=words) as caught:
        bundler.bundle(script(Net()), samples)
    assert isinstance(caught.value, kind)


def test_a_mismatch_deep_inside_is_named():
    with pytest.raises(bundler.Error, match=r"forward\[0\].pairs\[1\].count is str"):
        bundler.bundle(script(Typed()), [(Pair(X, 1), [Pair(X, 1), Pair(X, "1")], {}, 0)])


def test_exact_and_limit_lift_the_refusals():
    large, sparse = torch.randn(9999), torch.randn(2, 9999)[:, 0]
    assert facts(regenerate(inflaters.exact(sparse))) == facts(sparse)
    assert facts(regenerate(large, limit=None)) == facts(large)
    with pytest.raises(bundler.Error, match="the limit is 8 B"):
        regenerate(torch.randn(4), limit=8)


def test_a_value_that_contains_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(bundler.Error, match="levels of nesting"):
        bundler.bundle(defined("def forward(self, x: Any):\n  return 0\n"), [(endless,)])


def test_an_eager_module_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"torch\.jit\.script"):
        bundler.bundle(Identity(), [(X,)])


@pytest.mark.slow
def test_loosely_typed_arguments_verify_as_lite_files(ptl):
    model = defined(
        "def forward(self, x: Union[int, str]):\n  return 1\n"
        "def some(self, x: List[Optional[Tensor]]):\n  return len(x)\n"
        "def named(self, x: Dict[str, Optional[int]]):\n  return len(x)\n"
    )
    samples = {"forward": [(1,), ("a",)], "some": [([X, X],), ([None],)], "named": [({"a": 1},)]}
    bundler.save(bundler.bundle(model, samples), ptl)
    assert mobile_runtime.verify(ptl).complete


def test_what_would_crash_the_lite_loader_is_refused(ptl):
    model = defined("def forward(self, x: List[Union[int, str]]):\n  return len(x)\n")
    bundled = bundler.bundle(model, [([1, "a"],)])
    assert reloaded(bundled).get_all_bundled_inputs() == [([1, "a"],)]
    with pytest.raises(bundler.Error, match="list or dict of a Union"):
        bundler.save(bundled, ptl)
