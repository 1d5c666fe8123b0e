"""What `add`, `convert` and `export` share: flags on checks, and the report on the new file."""

import contextlib
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from bundler.api.add import Added
from bundler.api.draft_run import AnswersMovedError
from bundler.api.inspect import inspect
from bundler.cli.common import show, show_notes
from bundler.reports import contents
from bundler.sources.options import validated
from bundler.sources.spec import CheckSettings
from bundler.support.text import printable
from mobile_runtime.formats import open_model
from mobile_runtime.support import counted
from mobile_runtime.wire import Verification


def check_settings(flags: dict[str, Any]) -> CheckSettings:
    return validated(typed_flags(flags, CheckSettings), CheckSettings, "add")


def typed_flags(flags: dict[str, Any], schema: type[msgspec.Struct]) -> dict[str, Any]:
    """Return those of the schema's keys that were given as flags."""
    values = {key: flags.get(key) for key in schema.__struct_fields__}
    return {key: x for key, x in values.items() if x is not None and x is not False and x != ()}


@contextlib.contextmanager
def reporting_failure(model: str, as_json: bool) -> Iterator[None]:
    """With --json, print how far the answers moved before the command fails of it."""
    try:
        yield
    except AnswersMovedError as error:
        if as_json:
            lists: Any = {"machines": [], "failures": [], "notes": [], "results": error.results}
            click.echo(Verification(model=model, ok=False, complete=False, **lists).to_json())
        raise


def report_addition(
    output: str, added: Added, before: int, as_json: bool, against: str = ""
) -> None:
    show_notes(added.notes)
    with open_model(output) as written:
        result = msgspec.structs.replace(inspect(written), results=added.results)
    show(result, lambda result: contents.addition_lines(result, added.keys, before), as_json)
    if against and not as_json:
        click.echo(f"Verified {counted(len(added.keys), 'sample')} against {printable(against)}.")
