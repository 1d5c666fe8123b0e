"""How soon input past each limit is refused, with memory capped at 1 GB."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import measure
from tests.support.hostile import manifest, nested, sealed, tensor
from tests.support.limits import (
    _ADD,
    _NOISE,
    _TERABYTE,
    TYPED,
    Command,
    _with_bundle,
    _zip_bomb,
    adding,
    capped,
    commands,
)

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
        _with_bundle(lambda: sealed(manifest(nested(0, 0), version=2))),
        "Upgrade model-bundler",
    ),
}


def _row(name: str, tried: list[Command], words: str) -> tuple[str, str, str]:
    times, refused = [], 0
    for command in tried:
        start = time.perf_counter()
        done = capped(command)
        times.append(time.perf_counter() - start)
        refused += done.returncode == 2 and words in done.stderr
    return name, f"{refused} of {len(times)}", f"{max(times):.2f} s"


def main() -> None:
    measure.start()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ptl")
        for name, (write, words) in CASES.items():
            write(path)
            rows.append(_row(name, commands(path), words))
        for name, (typed, words) in TYPED.items():
            rows.append(_row(name, [adding(typed, path)], words))
    measure.report(("input", "commands that refuse it", "the slowest"), rows)


if __name__ == "__main__":
    main()
