"""`like`: noise with a tensor's dtype, layout, range, mean and spread, and none of its content."""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from inflaters import noise, recipes
from inflaters.dtypes import COMPLEX_PARTS, Array, DType, as_dtype, numbers
from inflaters.errors import InvalidTypeError
from inflaters.recipes import Recipe
from inflaters.templates import Template, as_seed, from_numbers, uniform_integers
from inflaters.tensors import capture

Shape = tuple[int, ...]
Maker = Callable[[Shape, int], Recipe]
_DIGITS = 3  # float statistics are rounded, so that no element can be read back from them


def like(tensor: object, *, seed: int | None = None) -> Template:
    """Return a template of seeded noise with the dtype, shape and statistics of `tensor`.

    None of its content is stored, so use this for private data.
    """
    host = capture(tensor)
    kind, shape = host.dtype.plain, host.layout.stored_shape
    if kind.name.startswith("float8"):
        raise InvalidTypeError(f"like cannot make {kind.name}. Use exact(x) instead.")
    values = numbers(host.layout.collapse(host.array), kind).reshape(-1)
    if kind.complex:
        part = as_dtype(COMPLEX_PARTS[kind.name])
        words, maker = _floats(np.concatenate([values.real, values.imag]), part)
    else:
        words, maker = _floats(values, kind) if kind.floating else _integers(values)

    def make(seed: int) -> Recipe:
        if kind.complex:
            return recipes.reshape(recipes.bitcast(maker((*shape, 2), seed), kind), shape)
        return from_numbers(maker(shape, seed), kind)

    return Template(host.dtype, host.layout, words, make, True, as_seed(seed), host.quantization)


def _bernoulli(share: float) -> Maker:
    """Return a maker of noise that is 1 with probability `share`, and otherwise 0."""
    last = round(share * 2**31) - 1
    return lambda shape, seed: recipes.less(
        recipes.add(recipes.random_bits(shape, seed), -1), max(last, -1)
    )


def _either(first: object, second: object, share: float, dtype: str) -> Maker:
    table = recipes.read(np.array([first, second], dtype))
    return lambda shape, seed: recipes.gather(table, _bernoulli(share)(shape, seed))


def _integers(values: Array) -> tuple[str, Maker]:
    if not values.size:
        values = np.zeros(1, np.int64)
    low, high = min(int(values.min()), 2**63 - 1), min(int(values.max()), 2**63 - 1)
    if np.all((values == low) | (values == high)):
        share = _rounded(float(np.mean(values == high)))
        words = f"noise, {share:.1%} {high} and else {low}" if low < high else f"all {low}"
        return words, _either(low, high, share, "int64")
    words = f"noise from {low} to {high}"
    if max(-low, high) > 2**52:  # too wide to pass through a float64
        return words, lambda shape, seed: uniform_integers(shape, low, high + 1, seed)
    mean, spread = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))
    centre, width = _fit(mean - low, spread, 0, high - low, whole=True)

    def maker(shape: Shape, seed: int) -> Recipe:
        x = _clipped(shape, seed, centre + 0.5, width, 0, high - low, "float64")
        return recipes.add(recipes.cast(x, "int64"), low)

    return words, maker


def _floats(values: Array, kind: DType) -> tuple[str, Maker]:
    wide = "float64" if kind.name == "float64" else "float32"
    finite = values[np.isfinite(values)].astype(np.float64)
    hidden = float(np.mean(values == -np.inf)) if values.size else 0.0
    if not finite.size:
        finite = np.zeros(1)
    unit = float(np.abs(finite).max()) or 1.0  # squares of huge values would overflow
    mean, spread = float((finite / unit).mean()), float((finite / unit).std())
    low, high, centre, width = float(finite.min()), float(finite.max()), mean * unit, 0.0
    if low < high:
        scale = spread * unit
        low, high = _rounded(low, scale, math.ceil), _rounded(high, scale, math.floor)
        fitted = _fit(mean, spread, low / unit, high / unit, whole=False)
        centre, width = (_rounded(value * unit, scale) for value in fitted)
    two_valued = low < high and np.all((finite == finite.min()) | (finite == finite.max()))
    share = _rounded(float(np.mean(finite == finite.max())))
    usable = float(np.finfo(wide).max) / 8
    centre, width = min(max(centre, -usable), usable), min(width, usable)

    def maker(shape: Shape, seed: int) -> Recipe:
        if two_valued:
            x = _either(low, high, share, wide)(shape, seed)
        else:
            x = _clipped(shape, seed, centre, width, low, high, wide)
        if hidden:  # an additive mask keeps its share of -inf
            x = recipes.add(
                x, _either(0, -np.inf, _rounded(hidden), wide)(shape, noise.next_seed(seed))
            )
        return recipes.cast(x, kind)

    return f"noise, mean {mean * unit:.3g}, spread {spread * unit:.3g}", maker


def _clipped(
    shape: Shape, seed: int, centre: float, width: float, low: float, high: float, dtype: str
) -> Recipe:
    x = recipes.multiply(recipes.cast(recipes.random_normal(shape, seed), dtype), width)
    return recipes.minimum(recipes.maximum(recipes.add(x, centre), low), high)


def _fit(
    mean: float, spread: float, low: float, high: float, *, whole: bool
) -> tuple[float, float]:
    """Return the centre and width of the normal that has this mean and spread once clipped."""
    quantiles = np.array([NormalDist().inv_cdf((i + 0.5) / 2048) for i in range(2048)])

    def draws(centre: float, width: float) -> Array:
        x: Array = np.clip(centre + width * quantiles, low, high)
        return np.floor(x + 0.5) if whole else x

    def centre_for(width: float) -> float:
        return _solve(lambda c: draws(c, width).mean() - mean, low - 4 * width, high + 4 * width)

    width = _solve(lambda w: draws(centre_for(w), w).std() - spread, 0, 64 * spread)
    return centre_for(width), width


def _solve(rising: Callable[[float], float], low: float, high: float) -> float:
    for _ in range(22):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return (low + high) / 2


def _rounded(
    value: float, scale: float | None = None, way: Callable[[float], int] = round
) -> float:
    """Round `value` to a few significant digits of `scale`, which defaults to the value itself."""
    scale = abs(value) if scale is None else scale
    if scale < 1e-300 or not math.isfinite(value):
        return value
    exponent = math.floor(math.log10(scale)) - _DIGITS + 1
    return float(f"{way(round(value / 10.0**exponent, 4))}e{exponent}")
