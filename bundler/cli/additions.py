"""What `add`, `convert` and `export` share: flags on checks, and the report on the new file."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import click
import msgspec

from bundler.api.addition import Added
from bundler.api.inspect import inspect
from bundler.api.trial_run import AnswersMovedError
from bundler.cli.common import show, show_notes
from bundler.reports import contents
from bundler.sources.options import validated
from bundler.sources.spec import CheckSettings
from bundler.support.text import printable
from mobile_runtime.formats import open_model
from mobile_runtime.support import counted
from mobile_runtime.verdicts import Verdict, VerdictError, parse_allowed
from mobile_runtime.wire import Verification


def check_settings(flags: dict[str, Any]) -> CheckSettings:
    return validated(typed_flags(flags, CheckSettings), CheckSettings, "add")


def output_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of an `Addition` that the flags of `convert` and `export` set."""
    return {
        "record_over_output": flags["record"],
        "replace_output": flags["replace"],
        "allow": parse_allowed(flags["allow"]),
        "libraries": flags["load_library"],
        "timeout": flags["timeout"],
    }


def typed_flags(flags: dict[str, Any], schema: type[msgspec.Struct]) -> dict[str, Any]:
    """Return the flags that the user gave, among those that are fields of `schema`."""
    values = {key: flags.get(key) for key in schema.__struct_fields__}
    return {key: x for key, x in values.items() if x is not None and x is not False and x != ()}


@contextlib.contextmanager
def reporting_failure(model: str, as_json: bool) -> Iterator[None]:
    """With --json, print a failure's reasons and results as JSON before it is raised."""
    try:
        yield
    except VerdictError as error:
        if as_json:
            lists: Any = {"machines": [], "failures": [], "notes": []}
            lists["results"] = error.results if isinstance(error, AnswersMovedError) else []
            lists["reasons"] = error.verdict.reasons
            click.echo(Verification(model=model, ok=False, complete=False, **lists).to_json())
        raise


def report_addition(
    output: str,
    added: Added,
    before: int,
    as_json: bool,
    against: str = "",
    summary: Sequence[str] = (),
) -> None:
    verdict = Verdict.of(added.reasons)
    shown = {row.place for row in added.results if not row.ok}  # in the table of moved answers
    allowed = [x.message for x in verdict.reasons if x.allowed and x.sample not in shown]
    show_notes([*added.notes, *allowed])
    with open_model(output) as written:
        result = msgspec.structs.replace(
            inspect(written), results=added.results, reasons=verdict.reasons
        )
    show(result, lambda result: contents.addition_lines(result, added.keys, before), as_json)
    for line in summary:
        click.echo(printable(line), err=as_json)
    if not verdict.ok:
        raise VerdictError(verdict.reasons)
    if against and not as_json and verdict.outcome == "passed":
        click.echo(f"Verified {counted(len(added.keys), 'sample')} against {printable(against)}.")
