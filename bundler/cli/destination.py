"""Where a command's report goes: --json, --format and -o."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from bundler.cli.common import F, json_option, together
from mobile_runtime.support import (
    MODEL_SUFFIXES,
    PathLike,
    check_writable,
    is_same_file,
    replacing,
)
from mobile_runtime.wire import BASELINE, kind_of

_SUFFIXES = {
    ".txt": "table",
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".html": "html",
    ".yaml": "operators",
    ".yml": "operators",
}


def report_options(formats: Sequence[str]) -> Callable[[F], F]:
    return together(
        json_option,
        click.option("--format", "kind", type=click.Choice(formats), help="The kind of report."),
        click.option(
            "-o",
            "--output",
            metavar="FILE",
            help="Write the report here. Without --json, the table still shows.",
        ),
    )


@dataclass(frozen=True)
class ReportDestination:
    shown: str  # the format for stdout
    path: str | None
    kind: str

    @classmethod
    def of(
        cls, flags: dict[str, Any], formats: Sequence[str], inputs: Iterable[PathLike | None]
    ) -> "ReportDestination":
        """Take the report's options out of `flags`, and find their mistakes early."""
        as_json, kind, path = (flags.pop(key) for key in ("as_json", "kind", "output"))
        if path in ("-", "/dev/stdout"):
            raise click.UsageError("Leave out -o, and --format writes to stdout.")
        if as_json and kind not in (None, "json") and not path:
            raise click.UsageError(f"--json and --format {kind} both want stdout. Add -o FILE.")
        if path:
            known = {suffix: name for suffix, name in _SUFFIXES.items() if name in formats}
            kind = kind or known.get(Path(path).suffix.lower())
            if kind is None or Path(path).suffix.lower() in MODEL_SUFFIXES:
                raise click.UsageError(f"End the report's name in one of {', '.join(known)}.")
            if any(file and is_same_file(file, path) for file in inputs):
                raise click.UsageError(f"The report would overwrite {path}. Name another file.")
            if os.path.isfile(path) and kind_of(path) == BASELINE:
                raise click.UsageError(
                    f"The report would overwrite the baseline {path}. Name another file, or "
                    "refresh it with `size --save-baseline`."
                )
            check_writable(path)
        return cls("json" if as_json else "table" if path else kind or "table", path, kind)

    def write(self, render: Callable[[str], str]) -> None:
        click.echo(render(self.shown))
        if self.path:
            with replacing(self.path) as file:
                file.write(f"{render(self.kind)}\n".encode())
