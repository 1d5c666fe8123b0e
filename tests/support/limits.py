"""Inputs past each limit, and the words that they are refused with."""

import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

import torch

import bundler
from mobile_runtime.manifest.model import ATTRIBUTE, VERSION
from tests.support.hostile import manifest, nested, sealed, tensor
from tests.support.models import Identity, script

Command = list[str]


def _with_bundle(data: Callable[[], bytes]) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        model = bundler.bundle(script(Identity()), [(torch.ones(1),)], expect=None)
        setattr(
            model, f"{ATTRIBUTE}forward", torch.frombuffer(bytearray(data()), dtype=torch.uint8)
        )
        model._save_for_lite_interpreter(str(path))

    return write


def _zip_bomb(path: Path) -> None:
    bundler.save(script(Identity()), path)
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive,
        archive.open("model/extra/padding", "w") as record,
    ):
        for _ in range(300):
            record.write(bytes(2**20))


_TERABYTE, _NOISE, _ADD = 2**38, 3, 7


# What writes the file, and the words of its refusal.
CASES: dict[str, tuple[Callable[[Path], None], str]] = {
    "a recipe for a terabyte": (
        _with_bundle(
            lambda: sealed(manifest(tensor(6, [_TERABYTE], [_NOISE, 6, 1, _TERABYTE, 1, 0])))
        ),
        "bytes for one sample",
    ),
    "a recipe that is its own input": (
        _with_bundle(lambda: sealed(manifest(tensor(6, [1], [_ADD, 6, 1, 1, 0])))),
        "damaged",
    ),
    "nesting 5,000 deep": (_with_bundle(lambda: sealed(manifest(nested(5000, 1)))), "nesting"),
    "tables shared 10^30 times": (
        _with_bundle(lambda: sealed(manifest(nested(30, 10)))),
        "without end",
    ),
    "200,000 samples": (_with_bundle(lambda: sealed(manifest(nested(0, 0), 200_000))), "samples;"),
    "a manifest that inflates 1,000-fold": (_with_bundle(lambda: sealed(bytes(2**28))), "inflated"),
    "a zip that inflates 1,000-fold": (_zip_bomb, "inflated"),
    "a newer format": (
        _with_bundle(lambda: sealed(manifest(nested(0, 0), version=VERSION + 1))),
        "Upgrade model-bundler",
    ),
}


_SAMPLE = '[[sample]]\ninputs = ["zeros:1"]\n'
# What is given to `add`, as an input or else as a spec, and the words of its refusal.
TYPED = {
    "a template of a terabyte": ("randn:500x1000x500000", "bytes for one sample"),
    "a terabyte of zeros": ("zeros:500x1000x500000", "bytes for one sample"),
    "a spec with a terabyte": (
        '[[sample]]\ninputs.x = { template = "randint:1000000x125000", high = 9 }',
        "bytes for one sample",
    ),
    "an input nested 50 deep": ("[" * 50 + "]" * 50, "nesting"),
    "an input nested 5,000 deep": ("[" * 5000 + "]" * 5000, "nested too deeply"),
    "a spec of 200,000 samples": (_SAMPLE * 200_000, "samples;"),
}


def adding(typed: str, path: Path) -> Command:
    """Writes a sound model to `path`, and any spec beside it."""
    bundler.save(script(Identity()), path)
    spec = path.with_suffix(".toml")
    spec.write_text(typed)
    given = ["--spec", str(spec)] if typed.startswith("[[sample]]") else ["-i", typed]
    return ["add", str(path), *given, "-o", str(path)]


def commands(path: Path) -> list[Command]:
    model, out = str(path), str(path.with_name("out"))
    return [
        ["inspect", model],
        ["verify", model],
        ["bench", model],
        ["compare", model, model],
        ["extract", model, "-o", out],
        ["add", model, "-i", "ones:1", "-o", f"{out}.ptl"],
        ["convert", model, "-o", f"{out}.pte"],
    ]


def capped(command: Command) -> subprocess.CompletedProcess[str]:
    import resource  # which Windows lacks

    return subprocess.run(
        [sys.executable, "-m", "bundler", *command],
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)),
    )
