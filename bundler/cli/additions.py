"""What `add`, `convert` and `export` share: flags on checks, and the report on the new file."""

from typing import Any

import click

from bundler.api.inspect import inspect
from bundler.cli.common import show, show_notes
from bundler.reports import contents
from bundler.sources.options import validated
from bundler.sources.spec import CheckSettings
from bundler.support.text import printable
from mobile_runtime.formats.table import open_model
from mobile_runtime.manifest.model import Key
from mobile_runtime.support.wording import counted


def check_settings(flags: dict[str, Any]) -> CheckSettings:
    given = {key: flags.get(key) for key in CheckSettings.__struct_fields__}
    return validated(given, CheckSettings, "add")


def report_addition(
    output: str,
    added: list[Key],
    notes: list[str],
    before: int,
    as_json: bool,
    against: str = "",
) -> None:
    show_notes(notes)
    with open_model(output) as written:
        result = inspect(written)
    show(result, lambda result: contents.addition_lines(result, added, before), as_json)
    if against and not as_json:
        click.echo(f"Verified {counted(len(added), 'sample')} against {printable(against)}.")
