"""`image`: stores an image with lossy compression, at a quality that the user names."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from inflaters import dct, recipes
from inflaters.costs import Costs
from inflaters.dtypes import Array, numbers
from inflaters.encodings.base import Found
from inflaters.encodings.lattice import spacing
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.evaluator import evaluate
from inflaters.recipes import Recipe
from inflaters.tensors import HostTensor, capture

DEFAULT_PSNR = 38.0
_DTYPES = ("uint8", "float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True, eq=False)
class Image:
    host: HostTensor
    psnr: float


def image(tensor: object, psnr: float = DEFAULT_PSNR) -> Image:
    """Mark an image, or a batch of them, for lossy compression at `psnr` decibels or better.

    It may be grey or colour, channels first or last, uint8 or floats with any normalization.
    Expected outputs are computed from the decoded image, which is the same on every device.
    """
    if isinstance(psnr, bool) or not isinstance(psnr, Real) or not 0 < psnr < math.inf:
        raise InvalidValueError(f"image needs a psnr above 0 dB, such as 38, but got {psnr!r}.")
    host = capture(tensor)
    obstacle = _obstacle(host)
    if obstacle:
        kind = InvalidValueError if host.dtype.plain.name in _DTYPES else InvalidTypeError
        raise kind(f"image cannot store this tensor: {obstacle}. Use exact(x) or like(x).")
    return Image(host, float(psnr))


def _obstacle(host: HostTensor) -> str | None:
    if host.dtype.plain.name not in _DTYPES:
        return f"it is {host.dtype.name}, and images are uint8 or floats"
    if len(host.layout.shape) < 2 or not host.layout.size:
        return f"its shape {list(host.layout.shape)} has no rows and columns"
    if host.layout.overlaps:
        return "its elements overlap in memory"
    values = numbers(host.layout.collapse(host.array), host.dtype)
    if not -1e30 < float(values.min()) <= float(values.max()) < 1e30:
        return "it has NaN, infinite or huge values"
    return None


def looks_like_a_picture(host: HostTensor) -> bool:
    shape = host.layout.collapsed.shape
    if len(shape) < 2 or _obstacle(host):
        return False
    *_, height, width = (shape[axis] for axis in _axes(shape))
    return min(height, width) >= 16


def _axes(shape: tuple[int, ...]) -> list[int]:
    """Order the axes so that any channels come first, and rows and columns last."""
    axes = list(range(len(shape)))
    if len(shape) > 2 and shape[-1] <= 4 and shape[-3] not in (1, 3):
        return [axes[-1], *axes[:-1]]
    if len(shape) > 2 and shape[-3] <= 4:
        return [axes[-3], *axes[:-3], *axes[-2:]]
    return axes


def as_planes(host: HostTensor) -> Array:
    """Return the values as float64, with the axes (channel, image, row, column)."""
    values = numbers(host.layout.collapse(host.array), host.dtype)
    arranged = values.transpose(_axes(values.shape))
    channels = arranged.shape[0] if arranged.ndim > 2 and arranged.shape[0] <= 4 else 1
    return arranged.reshape(channels, -1, *arranged.shape[-2:]).astype(np.float64)


def compress(picture: Image, costs: Costs) -> tuple[Found, float]:
    """Return a lossy recipe for the tensor's distinct elements, and the PSNR that it reaches."""
    host = picture.host
    planes, shape = as_planes(host), host.layout.collapsed.shape
    axes = _axes(shape)
    low, step, top = _levels(planes, host.dtype.plain.name == "uint8")
    levels = (planes - low.reshape(-1, 1, 1, 1)) / step.reshape(-1, 1, 1, 1)
    # A little to spare, for the rounding of the decoded levels to the tensor's own dtype.
    margin = {"float16": 0.02, "bfloat16": 0.5}.get(host.dtype.name, 0.002)
    with np.errstate(all="ignore"):
        recipe = dct.encode(levels, picture.psnr + margin, top, costs)
    if host.dtype.floating:
        recipe = _as_floats(recipe, low, step, host)
    decoded = numbers(evaluate(recipe), host.dtype).astype(np.float64)
    reached = dct.psnr(levels, (decoded - low.reshape(-1, 1, 1, 1)) / step.reshape(-1, 1, 1, 1))
    order = [axes.index(axis) for axis in host.layout.order]
    recipe = recipes.permute(recipes.reshape(recipe, [shape[axis] for axis in axes]), order)
    return Found(recipe, (f"image at {min(reached, 99):.1f} dB",)), reached


def _levels(planes: Array, whole: bool) -> tuple[Array, Array, Array]:
    """Return each channel's value at level 0, the size of its levels, and its highest level.

    Floats that came from 8-bit pixels get those pixels' levels back, so PSNR has its usual
    meaning. For others the peak is the widest channel's range, which can only be stricter.
    """
    count = len(planes)
    if whole:
        return np.zeros(count), np.ones(count), np.full(count, 255)
    low, span = planes.min(axis=(1, 2, 3)), np.ptp(planes, axis=(1, 2, 3))
    step = np.array([spacing(plane) or np.nan for plane in planes])
    if not 128 <= (span / step).max() < 255.5:
        step = np.full(count, span.max() / 255 or 1.0)
    return low, step, np.minimum(np.rint(span / step), 255).astype(int)


def _as_floats(levels: Recipe, low: Array, step: Array, host: HostTensor) -> Recipe:
    x = recipes.cast(levels, "float64" if host.dtype.name == "float64" else "float32")
    x = recipes.add(recipes.multiply(x, step.reshape(-1, 1, 1, 1)), low.reshape(-1, 1, 1, 1))
    return recipes.cast(x, host.dtype)
