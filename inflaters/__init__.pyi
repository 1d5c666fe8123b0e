from . import recipes
from .errors import Error
from .lookalike import like
from .pictures import image
from .plugins import Inflater, register
from .templates import full, ones, quantized, rand, randint, randn, zeros
from .wrappers import custom, exact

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
