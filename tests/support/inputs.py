"""Inputs of each kind that the search is meant for, and the usual codecs to compare with."""

import io
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import skimage
import torch
from PIL import Image, ImageOps

from samples.common import normalised

PHOTOS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
)


def pictures(size: int = 224) -> dict[str, Image.Image]:
    """The colour photos that scikit-image ships."""
    folder = Path(skimage.__file__).parent / "data"
    return {
        name.partition(".")[0]: ImageOps.fit(
            Image.open(folder / name).convert("RGB"), (size, size), Image.Resampling.BILINEAR
        )
        for name in PHOTOS
    }


def encoded(picture: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def psnr(first: Any, second: Any) -> float:
    error = np.square(np.asarray(first, float) - np.asarray(second, float)).mean()
    return 10 * math.log10(255**2 / error) if error else math.inf


def smallest_jpeg(picture: Image.Image, quality: float) -> int:
    """Of standard JPEGs that reach `quality` in dB, with chroma subsampling or without."""
    files = (
        encoded(picture, "JPEG", quality=setting, subsampling=subsampling)
        for subsampling in (0, 2)
        for setting in range(30, 101)
    )
    by_size = sorted(files, key=len)
    return next(len(f) for f in by_size if psnr(Image.open(io.BytesIO(f)), picture) >= quality)


def structured(side: int = 1024) -> dict[str, torch.Tensor]:
    whole, unit = torch.arange(side), torch.linspace(-1, 1, side)
    return {
        "causal mask, bool": torch.ones(side, side, dtype=torch.bool).tril(),
        "causal mask, -inf": torch.full((side, side), -math.inf).triu(1),
        "identity": torch.eye(side),
        "grid of integers": torch.stack(torch.meshgrid(whole, whole, indexing="ij")),
        "grid from -1 to 1": torch.stack(torch.meshgrid(unit, unit, indexing="xy"), -1),
    }


def random_bits(count: int) -> torch.Tensor:
    return torch.randint(-(2**31), 2**31, (count,), dtype=torch.int32).view(torch.float32)


def large(megabytes: int) -> Iterator[tuple[str, torch.Tensor]]:
    count = megabytes * 2**18
    side = math.isqrt(count)

    def photos() -> torch.Tensor:
        wide = [normalised(picture) for picture in pictures(math.isqrt(count // 24)).values()]
        return torch.cat(wide)

    makers: dict[str, Callable[[], torch.Tensor]] = {
        "noise": lambda: torch.randn(count),
        "photos": photos,
        "16-bit audio": lambda: (
            (torch.randn(count) * 300).cumsum(0).remainder(9999).short() / 2**15
        ),
        "token ids": lambda: torch.randint(30_000, (count // 2,)),
        "causal mask": lambda: torch.ones(side, side).tril(),
        "sparse": lambda: torch.randn(count).where(torch.rand(count) < 0.01, 0),
        "one-hot": lambda: torch.eye(1024)[torch.randint(1024, (count // 1024,))],
        "labels": lambda: torch.randint(5, (count // 128,)).repeat_interleave(torch.tensor(61)),
        "positions": lambda: torch.arange(count // 2),
        "zeros": lambda: torch.zeros(count),
    }
    return ((name, make()) for name, make in makers.items())
