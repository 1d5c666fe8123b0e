"""Checks GitHub workflows. Mark a test that does so with `tools`."""

import subprocess

from tests.support.network import TOOLS


def actionlint(*workflows):
    """Return actionlint's complaints about these files, which are none if they are sound."""
    program = TOOLS / "actionlint/bin/actionlint"  # from .ci/actionlint
    done = subprocess.run([program, "-no-color", *workflows], capture_output=True, text=True)
    return done.stdout + done.stderr if done.returncode else ""
