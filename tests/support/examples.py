"""Runs the examples in samples/."""

import os
from pathlib import Path

from tests.support.commands import python, run
from tests.support.paths import ROOT


def example(name, *arguments):
    """What it prints. Its files are left in build/, under the current folder."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = python("-m", f"samples.{name}", *arguments, env=os.environ | {"PYTHONPATH": path})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sample_bytes(path):
    """How much smaller a file is without its samples."""
    bare = Path(path).with_stem("bare")
    run("strip", path, "-o", bare)
    return Path(path).stat().st_size - bare.stat().st_size
