"""A model's parts as nested rectangles, with areas in proportion to their bytes."""

import collections
import re
from collections.abc import Iterator
from dataclasses import dataclass

import squarify

from bundler.size.budgets import GROUPS
from bundler.size.records import ModelSize
from inflaters.units import format_bytes

WIDTH, HEIGHT = 960, 540
_SMALLEST = 150  # square pixels; a smaller box is not divided
Box = dict[str, float]  # x, y, dx and dy


@dataclass(frozen=True)
class Tile:
    box: Box
    name: str
    size: str
    hue: int
    depth: int
    leaf: bool
    grew: bool


def tiles(model: ModelSize, height: int = HEIGHT) -> Iterator[Tile]:
    changes = model.difference.changes if model.difference else []
    grown = {change.part for change in changes if change.growth > 0}
    steps = {name: re.findall(r"[/.]?[^/.]*", name, re.DOTALL) for name in model.parts}

    def divide(names: list[str], box: Box, depth: int) -> Iterator[Tile]:
        children = collections.defaultdict(list)
        for name in names:
            children["".join(steps[name][: depth + 1])].append(name)
        sizes = {key: sum(model.parts[name] for name in own) for key, own in children.items()}
        order = sorted(sizes, key=lambda key: -sizes[key])
        areas = squarify.normalize_sizes([sizes[key] for key in order], box["dx"], box["dy"])
        # The library recurses for each row, and what follows the first hundreds is under a pixel.
        boxes = squarify.squarify(areas[:500], box["x"], box["y"], box["dx"], box["dy"])
        for key, inner in zip(order, boxes, strict=False):
            own = children[key]
            leaf = len(own) == 1 or inner["dx"] * inner["dy"] < _SMALLEST or depth > 30
            if not leaf:
                yield from divide(own, inner, depth + 1)
            hue = (210 + 137 * GROUPS.index(steps[own[0]][0])) % 360
            label, size = own[0] if len(own) == 1 else key, format_bytes(sizes[key])
            yield Tile(inner, label, size, hue, depth, leaf, not grown.isdisjoint(own))

    whole: Box = {"x": 0, "y": 0, "dx": WIDTH, "dy": height}
    return divide([name for name, size in model.parts.items() if size], whole, 0)
