"""The one place that catches whatever a user's own Python raises."""

import contextlib
from collections.abc import Callable, Iterator

from inflaters.errors import Error


@contextlib.contextmanager
def user_code(
    explain: Callable[[Exception], Error | None], *, keep_ours: bool = False
) -> Iterator[None]:
    """Run a block that calls a user's model, hook or inflater, which may raise anything.

    explain: returns the error to raise in place of the user's, or None to go on after the block.
    keep_ours: let our own errors through unchanged, for a block that also runs our checks.
    """
    try:
        yield
    except Exception as error:
        if keep_ours and isinstance(error, Error):
            raise
        refusal = explain(error)
        if refusal is not None:
            raise refusal from error
