"""Finds the smallest lossless recipe for an array."""

import zlib
from dataclasses import dataclass

import numpy as np

from inflaters import recipes
from inflaters.dtypes import Array, DType
from inflaters.evaluator import same_bits
from inflaters.recipes import Recipe


@dataclass(frozen=True)
class Found:
    recipe: Recipe
    words: str


def stored_bytes(recipe: Recipe) -> int:
    return sum(min(len(blob), len(zlib.compress(blob))) for blob in recipes.blobs(recipe))


def search(array: Array, kind: DType) -> Found:
    if array.size > 1:
        first = array[(*(slice(1) for _ in array.shape),)]
        if same_bits(array, np.broadcast_to(first, array.shape)):
            return Found(recipes.broadcast(recipes.read(first, kind), array.shape), "constant")
    return Found(recipes.read(array, kind), "raw")
