"""The callback through which slow work reports its steps."""

from collections.abc import Callable

Progress = Callable[[str], None]  # is told of each step as it begins


def silent(what: str) -> None:
    """The `Progress` for work that shows no progress."""
