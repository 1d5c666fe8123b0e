"""Ways to run Python and the command line."""

import subprocess
import sys

from click.testing import CliRunner

from bundler.cli import main
from tests.support.forks import forking


def _finished(words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=900, **options)


def python(*arguments, **options):
    """A new Python, for tests of what happens as a process starts."""
    return _finished([sys.executable, *map(str, arguments)], **options)


def module(name, *arguments, cwd=None):
    """`python -m name`, in a process that has imported torch already."""
    return _finished(forking("-m", name, *map(str, arguments)), cwd=cwd)


def command(*arguments):
    """A command in a process of its own."""
    return module("bundler", *arguments)


def run(*arguments, status=0):
    """A command in this process, which spares importing torch again. None takes any status."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert status is None or result.exit_code == status, result.output
    return result
