"""Where a command's report goes: --json, --format, -o and --github."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bundler.cli.common import F, json_option, show_notes, together
from inflaters.errors import Error
from mobile_runtime.support import (
    MODEL_SUFFIXES,
    PathLike,
    access_error,
    check_writable,
    is_same_file,
    replacing,
)
from mobile_runtime.wire import BASELINE, Batch, saved_kind

if TYPE_CHECKING:
    from bundler.reports.views import Result

CHECK_FORMATS = ("table", "json", "csv", "markdown", "html", "junit", "github-annotations")
FORMATS = (*CHECK_FORMATS, "github-action-benchmark")
OPTION_NAMES = ("as_json", "kind", "output", "github")
_VERDICT_FORMATS = ("table", "markdown", "html", "junit", "github-annotations")  # the rest is data
_SUMMARY = "GITHUB_STEP_SUMMARY"
_SUFFIXES = {
    ".txt": "table",
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".html": "html",
    ".xml": "junit",
    ".yaml": "operators",
    ".yml": "operators",
}


def report_options(formats: Sequence[str]) -> Callable[[F], F]:
    return together(
        json_option,
        click.option(
            "--format",
            "kind",
            type=click.Choice(formats),
            help="The format of the report.  [default: table, or by the suffix of -o]",
        ),
        click.option(
            "-o",
            "--output",
            multiple=True,
            metavar="[FORMAT=]FILE",
            help="Also write a report to this file. Its suffix sets the format: .html, .md, .json, "
            ".csv, .xml (JUnit) or .txt. Repeat it for several.",
        ),
        click.option(
            "--github",
            is_flag=True,
            help="In GitHub Actions, add the report to the job summary, and annotate failures.",
        ),
    )


@dataclass(frozen=True)
class ReportFile:
    path: str
    kind: str

    def write(self, text: str) -> None:
        if not _is_summary(self.path):
            with replacing(self.path) as file:
                file.write(f"{text}\n".encode(errors="backslashreplace"))
            return
        try:  # other commands of the step write here too, and may leave a paragraph open
            with open(self.path, "ab") as file:
                file.write(f"\n\n{text}\n\n".encode())
        except OSError as error:
            raise access_error("write", self.path, error) from error


@dataclass(frozen=True)
class ReportDestination:
    shown: str  # the format for stdout
    files: list[ReportFile]
    annotate: bool

    @classmethod
    def of(
        cls, flags: dict[str, Any], formats: Sequence[str], inputs: Iterable[PathLike | None]
    ) -> "ReportDestination":
        """Pop the report's options from `flags`, and check them before any slow work."""
        as_json, kind, outputs, github = (flags.pop(key) for key in OPTION_NAMES)
        bare = [
            text for text in outputs if text.partition("=")[0] not in formats or "=" not in text
        ]
        if kind and len(bare) > 1:
            raise click.UsageError(f"--format fits one -o only. Write -o {kind}={bare[0]} instead.")
        if as_json and kind not in (None, "json") and not bare:
            raise click.UsageError(f"--json and --format {kind} both want stdout. Add -o FILE.")
        files = []
        for text in outputs:
            own, path = (kind, text) if text in bare else text.split("=", 1)
            files.append(ReportFile(path, _format_of(path, own, formats)))
        if github and not os.environ.get(_SUMMARY):
            show_notes([f"{_SUMMARY} is not set, so --github writes no summary."])
        elif github and not any(_is_summary(file.path) for file in files):
            files.append(ReportFile(os.environ[_SUMMARY], "markdown"))
        shown = "json" if as_json else "table" if bare else kind or "table"
        destination = cls(shown, files, github and shown != "github-annotations")
        destination.spare(inputs)
        _check_paths([file.path for file in files])
        return destination

    def spare(self, inputs: Iterable[PathLike | None]) -> None:
        """Raise if a report would overwrite one of these files."""
        for path in filter(None, inputs):
            for file in self.files:
                if is_same_file(path, file.path):
                    raise click.UsageError(
                        f"The report would overwrite {file.path}. Name another file."
                    )

    def without(self, kind: str) -> "ReportDestination":
        files = [file for file in self.files if file.kind != kind]
        return ReportDestination(
            "table" if self.shown == kind else self.shown, files, self.annotate
        )

    def write(self, result: "Result", **options: Any) -> None:
        """Write the files before stdout, so that a closed pipe cannot cut them short."""
        from bundler.reports.formats import render

        try:
            self._write_files(result, self.files, **options)
        finally:
            click.echo(render(result, self.shown, **options))

    @contextlib.contextmanager
    def reporting_errors(self, model: str) -> Iterator[None]:
        """Write an error into each report that has a verdict, so that no stale OK stays there."""
        try:
            yield
        except Error as error:
            from mobile_runtime.api import model_failure

            failure = model_failure(model, error)
            files = [file for file in self.files if file.kind in _VERDICT_FORMATS]
            with contextlib.suppress(Error):  # the first error is the one to tell
                self._write_files(failure, files)
                if self.shown == "json":
                    click.echo(Batch.of([], [failure]).to_json())
            raise

    def _write_files(self, result: "Result", files: Sequence[ReportFile], **options: Any) -> None:
        """Write each report. If one fails, write the others before raising."""
        from bundler.reports.formats import render

        if self.annotate and (commands := render(result, "github-annotations")):
            click.echo(commands, err=True)  # the runner reads both, and stdout may be JSON
        errors = []
        for file in files:
            try:
                file.write(render(result, file.kind, **options))
            except Error as error:
                errors.append(error)
        if errors:
            raise errors[0]


def _is_summary(path: str) -> bool:
    summary = os.environ.get(_SUMMARY)
    return is_same_file(path, summary) if summary else False


def _format_of(path: str, given: str | None, formats: Sequence[str]) -> str:
    if path in ("-", "/dev/stdout"):
        raise click.UsageError("Leave out -o, and --format writes to stdout.")
    known = {suffix: name for suffix, name in _SUFFIXES.items() if name in formats}
    suffix = Path(path).suffix.lower()
    kind = given or ("markdown" if _is_summary(path) else known.get(suffix))
    if kind is None or suffix in MODEL_SUFFIXES:
        raise click.UsageError(f"End the report's name in one of {', '.join(known)}.")
    return kind


def _check_paths(paths: Sequence[str]) -> None:
    for position, path in enumerate(paths):
        if any(is_same_file(other, path) for other in paths[:position]):
            raise click.UsageError(f"Two reports would go to {path}. Name another file for one.")
        if os.path.isfile(path) and saved_kind(path) == BASELINE:
            raise click.UsageError(
                f"The report would overwrite the baseline {path}. Name another file, or "
                "refresh it with `size --save-baseline`."
            )
        check_writable(path)
