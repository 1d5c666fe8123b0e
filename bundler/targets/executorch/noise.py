"""The kernel calls that make seeded noise, bit for bit as `inflaters.noise` does."""

import numpy as np

from bundler.targets.executorch.method import Calls, Held
from inflaters import noise
from inflaters.dtypes import as_dtype

_INT32, _FLOAT = as_dtype("int32"), as_dtype("float32")


def hashes(method: Calls, first: int, count: int, seed: int) -> Held:
    # Two at least, as a kernel that has one divisor multiplies by its reciprocal.
    call, shape = method.call, (max(count, 2),)
    h, shifted = method.apply("arange.out", _INT32, shape, *shape), method.new(_INT32, shape)
    keys = np.array(noise.keys(seed), np.int32)
    keys[:1] += first  # this wraps, as the kernel's sum does
    for key in keys.tolist():
        call("add.Scalar_out", h, key, 1, out=h)
        call("mul.Scalar_out", h, noise.MULTIPLIER, out=h)
        call("full.out", shape, 1 << noise.SHIFT, out=shifted)
        call("floor_divide.out", h, shifted, out=shifted)
        call("bitwise_xor.Tensor_out", h, shifted, out=h)
    method.free(shifted)
    return h


def normal(method: Calls, h: Held) -> Held:
    """Turn hashes into normal draws."""
    call, shape = method.call, h.shape
    call("add.Scalar_out", h, -noise.CENTRE, 1, out=h)
    u = method.apply("_to_copy.out", _FLOAT, shape, h, False, None)
    w, total, term = (method.new(_FLOAT, shape) for _ in range(3))
    call("mul.out", u, u, out=w)
    call("add.Scalar_out", w, _rounded(-(noise.CENTRE**2)), 1, out=w)
    call("full.out", shape, _rounded(noise.BASE), out=total)
    for step, weight in noise.TERMS:
        call("add.Scalar_out", w, _rounded(step), 1, out=w)
        call("full.out", shape, _rounded(weight), out=term)
        call("div.out", term, w, out=term)
        call("add.out", total, term, 1, out=total)
    call("mul.out", u, total, out=u)
    method.free(w, total, term)
    return u


def _rounded(value: float) -> float:
    return float(np.float32(value))
