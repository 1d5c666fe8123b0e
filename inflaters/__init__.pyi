from . import recipes
from .errors import Error
from .lookalike import like
from .pictures import image
from .plugins import Inflater, register
from .quantizing import quantized
from .ranges import arange
from .templates import full, ones, rand, randint, randn, zeros
from .wrappers import custom, exact

__all__ = [
    "Error",
    "Inflater",
    "arange",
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
