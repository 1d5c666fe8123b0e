"""Each kind of data that the lossless search is meant to find."""

import torch

from samples.common import photo
from tests.support import inputs

pad = torch.nn.functional.pad


def walk(count):
    return (torch.randn(count) * 50).cumsum(0).clamp(-30_000, 30_000).short()


# What makes the data, the words that inspect must show, and the most payload by its entropy.
KINDS = {
    "positions": (lambda: torch.arange(7, 9000, 3), "ramp", 16),
    "linspace": (lambda: torch.linspace(0, 0.7, 5001), "ramp", 50),
    "float arange": (lambda: torch.arange(0, 50, 0.01), "ramp", 1000),
    "rows": (lambda: torch.randn(1, 100).repeat(500, 1), "500 repeats", 400),
    "tiles": (lambda: torch.randn(8, 6).repeat(30, 25), "750 repeats", 192),
    "enlarged": (lambda: torch.randn(9, 9).kron(torch.ones(16, 12)), "192 repeats", 324),
    "padded": (lambda: pad(torch.randn(3, 20, 20), (50, 60, 70, 0), value=-1), "padding", 4804),
    "runs": (
        lambda: torch.randn(40).repeat_interleave(torch.randint(1, 9999, (40,))),
        "40 runs",
        330,
    ),
    "band": (lambda: torch.ones(2, 500, 700).tril(9).triu(-9), "diagonals", 50),
    "slopes": (
        lambda: (torch.arange(300) - torch.arange(300)[:, None]) * torch.randn(9, 1, 1),
        "diagonals",
        21564,
    ),
    "one-hot": (lambda: torch.eye(1000)[torch.randint(1000, (200,))], "sparse", 420),
    "sparse": (lambda: torch.randn(300_000).where(torch.rand(300_000) < 0.01, 0), "sparse", 16_000),
    "palette": (lambda: torch.randn(16)[torch.randint(16, (50_000,))], "palette", 25_200),
    "pcm": (lambda: walk(30_000) / 32768, "scaled integers", 31_000),
    "pcm by 32767": (lambda: walk(30_000) / 32767, "scaled integers", 31_000),
    "pcm with gain": (lambda: walk(30_000) * 0.000123, "scaled integers", 31_000),
    "standardised pcm": (lambda: (walk(90_000) / 32768 - 0.0123) / 0.37, "deltas", 105_000),
    "half": (lambda: torch.randn(20_000).half().float(), "float16", 35_000),
    "bfloat": (lambda: torch.randn(20_000).bfloat16().double(), "", 29_000),
    "single": (lambda: torch.randn(20_000).double(), "as float32", 70_000),
    "narrow": (lambda: torch.randint(256, (20_000,)) + 10**12, "as uint8", 20_010),
    "mask": (lambda: torch.rand(300, 300) < 0.5, "1-bit packing", 11_270),
    "surface": (
        lambda: torch.randint(-2, 3, (99, 99)).cumsum(0).cumsum(1),
        "deltas along 2 axes",
        3300,
    ),
    "floats": (lambda: torch.randn(50_000), "byte planes", 172_000),
    "complex": (lambda: torch.randn(50_000, dtype=torch.cfloat), "byte planes", 344_000),
    "photo": (photo, "palette per channel, deltas along 3 axes", 72_000),
    "photo, channels last": (
        lambda: photo().to(memory_format=torch.channels_last),
        "deltas",
        77_000,
    ),
    "photo, odd size": (lambda: photo()[..., :201, :215].contiguous(), "deltas", 65_000),
    "photo, half": (lambda: photo().half(), "deltas", 72_000),
    "photos": (lambda: torch.cat([photo(), photo("coffee")]), "deltas", 150_000),
    **{name: (lambda x=x: x, "", 300) for name, x in inputs.structured().items()},
}
