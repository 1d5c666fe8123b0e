"""What samples add to a .pte, beside what they add to ExecuTorch's own bundled program."""

import statistics
import zlib
from typing import Any

import torch

import bundler
import inflaters
from benchmarks import measure
from bundler.lowering.xnnpack import quiet
from samples.common import normalised
from tests.support import inputs

SHAPE = (1, 3, 224, 224)


class Mean(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean([2, 3])


def main() -> None:
    measure.start()
    with quiet():
        from executorch.devtools import BundledProgram
        from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
        from executorch.devtools.bundled_program.serialize import (
            serialize_from_bundled_program_to_flatbuffer,
        )
        from executorch.exir import to_edge

        bare = to_edge(torch.export.export(Mean(), (torch.zeros(SHAPE),))).to_executorch()

    def growth(data: bytes) -> list[int]:
        return [size(data) - size(bare.buffer) for size in (len, lambda x: len(zlib.compress(x)))]

    def both(values: list[Any], tensors: list[torch.Tensor]) -> list[int]:
        ours = bundler.bundle(bare, [(value,) for value in values], limit=None)
        cases = [MethodTestCase([x], Mean()(x)) for x in tensors]
        theirs = BundledProgram(bare, [MethodTestSuite("forward", cases)])
        return growth(ours.buffer) + growth(serialize_from_bundled_program_to_flatbuffer(theirs))

    def mean(rows: list[list[int]]) -> list[int]:
        return [round(statistics.mean(column)) for column in zip(*rows, strict=True)]

    noise, photos = (
        [torch.randn(SHAPE) for _ in range(10)],
        list(map(normalised, inputs.pictures().values())),
    )
    lossless = [both([x], [x]) for x in photos]
    rows = {
        "zeros": both([torch.zeros(SHAPE)], [torch.zeros(SHAPE)]),
        "noise": both([inflaters.randn(SHAPE)], noise[:1]),
        "ten of noise": both([inflaters.randn(SHAPE) for _ in noise], noise),
        "photo, lossless": mean(lossless),
        "the largest of them": max(lossless),
        "photo at 38 dB": mean([both([inflaters.image(x)], [x]) for x in photos]),
    }
    measure.report(
        ("bytes added", ".pte", "deflated", ".bpte", ".bpte deflated", "on disk", "deflated both"),
        [(name, *r, f"{r[2] / r[0]:.1f}", f"{r[3] / r[1]:.1f}") for name, r in rows.items()],
    )


if __name__ == "__main__":
    main()
