"""How long work tells its caller what it is doing."""

from collections.abc import Callable

Step = Callable[[str], None]


def silent(what: str) -> None:
    """The `Step` for work that shows no progress."""
