"""What samples add to a .pte, beside image formats and ExecuTorch's own bundled program.

Pass a folder of photos to use those in place of scikit-image's.
"""

import argparse
import contextlib
import functools
import io
import statistics
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from PIL import Image, ImageOps

import bundler
import inflaters
from benchmarks import measure
from bundler.lowering.xnnpack import quiet
from inflaters.costs import Costs
from inflaters.encodings import palette
from mobile_runtime.formats.table import model_in
from samples.common import normalised
from tests.support import inputs
from tests.support.programs import binding

SHAPE = (1, 3, 224, 224)
PSNR = 38
_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


class Mean(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean([2, 3])


@functools.cache
def bare() -> Any:
    with quiet():
        from executorch.exir import to_edge

        return to_edge(torch.export.export(Mean(), (torch.zeros(SHAPE),))).to_executorch()


def growth(data: bytes) -> list[int]:
    """On disk, and deflated as in an app's download."""
    return [size(data) - size(bare().buffer) for size in (len, lambda x: len(zlib.compress(x)))]


def ours(values: Sequence[object], **options: Any) -> bytes:
    return bytes(bundler.bundle(bare(), [(x,) for x in values], limit=None, **options).buffer)


def bpte(tensors: Sequence[torch.Tensor]) -> bytes:
    with quiet():
        from executorch.devtools import BundledProgram
        from executorch.devtools.bundled_program import config, serialize

    cases = [config.MethodTestCase([x], Mean()(x)) for x in tensors]
    program = BundledProgram(bare(), [config.MethodTestSuite("forward", cases)])
    return bytes(serialize.serialize_from_bundled_program_to_flatbuffer(program))


def synthetic_table() -> None:
    noise, zeros = [torch.randn(SHAPE) for _ in range(10)], [torch.zeros(SHAPE)]
    rows = {
        name: growth(ours(values)) + growth(bpte(tensors))
        for name, values, tensors in (
            ("zeros", zeros, zeros),
            ("noise", [inflaters.randn(SHAPE)], noise[:1]),
            ("ten of noise", [inflaters.randn(SHAPE) for _ in noise], noise),
        )
    }
    measure.report(
        ("bytes added", ".pte", "deflated", ".bpte", ".bpte deflated", "on disk", "deflated both"),
        [(name, *r, f"{r[2] / r[0]:.1f}", f"{r[3] / r[1]:.1f}") for name, r in rows.items()],
    )


@contextlib.contextmanager
def format_2() -> Iterator[None]:
    """Store photos as format 2 did: without loops, and with each palette as a table."""
    with (
        mock.patch.object(Costs, "has", return_value=False),
        mock.patch.object(palette, "formula", return_value=None),
    ):
        yield


def regenerator(program: bytes) -> Callable[[], object]:
    loaded = binding()._load_program_from_buffer(program)
    method = loaded.load_method("get_bundled_input_for_forward_0")
    return lambda: (method.execute(), loaded, program)


def arena(program: bytes) -> int:
    container: Any = model_in(program, "the program").container
    return int(container.sample_memory("forward", 0))


def smallest_avif(photo: Image.Image) -> int:
    """At the lowest quality that reaches the PSNR, with chroma subsampling or without."""
    sizes = []
    for subsampling in ("4:2:0", "4:4:4"):
        low, high = 0, 101
        while low < high:
            quality = (low + high) // 2
            file = inputs.encoded(photo, "AVIF", quality=quality, subsampling=subsampling)
            if inputs.psnr(Image.open(io.BytesIO(file)), photo) >= PSNR:
                sizes.append(len(file))
                high = quality
            else:
                low = quality + 1
    return min(sizes)


def photo_tables(photos: Sequence[Image.Image]) -> None:
    """Without expected outputs. A row is the mean over the photos, or over sets of five."""
    tensors = list(map(normalised, photos))
    singles = [[index] for index in range(len(photos))]
    fives = [list(range(len(photos)))[start:][:5] for start in sorted({0, len(photos) - 5})]
    lossless = {
        "PNG": [len(inputs.encoded(x, "PNG", optimize=True)) for x in photos],
        "WebP": [len(inputs.encoded(x, "WEBP", lossless=True)) for x in photos],
    }
    lossy = {
        "JPEG": [inputs.smallest_jpeg(x, PSNR) for x in photos],
        "AVIF": list(map(smallest_avif, photos)),
    }
    sizes, speeds = [], []
    for name, store, groups, codecs in (
        ("a photo, lossless", inflaters.exact, singles, lossless),
        (f"a photo at {PSNR} dB", inflaters.image, singles, lossy),
        (f"five at {PSNR} dB", inflaters.image, fives, lossy),
    ):
        values = [[store(tensors[index]) for index in group] for group in groups]
        new = [ours(x, expect=None) for x in values]
        with format_2():
            old = [ours(x, expect=None) for x in values]
        theirs = [bpte([tensors[index] for index in group]) for group in groups]
        references = {
            codec: mean([sum(own[index] for index in group) for group in groups])
            for codec, own in codecs.items()
        }
        sizes.append(
            (
                name,
                *(
                    mean(x)
                    for files in (new, old, theirs)
                    for x in zip(*map(growth, files), strict=True)
                ),
                ", ".join(f"{codec} {size:,}" for codec, size in references.items()),
            )
        )
        if groups is singles:
            pairs = zip(map(regenerator, new), map(regenerator, old), strict=True)
            ratios = [measure.time_ratio(*pair, pairs=40) for pair in pairs]
            arenas = (max(map(arena, files)) for files in (new, old))
            speeds.append((name, f"{statistics.mean(ratios):.2f}", f"{max(ratios):.2f}", *arenas))
    stored = (".pte", "deflated", "format 2", "format 2 deflated", ".bpte", ".bpte deflated")
    measure.report((f"bytes added, {len(photos)} photos", *stored, "image files"), sizes)
    measure.report(("regenerating", "time / format 2", "worst", "arena", "format 2 arena"), speeds)


def mean(values: Sequence[int]) -> int:
    return round(statistics.mean(values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds five or more photos")
    photos = list(inputs.pictures().values())
    if folder := parser.parse_args().folder:
        files = [x for x in sorted(folder.glob("*")) if x.suffix.lower() in _SUFFIXES]
        if len(files) < 5:
            parser.error(f"{folder} needs five or more files that end in {', '.join(_SUFFIXES)}.")
        photos = [
            ImageOps.fit(Image.open(x).convert("RGB"), SHAPE[2:], Image.Resampling.BILINEAR)
            for x in files
        ]
    measure.start()
    binding()._unsafe_reset_threadpool(1)
    synthetic_table()
    photo_tables(photos)


if __name__ == "__main__":
    main()
