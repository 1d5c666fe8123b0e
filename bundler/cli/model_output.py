"""Makes commands that write the same model file wait for each other."""

import contextlib

from bundler.cli.common import show_notes
from mobile_runtime.support import locked


def taking_turns(output: str) -> contextlib.AbstractContextManager[None]:
    """Wait for any other command that writes `output`. Enter this before opening the model."""
    return locked(output, lambda: show_notes([f"Waiting for another command to write {output}."]))
