"""A lossy image codec whose decoder is three int32 matrix products.

It is JPEG's 8x8 cosine transform, with an orthonormal colour transform and one step for all
frequencies, which is what PSNR rewards. Matrices are small integers, and the encoder inverts
those very integers, so their rounding costs no quality.
"""

import math

import numpy as np

from inflaters import recipes
from inflaters.costs import Costs
from inflaters.dtypes import Array
from inflaters.encodings import entropy
from inflaters.encodings.base import Found, Inner
from inflaters.evaluator import evaluate
from inflaters.recipes import Recipe
from inflaters.search import Cascade, loops_if_better

_SHIFT = 22  # the basis twice (181 * 181 = 2**15), and the colour matrix (2**7)
_BASIS = np.rint(
    64
    * np.cos(np.outer(np.arange(8) + 0.5, np.arange(8)) * np.pi / 8)
    * np.where(np.arange(8), math.sqrt(2), 1)
).astype(np.int32)
_COLOUR = np.array([[1, 1, 1], [1, 0, -2], [1, -1, 1]]) / np.sqrt([3, 2, 6])
_ROUNDING = 0.36  # below a half, so that more coefficients are zero: smaller at equal quality
_FINEST, _COARSEST = 0.4, 400.0


def psnr(original: Array, decoded: Array) -> float:
    """Return the PSNR of the worst image.

    Both arrays have the axes (channel, image, row, column), and levels from 0 to 255.
    """
    error = np.square(original - decoded).mean(axis=(0, 2, 3)).max()
    return 10 * math.log10(255**2 / error) if error else math.inf


def encode(levels: Array, target: float, top: Array, costs: Costs) -> Recipe:
    """Return a recipe for uint8 levels up to each channel's `top`, at `target` dB if possible."""
    spectrum = _transform(levels)

    def attempt(step: float) -> tuple[Array, Array, float]:
        colour, coefficients = _quantize(spectrum, step)
        decoder = _decoder(recipes.read(coefficients), colour, levels.shape, top)
        return colour, coefficients, psnr(levels, evaluate(decoder))

    fine, coarse, best = _FINEST, _COARSEST, None
    for _ in range(11):
        step = math.sqrt(fine * coarse)
        tried = attempt(step)
        if tried[2] >= target:
            fine, best = step, tried
        else:
            coarse = step
    colour, coefficients, _ = best or attempt(_FINEST)
    stored = _stored(coefficients, Cascade.start(costs.without_loops()))
    plain = _decoder(stored, colour, levels.shape, top)
    coded = _entropy_coded(coefficients, colour, levels.shape, top, Cascade.start(costs))
    return loops_if_better(Found(coded), Found(plain), costs).recipe if coded else plain


def _transform(levels: Array) -> Array:
    """Return the cosine transform of each 8x8 block.

    Its axes are channel, vertical frequency, horizontal frequency, image, block row and block
    column.
    """
    channels, count, height, width = levels.shape
    padded = np.pad(levels - 128, [(0, 0), (0, 0), (0, -height % 8), (0, -width % 8)], "edge")
    blocks = padded.reshape(channels, count, -1, 8, padded.shape[3] // 8, 8)
    inverse = np.linalg.inv(_BASIS) * 2 ** (_SHIFT / 2)
    spectrum = np.einsum("vy,ux,cnrysx->cvunrs", inverse, inverse, blocks, optimize=True)
    return np.ascontiguousarray(spectrum, np.float32)


def _quantize(spectrum: Array, step: float) -> tuple[Array, Array]:
    mix = np.eye(len(spectrum))
    if len(spectrum) >= 3:
        mix[:3, :3] = _COLOUR
    colour = np.rint(128 * step * mix).astype(np.int32)
    exact = np.tensordot(np.linalg.inv(colour).astype(np.float32), spectrum, 1)
    whole = np.copysign(np.floor(np.abs(exact) + _ROUNDING), exact)
    whole[:, 0, 0] = np.rint(exact[:, 0, 0])
    return colour, whole.astype(np.int16)


def _stored(coefficients: Array, inner: Inner) -> Recipe:
    """Store the blocks' means, which are smooth, apart from the rest, which is mostly zero."""
    by_frequency = coefficients.reshape(len(coefficients), 64, *coefficients.shape[3:])
    means, rest = by_frequency[:, :1], by_frequency[:, 1:]
    return recipes.concat(inner(means).recipe, inner(rest).recipe, 1)


def _decoder(coefficients: Recipe, colour: Array, shape: tuple[int, ...], top: Array) -> Recipe:
    channels, count, height, width = shape
    rows, columns = -(-height // 8), -(-width // 8)
    x = _mixed(colour, recipes.cast(coefficients, "int32"))
    x = _mixed(_BASIS, _swapped(x, channels))
    x = _mixed(_BASIS, _swapped(x, 8 * channels))
    x = _levels(x, (64, channels, count * rows * columns), top)
    grid = recipes.reshape(x, (8, 8, channels, count, rows, columns))
    return _cropped(recipes.permute(grid, (2, 3, 4, 1, 5, 0)), shape)


def _entropy_coded(
    coefficients: Array, colour: Array, shape: tuple[int, ...], top: Array, inner: Inner
) -> Recipe | None:
    """Return the same levels as `_decoder`, from coefficients in the entropy coder's order.

    All means come first, and two rows of blocks take turns, which keeps neighbours close. All
    images of one size get the same steps, so their methods in a .pte share the instructions.
    """
    channels, *_, rows, columns = coefficients.shape
    pair = 2 - rows % 2
    ordered = coefficients.reshape(channels, 64, -1, pair, columns).transpose(1, 0, 2, 4, 3)
    found = entropy.encode_runs(ordered, ordered[0].size, inner) or entropy.encode(ordered, inner)
    if found is None:
        return None
    x = _mixed(_BASIS, _swapped(_mixed(_BASIS, recipes.cast(found.recipe, "int32")), 8))
    grid = recipes.reshape(x, (8, 8, *ordered.shape[1:]))
    x = _mixed(colour, recipes.permute(grid, (2, 3, 5, 1, 4, 0)))
    return _cropped(_levels(x, x.shape, top), shape)


def _mixed(matrix: Array, x: Recipe) -> Recipe:
    """Apply `matrix` along the first axis, where torch multiplies integers fastest."""
    flat = recipes.reshape(x, (len(matrix), x.size // len(matrix)))
    return recipes.matmul(recipes.read(matrix), flat)


def _swapped(x: Recipe, outer: int) -> Recipe:
    """Move the frequency axis that follows `outer` elements to the front."""
    return recipes.permute(recipes.reshape(x, (outer, 8, x.size // outer // 8)), (1, 0, 2))


def _levels(x: Recipe, shape: tuple[int, ...], top: Array) -> Recipe:
    """Round and clamp the products. The channel is the last axis but one of `shape`."""
    x = recipes.shift_right(recipes.add(x, 257 << (_SHIFT - 1)), _SHIFT)  # + 128, and rounded
    x = recipes.reshape(recipes.maximum(x, 0), shape)
    return recipes.cast(
        recipes.minimum(x, top[0] if np.all(top == top[0]) else top[:, None]), "uint8"
    )


def _cropped(padded: Recipe, shape: tuple[int, ...]) -> Recipe:
    size = (*shape[:2], *(side + -side % 8 for side in shape[2:]))
    return recipes.view(padded, shape, [math.prod(size[axis + 1 :]) for axis in range(4)])
