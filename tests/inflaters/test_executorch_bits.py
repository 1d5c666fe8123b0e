"""The tables that the other evaluators are held to, on ExecuTorch's stock runtime."""

import math

import numpy as np
import pytest
import torch

import bundler
import inflaters
from bundler.targets.executorch import graft
from inflaters import recipes as r
from inflaters.dtypes import BY_NAME
from inflaters.evaluator import evaluate
from samples.common import photo
from tests.support.kinds import KINDS
from tests.support.models import Anything, script
from tests.support.primitives import CASES, as_template
from tests.support.programs import stock, taking
from tests.support.saving import lite, regenerate
from tests.support.values import element_bytes, facts


def on_executorch(values, tensors):
    bundled = bundler.bundle(taking(*tensors), [tuple(values)], expect=None, limit=None)
    return stock(bundled.buffer, "get_bundled_input_for_forward_0")


def check_recipes(recipes):
    expected = [
        torch.from_numpy(np.array(evaluate(recipe), order="C")) for recipe in recipes.values()
    ]
    made = on_executorch(map(as_template, recipes.values()), expected)
    wrong = [n for n, x, y in zip(recipes, made, expected, strict=True) if facts(x) != facts(y)]
    assert not wrong
    return made


@pytest.mark.slow
def test_the_table_of_primitives():
    made = check_recipes({name: recipe for name, (recipe, _) in CASES.items()})
    assert [tensor.tolist() for tensor in made] == [values for _, values in CASES.values()]


@pytest.mark.slow
def test_arithmetic_in_every_dtype_and_on_every_path_of_its_kernels():
    generator, recipes = np.random.default_rng(0), {}
    for op, dtypes in r.ELEMENTWISE.items():
        for dtype in sorted(dtypes):
            for left, right in [((37,), ()), ((1,), (1,)), ((5, 37), (37,)), ((5, 1), (1, 37))]:
                if "float" in dtype:
                    x, y = (generator.normal(size=shape) for shape in (left, right))
                else:
                    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
                    low = 1 if op is r.Op.REMAINDER else low
                    x = generator.integers(low, high, left)
                    y = generator.integers(
                        *((0, 8) if op is r.Op.SHIFT_RIGHT else (low, high)), right
                    )
                recipes[op, dtype, left] = r.elementwise(op, r.read(x, dtype), r.read(y, dtype))
    for dtype in ("uint8", "int8", "int16", "int32", "int64"):
        values = r.read(generator.integers(0, np.iinfo(dtype).max, (9, 9)), dtype)
        recipes["sums", dtype] = r.cumsum(values, 1)
        for target in ("int8", "float32", "float64", "bool"):
            recipes["cast", dtype, target] = r.cast(values, target)
    recipes |= {count: r.random_normal((count,), 5) for count in (1, 7, 70_000)}
    check_recipes(recipes)


@pytest.mark.slow
def test_each_kind_of_data():
    tensors = [make().contiguous() for make, _, _ in KINDS.values()]
    made = on_executorch(tensors, tensors)
    assert [k for k, x, y in zip(KINDS, made, tensors, strict=True) if facts(x) != facts(y)] == []


@pytest.mark.slow
def test_every_dtype_and_special_value():
    odd = torch.tensor([0x7FC00001, 0x7F800001, -(2**31), 1], dtype=torch.int32).view(torch.float32)
    tensors = [odd, torch.full((99,), math.nan), torch.full((99,), -0.0), torch.ones(2, 0)]
    for name, dtype in BY_NAME.items():
        if not dtype.quantized and name not in ("complex32", "uint64") and "float8" not in name:
            raw = torch.randint(2 if name == "bool" else 256, (6 * dtype.size,), dtype=torch.uint8)
            values = raw.view(getattr(torch, name))
            tensors += [values, values[0], values.repeat(40, 1)]
    assert facts(on_executorch(tensors, tensors)) == facts(tensors)


@pytest.mark.slow
def test_every_template_and_inflater_gives_what_lite_gives():
    data = torch.randn(30, 40) * 3 + 1
    values = [
        inflaters.zeros(3, 4),
        inflaters.full((5,), 7, dtype=torch.int16),
        inflaters.randint(-5, 2**40, (99,)),
        inflaters.randint(2, (99,), dtype=torch.bool),
        inflaters.like(data),
        inflaters.like(data.long()),
        inflaters.like(data.where(data > 0, -math.inf)),
        inflaters.image(photo()),
        *(
            make(9, 11, dtype=dtype, seed=1)
            for make in (inflaters.rand, inflaters.randn)
            for dtype in (torch.half, torch.bfloat16, torch.float, torch.double, torch.cfloat)
        ),
    ]
    bundled = bundler.bundle(script(Anything()), [(tuple(values),)], expect=None)
    (expected,) = lite(bundled).run_method("get_bundled_input_for_forward", 0)
    made = on_executorch(values, expected)
    assert list(map(element_bytes, made)) == list(map(element_bytes, expected))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16])
@pytest.mark.parametrize("shape", [(5003,), (37, 131)])
def test_packed_blocks_of_every_width(dtype, shape):
    count = math.prod(shape)
    scale = (2.0 ** torch.randint(-3, 6 * dtype.itemsize, (count // 99 + 1,))).repeat_interleave(99)
    values = (torch.randn(count) * scale[:count]).long().to(dtype).reshape(shape)
    values.view(-1)[:2] = torch.tensor([128, 127]) if dtype == torch.uint8 else -(2**15)
    bundled = bundler.bundle(taking(values), [(values,)], expect=None, limit=None)
    assert facts(stock(bundled.buffer, "get_bundled_input_for_forward_0")) == facts([values])
    assert facts(regenerate(values, limit=None, compressed=False)) == facts(values)


@pytest.mark.slow
def test_more_samples_than_executorch_would_check_are_refused(monkeypatch):
    bare = taking(torch.ones(4))
    monkeypatch.setattr(graft, "_MOST_TABLES", 9000)  # a hundredth
    for value, fits in ((inflaters.randn(4), 30), (torch.ones(4), 300)):
        bundler.bundle(bare, [(value,)] * fits, expect=None)
        with pytest.raises(bundler.Error, match="more samples than ExecuTorch will check"):
            bundler.bundle(bare, [(value,)] * 2 * fits, expect=None)


@pytest.mark.slow
def test_what_samples_add_to_a_program():
    bare, shape = taking(photo()), (1, 3, 224, 224)

    def growth(*values):
        rows = [(value,) for value in values]
        return len(bundler.bundle(bare, rows, limit=None).buffer) - len(bare.buffer)

    assert growth(torch.zeros(shape)) < 2000
    assert growth(inflaters.randn(shape)) < 5000
    assert growth(*(inflaters.randn(shape) for _ in range(10))) < 16_000
    assert growth(photo()) < 602_456 / 6
