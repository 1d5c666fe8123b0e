"""Templates and recipes: small descriptions from which a device regenerates tensors."""

from inflaters import recipes
from inflaters.errors import Error
from inflaters.lookalike import like
from inflaters.pictures import image
from inflaters.plugins import Inflater, register
from inflaters.templates import full, ones, quantized, rand, randint, randn, zeros
from inflaters.wrappers import custom, exact

__all__ = [
    "Error",
    "Inflater",
    "custom",
    "exact",
    "full",
    "image",
    "like",
    "ones",
    "quantized",
    "rand",
    "randint",
    "randn",
    "recipes",
    "register",
    "zeros",
]
