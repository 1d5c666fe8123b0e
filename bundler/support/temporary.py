"""Keeps the paths of temporary copies out of error messages."""

import contextlib
from collections.abc import Iterator

from inflaters.errors import Error


@contextlib.contextmanager
def shown_as(path: object, name: str) -> Iterator[None]:
    """In any error that the block raises, put `name` in the place of `path`."""
    try:
        yield
    except Error as error:
        error.args = (str(error).replace(str(path), name),)
        raise
