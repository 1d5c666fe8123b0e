"""Ways to run Python and the command line."""

import subprocess
import sys

from click.testing import CliRunner

from bundler.cli import main


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def command(*arguments, **options):
    return python("-m", "bundler", *arguments, **options)


def run(*arguments, status=0):
    """A command in this process, which spares importing torch again. None allows any status."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result
