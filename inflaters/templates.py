"""Templates: stand-ins for tensors, such as `randn`, that store how to make values."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inflaters import noise, recipes
from inflaters.conversions import encode, overflows
from inflaters.dtypes import COMPLEX_PARTS, Array, DType, as_dtype
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.layout import Layout
from inflaters.recipes import Recipe
from inflaters.tensors import Quantization, TensorRecipe
from inflaters.units import format_tensor

Size = int | Sequence[int]
MANTISSA_BITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}


@dataclass(frozen=True, repr=False)
class Template:
    """What `zeros`, `randn` and the like return. Use it in a sample in place of a tensor."""

    dtype: DType
    layout: Layout
    words: str
    make: Callable[[int], Recipe] = field(compare=False)  # from a seed, in `layout.stored_shape`
    random: bool = False
    seed: int | None = None
    quantization: Quantization | None = None

    def __repr__(self) -> str:
        return f"<template {format_tensor(self.dtype.name, self.layout.shape)}: {self.words}>"

    def resolve(self, default_seed: int) -> TensorRecipe:
        seed = default_seed if self.seed is None else self.seed
        words = self.words if self.seed is None else f"{self.words}, seed {seed}"
        return TensorRecipe(self.make(seed), self.dtype, self.layout, self.quantization, words)


def zeros(*sizes: Size, dtype: object = None, **options: Any) -> Template:
    """Return a template like `torch.zeros`. Every template also takes `memory_format=`."""
    return _constant("zeros", template_layout("zeros", sizes, options), 0, dtype or "float32")


def ones(*sizes: Size, dtype: object = None, **options: Any) -> Template:
    """Return a template like `torch.ones`."""
    return _constant("ones", template_layout("ones", sizes, options), 1, dtype or "float32")


def full(size: Size, fill_value: complex, *, dtype: object = None, **options: Any) -> Template:
    """Return a template like `torch.full`."""
    if getattr(fill_value, "ndim", None) == 0:
        fill_value = fill_value.item()  # type: ignore[attr-defined]
    if not isinstance(fill_value, int | float | complex):
        raise InvalidTypeError(f"full needs a number to fill with, but got {fill_value!r}.")
    usual = {bool: "bool", int: "int64", complex: "complex64"}.get(type(fill_value), "float32")
    layout = template_layout("full", (size,), options)
    return _constant(f"all {fill_value}", layout, fill_value, dtype or usual)


def rand(*sizes: Size, dtype: object = None, seed: int | None = None, **options: Any) -> Template:
    """Return a template of uniform noise in [0, 1). Without `seed`, each gets its own seed."""
    layout, kind = template_layout("rand", sizes, options), _float_dtype("rand", dtype)

    def part(shape: tuple[int, ...], name: str, seed: int) -> Recipe:
        bits = MANTISSA_BITS[name]
        if bits <= 31:
            whole = recipes.shift_right(recipes.random_bits(shape, seed), 31 - bits)
        else:
            whole = recipes.bitwise_and(_random_int64(shape, seed), 2**bits - 1)
        wide = "float64" if name == "float64" else "float32"
        return recipes.cast(recipes.multiply(recipes.cast(whole, wide), 2.0**-bits), name)

    return _float_noise("uniform noise", layout, kind, part, seed)


def randn(*sizes: Size, dtype: object = None, seed: int | None = None, **options: Any) -> Template:
    """Return a template of standard normal noise. Without `seed`, each gets its own seed."""
    layout, kind = template_layout("randn", sizes, options), _float_dtype("randn", dtype)

    def part(shape: tuple[int, ...], name: str, seed: int) -> Recipe:
        draws = recipes.random_normal(shape, seed)
        return recipes.cast(recipes.multiply(draws, 0.5**0.5) if kind.complex else draws, name)

    return _float_noise("normal noise", layout, kind, part, seed)


def randint(
    *args: Size,
    low: int | None = None,
    high: int | None = None,
    dtype: object = None,
    seed: int | None = None,
    **options: Any,
) -> Template:
    """Return a template of random integers from `low` up to, but not including, `high`.

    Call it as you would torch's: `randint(high, size)` or `randint(low, high, size)`.
    """
    bounds = list(args)
    sizes = () if "size" in options or not bounds else (bounds.pop(),)
    given = [*([] if low is None else [low]), *bounds, *([] if high is None else [high])]
    if len(given) not in (1, 2) or (low is not None and len(given) == 1):
        raise InvalidTypeError("Call randint(high, size) or randint(low, high, size).")
    if sizes and not isinstance(sizes[0], Sequence):
        raise InvalidTypeError(f"randint needs its size as a tuple: write ({sizes[0]},).")
    first, end = (as_integer("randint's bound", bound) for bound in [0, *given][-2:])
    layout, kind = template_layout("randint", sizes, options), as_dtype(dtype or "int64")
    least, most = exact_integers(kind)
    if not least <= first < end <= most + 1:
        raise InvalidValueError(
            f"randint needs {least} <= low < high <= {most + 1} for {kind.name}, "
            f"but got low={first} and high={end}."
        )

    def make(seed: int) -> Recipe:
        return from_numbers(uniform_integers(layout.stored_shape, first, end, seed), kind)

    return Template(kind, layout, f"integers from {first} to {end - 1}", make, True, as_seed(seed))


def uniform_integers(shape: tuple[int, ...], low: int, high: int, seed: int) -> Recipe:
    """Draw int64 values from `low` up to, but not including, `high`."""
    count = high - low
    if count <= 2**20:  # scaling 31 bits is then even to one part in 2,000
        draws = recipes.cast(recipes.random_bits(shape, seed), "int64")
        draws = recipes.shift_right(recipes.multiply(draws, count), 31)
    elif count < 2**63:
        draws = recipes.remainder(recipes.bitwise_and(_random_int64(shape, seed), 2**63 - 1), count)
    else:
        return recipes.minimum(recipes.maximum(_random_int64(shape, seed), low), high - 1)
    return recipes.add(draws, low) if low else draws


def _random_int64(shape: tuple[int, ...], seed: int) -> Recipe:
    total = recipes.cast(recipes.random_bits(shape, seed), "int64")
    for _ in range(2):
        seed = noise.next_seed(seed)
        more = recipes.cast(recipes.random_bits(shape, seed), "int64")
        total = recipes.add(recipes.multiply(total, 2**31), more)
    return total


def from_numbers(x: Recipe, kind: DType) -> Recipe:
    """Cast to `kind`, going through the signed type for unsigned ones that lack kernels."""
    if kind.name in ("uint16", "uint32", "uint64"):
        return recipes.bitcast(recipes.cast(x, kind.name[1:]), kind)
    return recipes.cast(x, kind)


def exact_integers(kind: DType) -> tuple[int, int]:
    if kind.name == "bool":
        return 0, 1
    if kind.integer:
        return int(np.iinfo(kind.holder).min), min(int(np.iinfo(kind.holder).max), 2**63 - 1)
    if kind.name in MANTISSA_BITS:
        return -(2 ** MANTISSA_BITS[kind.name]), 2 ** MANTISSA_BITS[kind.name]
    raise InvalidTypeError(f"randint cannot make {kind.name}. Use an integer or float dtype.")


def _constant(words: str, layout: Layout, value: complex, dtype: object) -> Template:
    kind = as_dtype(dtype)
    if kind.quantized:
        raise InvalidTypeError(f"{kind.name} needs a scale: wrap a template in quantized(...).")
    try:
        if kind.integer and value != int(value.real):
            raise ValueError("it has a fraction")
        if kind.native:
            with np.errstate(over="raise"):
                element = np.array(value, kind.holder)
        else:
            element = _rounded_element(value, kind)
    except (ArithmeticError, TypeError, ValueError):
        raise InvalidValueError(f"{value} does not fit {kind.name}. Use another dtype.") from None
    values = recipes.broadcast(recipes.read(element, kind), layout.stored_shape)
    return Template(kind, layout, words, lambda seed: values)


def _rounded_element(value: complex, kind: DType) -> Array:
    """Return `value` in a dtype that NumPy lacks, and refuse one that does not fit."""
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise OverflowError("it has more than 64 bits")
    number, largest = complex(value), float(np.finfo(np.float16).max)
    if not kind.complex and number.imag:
        raise ValueError("it has an imaginary part")
    if kind.complex and any(largest < abs(part) < math.inf for part in (number.real, number.imag)):
        raise OverflowError("a part of it is beyond float16")
    if not kind.complex and overflows(np.array(number.real), kind):
        raise OverflowError("it would become another number")
    return encode(np.array(number if kind.complex else number.real), kind)


def _float_noise(
    words: str,
    layout: Layout,
    kind: DType,
    part: Callable[[tuple[int, ...], str, int], Recipe],
    seed: int | None,
) -> Template:
    def make(seed: int) -> Recipe:
        if not kind.complex:
            return part(layout.stored_shape, kind.name, seed)
        pairs = part((*layout.stored_shape, 2), COMPLEX_PARTS[kind.name], seed)
        return recipes.reshape(recipes.bitcast(pairs, kind), layout.stored_shape)

    return Template(kind, layout, words, make, True, as_seed(seed))


def _float_dtype(function: str, dtype: object) -> DType:
    kind = as_dtype(dtype or "float32")
    if kind.name not in MANTISSA_BITS and not kind.complex:
        raise InvalidTypeError(
            f"{function} makes floats of 16 bits or more, not {kind.name}. "
            "For integers use randint, and for quantized tensors quantized."
        )
    return kind


def as_seed(seed: int | None) -> int | None:
    """Make a user's seed non-negative. Default seeds are negative, so the two never clash."""
    return None if seed is None else as_integer("A seed", seed) % 2**63


def as_integer(what: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{what} must be an integer, but got {value!r}.") from None


def template_layout(function: str, sizes: Sequence[Any], options: dict[str, Any]) -> Layout:
    if "size" in options and not sizes:
        sizes = (options.pop("size"),)
    if len(sizes) == 1 and isinstance(sizes[0], Sequence) and not isinstance(sizes[0], str):
        sizes = sizes[0]
    shape = [as_integer(f"Each size in {function}", size) for size in sizes]
    if min(shape, default=0) < 0:
        raise InvalidValueError(f"{function} needs sizes of zero or more, but got {shape}.")
    layout = Layout.of(shape, options.pop("memory_format", None))
    # torch's factories take these too. Only their defaults make sense on a device.
    defaults = {"device": "cpu", "layout": "torch.strided"}
    for name, value in options.items():
        if name not in ("device", "layout", "requires_grad", "pin_memory"):
            raise InvalidTypeError(
                f"{function} takes no {name}=. It takes dtype=, memory_format= and, "
                "if it is random, seed=."
            )
        if value and str(value) != defaults.get(name):
            raise InvalidValueError(
                f"{function} makes dense CPU tensors without gradients. Drop {name}={value}."
            )
    return layout
