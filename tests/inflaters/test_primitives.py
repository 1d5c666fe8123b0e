"""One table of recipes: NumPy and both interpreters give the values worked out beside them."""

import io
import pickle
import zipfile

import numpy as np
import pytest

import bundler
from bundler.targets.torchscript.accessors import operators
from inflaters import recipes as r
from inflaters.evaluator import evaluate
from tests.support.models import Identity, script
from tests.support.primitives import CASES, GRID, LOOP_CASES, as_template, i32
from tests.support.saving import lite, manifest_of, reloaded, saved
from tests.support.values import element_bytes


def test_the_table_covers_every_primitive():
    cases = [*CASES.values(), *LOOP_CASES.values()]
    assert {step.op for recipe, _ in cases for step in r.steps(recipe)} == set(r.Op)


@pytest.mark.parametrize("name", CASES)
def test_every_evaluator_agrees(name):
    recipe, expected = CASES[name]
    bundled = bundler.bundle(script(Identity()), [(as_template(recipe),)])
    (stored,) = manifest_of(bundled).methods[0].samples[0].tensors()
    assert evaluate(stored.values).tolist() == expected
    for (tensor,) in (
        lite(bundled).run_method("get_bundled_input_for_forward", 0),
        reloaded(bundled).get_bundled_input_for_forward(0),
    ):
        assert tensor.tolist() == expected
        assert element_bytes(tensor) == evaluate(recipe).tobytes()

    functions = pickle.loads(zipfile.ZipFile(io.BytesIO(saved(bundled))).read("model/bytecode.pkl"))
    (table,) = (
        dict(f[1]) for f in functions[1:] if f[0].endswith(".get_bundled_input_for_forward")
    )
    called = {f"{op}.{overload}".rstrip(".") for op, overload in table["operators"]}
    basic = {"Int.Tensor", "add.int", "eq.int", "numel", "size"}
    called = {op for op in called if not op.endswith(".t") and op[6:] not in basic}
    assert called == set(operators(stored))


@pytest.mark.parametrize(
    "recipe",
    [
        r.cast(r.read([300.0]), "uint8"),
        r.cast(r.read([np.nan]), "float32"),
        r.divide(r.read([0.0]), 0),
        r.shift_right(i32(1), 32),
        r.remainder(i32(-1), 3),
        r.gather(i32(1), i32(-1)),
        r.repeat(i32(1), r.read([2]), 3),
        r.scatter(i32(0, 0), r.read([1, 1]), i32(1, 2)),
    ],
)
def test_what_devices_would_disagree_on_is_refused(recipe):
    with pytest.raises(bundler.Error, match="devices would disagree"):
        evaluate(recipe)


def test_a_view_cannot_reach_outside_its_input():
    with pytest.raises(bundler.Error, match="inside its input"):
        r.view(GRID, (3,), (3,))
