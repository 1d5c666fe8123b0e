"""The command `java`."""

import collections
from pathlib import Path

import click

from bundler.cli.common import Command
from bundler.cli.option_groups import COMMON


@click.command(cls=Command, groups={COMMON: "--force"})
@click.option(
    "--force",
    is_flag=True,
    help="Overwrite library files that were edited, or are from another version.",
)
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, readable=False))
def java(folder: Path, force: bool) -> None:
    """Add a test of your models to an Android app.

    Writes a Java library and an instrumented test into DIR, the app's Gradle module. The test
    checks and times each .pte in the app's assets. Each needs a self-test, from `export
    --self-test` or `add --self-test`.

    \b
    Examples:
      model-bundler add app/src/main/assets/model.pte --self-test -o app/src/main/assets/model.pte
      model-bundler java app
      ./gradlew connectedAndroidTest
    """
    from bundler.java.writing import write_library
    from bundler.support.text import printable
    from mobile_runtime.support import counted

    folders = collections.Counter(path.parent for path in write_library(folder, force=force))
    for place, count in folders.items():
        click.echo(f"{printable(str(place))} has {counted(count, 'file')}.")
    click.echo(
        "`./gradlew connectedAndroidTest` now runs each .pte among the assets. "
        "The test needs junit:junit and androidx.test:runner."
    )
