"""What commands that write a model do so that the file in its place is not lost by mistake."""

import contextlib
import os
from collections.abc import Iterator

from bundler.cli.common import show_notes
from inflaters.errors import Error
from mobile_runtime.formats import bundle_of
from mobile_runtime.support import is_same_file, locked, sample_place

_NAMED = 5


def taking_turns(output: str) -> contextlib.AbstractContextManager[None]:
    """Wait for any other command that writes `output`. Enter this before opening the model."""
    return locked(output, lambda: show_notes([f"Waiting for another command to write {output}."]))


@contextlib.contextmanager
def naming_lost_samples(output: str, *sources: str | None) -> Iterator[None]:
    """Afterwards, name the samples that `output` had and has no more, unless it is a source."""
    is_source = any(path and is_same_file(path, output) for path in sources)
    before = [] if is_source else _samples(output)
    yield
    after = set(_samples(output)) if before else set()
    if lost := [sample[0] for sample in before if sample not in after]:
        names = ", ".join(lost[:_NAMED])
        more = f" and {len(lost) - _NAMED:,} more" if lost[_NAMED:] else ""
        show_notes([f"{output} was replaced, and with it its samples: {names}{more}."])


def _samples(path: str) -> list[tuple[str, str]]:
    """Return each sample's place, with a text that tells its arguments from any others."""
    if not os.path.isfile(path):
        return []
    try:
        manifest = bundle_of(path).manifest
    except Error:  # it is no model
        return []
    return [
        (
            sample_place(*label),
            repr([(x.checksum, x.scalar) for x in manifest.sample(key).values()]),
        )
        for label, key in manifest.by_label().items()
    ]
