"""Sorts an output's elements into groups by size, so that small ones get a tolerance of their own.

A group is a set of slices along one axis, such as the columns of scores beside those of pixels, or
else all elements on one side of a gap in magnitude. Its tolerance is tighter only as far as the
group also moves less, since a value that is small by cancellation has the error of a large one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from inflaters.dtypes import Array
from mobile_runtime.checks.base import Observed
from mobile_runtime.checks.packing import Packed, deflated, inflated, short
from mobile_runtime.checks.rows import class_axis
from mobile_runtime.checks.tiles import index_text
from mobile_runtime.checks.tolerances import Movement, default_atol
from mobile_runtime.checks.values import gaps, rms
from mobile_runtime.formats.precision import QUANTIZED

_GROUPS = 4
_STEP = 8  # between the sizes of two groups
_LEAST_GAIN = 4  # by which a tolerance must be tighter to be worth storing
_GAP = 64
_MANY = 8  # elements of a slice, from which it is not small by chance
_MOST_BYTES = 256  # of the slices' groups
_MOST_BYTES_FOR_FEW = 40
_RESIDUE = 1e-3  # smaller values than this and the tolerance may be nothing but rounding
_LISTED = 4


class Scales(Packed, frozen=True):
    allowed: tuple[float, ...]  # for each group, the root mean square of its error
    axis: int | None = None
    groups: bytes = b""  # a byte for each slice along the axis, deflated
    gap: float = 0.0  # without an axis: smaller magnitudes are the group 1
    rows: int | None = None  # the axis along which the mean is taken away first

    def members(self, values: Array) -> Array:
        """Return each element's group, in a shape that broadcasts against `values`."""
        if self.axis is None:
            return (np.abs(values) < self.gap).view(np.uint8) if self.gap else np.zeros(1, np.uint8)
        size = values.shape[self.axis]
        groups = np.frombuffer(inflated(self.groups, size), np.uint8)
        return groups.reshape(size, *[1] * (values.ndim - 1 - self.axis))

    def place(self, group: int, shape: tuple[int, ...]) -> str:
        if self.axis is None:
            return f"its values {'below' if group else 'above'} {self.gap:.2g}"
        groups = np.frombuffer(inflated(self.groups, shape[self.axis]), np.uint8)
        slices = np.flatnonzero(groups == group).tolist()
        parts: list[object] = [":"] * len(shape)
        if slices[-1] - slices[0] + 1 == len(slices):
            parts[self.axis] = f"{slices[0]}:{slices[-1] + 1}" if slices[1:] else slices[0]
        else:
            parts[self.axis] = index_text(
                [*slices[:_LISTED], *(["..."] if slices[_LISTED:] else [])]
            )
        return index_text(parts)


@dataclass(frozen=True)
class Tolerances:
    """An output's allowed RMS error, from its dtypes (`floor`) and from the probes (`movement`)."""

    observed: Observed
    floor: float
    movement: Movement
    within_rows: Movement  # what is left of it without the shifts of whole rows

    @classmethod
    def of(cls, observed: Observed) -> "Tolerances":
        ordinary, errors = observed.values.ordinary, observed.errors
        floor = _floor(observed, observed.values.norm / math.sqrt(ordinary.size))
        axis = class_axis(ordinary.shape)
        if axis is None:
            return cls(observed, floor, Movement.of(errors), Movement())
        # Logits are free to shift together, and such a shift is one value, however long the row.
        shifts = Movement.of([error.mean(axis) for error in errors])
        within = Movement.of([centred(error, axis) for error in errors])
        return cls(observed, floor, within.plus(shifts), within)

    @property
    def measured(self) -> bool:
        """Whether the probes set the tolerance. They do not if the user gave `rtol`."""
        return self.observed.options.rtol is None and self.movement.rms > 0

    @property
    def allowed(self) -> float:
        return max(self.floor, self.movement.allowed if self.measured else 0)

    def scales(self) -> Scales:
        """Return the grouping of elements that tightens the tolerance the most."""
        best, most = self._one_group(), 0.0
        ordinary = self.observed.values.ordinary
        for grouping, many in self._groupings() if self.observed.values.norm else ():
            if not many and not self.movement.rms:
                continue
            members = np.broadcast_to(grouping.members(ordinary), ordinary.shape)
            allowed, gain = [self.allowed], 0.0
            for group in range(1, int(members.max()) + 1):
                inside = members == group
                allowed.append(self._allowed_in(inside))
                gain += math.log(self.allowed / allowed[-1]) * math.sqrt(inside.mean())
            if gain > most:
                best, most = structs.replace(grouping, allowed=tuple(allowed)), gain
        return best

    def _one_group(self) -> Scales:
        """Return one group for all elements.

        If whole rows shifting is what widened the tolerance, each row's mean is subtracted first.
        """
        observed, axis = self.observed, class_axis(self.observed.values.ordinary.shape)
        if self.measured and self.within_rows.rms and axis is not None:
            ordinary = observed.values.ordinary
            rounding = float(np.finfo(observed.array.dtype).eps) * rms(ordinary)
            share = self.within_rows.allowed / self.movement.allowed
            own = max(
                _floor(observed, rms(centred(ordinary, axis))), rounding, self.allowed * share
            )
            if 2 * own < self.allowed:
                return Scales((short(own),), rows=axis)
        return Scales((self.allowed,))

    def _groupings(self) -> Iterator[tuple[Scales, bool]]:
        """Yield each way to group the elements, and whether its slices have many of them."""
        ordinary = self.observed.values.ordinary
        squares = np.square(ordinary / rms(ordinary))
        for axis, size in enumerate(ordinary.shape):
            if size == 1:
                continue
            sizes = np.sqrt(np.einsum(squares, range(ordinary.ndim), [axis]) * size / ordinary.size)
            if sizes.min() * _STEP > 1:
                continue
            sizes[sizes == 0] = np.median(sizes[sizes > 0])
            levels = np.floor(np.log(sizes.clip(max=1)) / -math.log(_STEP))
            groups = (
                np.unique(levels, return_inverse=True)[1].clip(max=_GROUPS - 1).astype(np.uint8)
            )
            many = ordinary.size // size >= _MANY
            for coarse in (groups, groups.clip(max=1)):
                packed = deflated(coarse.tobytes())
                if len(packed) <= (_MOST_BYTES if many else _MOST_BYTES_FOR_FEW):
                    yield Scales((), axis, packed), many
                    break
        for gap in gaps(ordinary, _GAP)[-1:]:
            if np.count_nonzero(ordinary[np.abs(ordinary) < gap]) * _MANY >= ordinary.size:
                yield Scales((), gap=gap), ordinary.size >= _MANY

    def _allowed_in(self, inside: Array) -> float:
        observed = self.observed
        values = observed.values.ordinary[inside]
        values = np.abs(values[values != 0])
        size = rms(values)
        coarsest = np.float16 if "float16" in observed.arithmetic else np.float32
        own = max(_floor(observed, size), float(np.finfo(coarsest).tiny))  # ARM may flush the rest
        if QUANTIZED in observed.arithmetic and values.size:
            own = max(own, float(values.min()))  # which is a step, if the output was quantized
        if self.movement.rms:
            moved = Movement.of([error[inside] for error in observed.errors])
            own = max(own, self.allowed * (moved.allowed / self.movement.allowed))
        elif size < min(_RESIDUE, self.allowed):
            return self.allowed
        return short(own) if 0 < own * _LEAST_GAIN < self.allowed else self.allowed


def centred(values: Array, axis: int | None) -> Array:
    return values if axis is None else values - values.mean(axis, keepdims=True)


def _floor(observed: Observed, size: float) -> float:
    atol = observed.options.atol
    return observed.rtol * size + (default_atol(size) if atol is None else atol)
