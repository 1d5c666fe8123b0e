"""Templates and recipes: small descriptions from which a device regenerates tensors."""

from inflaters.errors import Error
from inflaters.lookalike import like
from inflaters.templates import full, ones, quantized, rand, randint, randn, zeros
from inflaters.wrappers import custom, exact

__all__ = [
    "Error",
    "custom",
    "exact",
    "full",
    "like",
    "ones",
    "quantized",
    "rand",
    "randint",
    "randn",
    "zeros",
]
