"""An inflater of your own, for a structure that the built-in search does not look for."""

import warnings
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

import bundler
from inflaters import recipes
from samples.common import inspect_verify_bench, output


def outer_product(array: npt.NDArray[Any]) -> recipes.Recipe | None:
    """A matrix that is a column times a row, and has 1 as its peak: a tapered window, say."""
    if array.ndim != 2 or array.dtype != np.float32 or not array.size:
        return None
    row, column = np.unravel_index(array.argmax(), array.shape)
    down, across = array[:, column, None], array[row]
    if (down * across).tobytes() != array.tobytes():
        return None
    return recipes.multiply(recipes.read(down), recipes.read(across))


def main() -> None:
    taper = torch.hann_window(257, periodic=False)
    window = torch.outer(taper, taper)  # 264 kB, so over the limit without our inflater
    with warnings.catch_warnings(action="ignore"):
        model = torch.jit.script(torch.nn.Linear(257, 8).eval())
    path = output("own_inflater.ptl")
    bundler.save(bundler.bundle(model, [(window,)], inflaters=[outer_product]), path)
    inspect_verify_bench(path)  # in other processes, which know nothing of outer_product


if __name__ == "__main__":
    main()
