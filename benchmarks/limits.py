"""How soon input past each limit is refused, with memory capped at 1 GB."""

import tempfile
import time
from pathlib import Path

from benchmarks import measure
from tests.support.limits import (
    CASES,
    TYPED,
    Command,
    adding,
    capped,
    commands,
)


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
