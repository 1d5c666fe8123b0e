"""The command `java`."""

import collections
from pathlib import Path

import click

from bundler.cli.common import Command


@click.command(cls=Command)
@click.option("--force", is_flag=True, help="Replace files that were edited, or are older.")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, readable=False))
def java(folder: Path, force: bool) -> None:
    """Write a Java library into an Android module, with a test that checks and times each .pte.

    The models need `add --self-test`.

    \b
    Examples:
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
