"""What an app's runtime can run, from its libraries, from a list of operators, or from both."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from bundler.size.apps import check_app, kernels_in
from bundler.size.operators import read_allowed
from bundler.size.records import Size, other_abis_notes
from inflaters.errors import CheckError, InvalidValueError
from mobile_runtime.formats import MODEL_FORMATS


class Allowed:
    def __init__(self, app: Path | None, listed: Path | None) -> None:
        self._app, self._listed = app, listed
        self._list_allows = read_allowed(listed) if listed else lambda name, kind: True

    def __str__(self) -> str:
        return " and ".join(str(path) for path in (self._app, self._listed) if path)

    @functools.cached_property
    def _kernels(self) -> set[str] | None:
        return kernels_in(self._app) if self._app else None

    def allows(self, name: str, kind: str) -> bool:
        """Return whether a model of the format `kind` may use this operator."""
        in_app = self._kernels is None or name in self._kernels
        always = MODEL_FORMATS[kind].in_every_release(name)
        return always or (in_app and self._list_allows(name, kind))

    def check(self, size: Size, *, self_test: bool = False) -> None:
        """Raise where `size --app` or `size --ops-allowed` would fail."""
        lines = []
        for runtime, missing in self._missing(size):
            if own := [name for name in missing if name not in size.sample_operators]:
                lines.append(f"{runtime} lacks what the model itself needs: {', '.join(own)}.")
            if added := [name for name in missing if name in size.sample_operators]:
                lines.append(
                    f"{runtime} lacks what the bundle's own methods need, whatever the recipes: "
                    f"{', '.join(added)}."
                )
        if lines:
            remedy = "Add those to the build, or test on a full runtime, without naming this one."
            if self_test:
                remedy += " The self-test needs operators of its own; --no-self-test leaves it out."
            raise CheckError("\n".join([*lines, f"Nothing was written. {remedy}"]))

    def notes(self, size: Size) -> list[str]:
        return list(other_abis_notes(check_app(self._app, size))) if self._app else []

    def _missing(self, size: Size) -> Iterator[tuple[str, Sequence[str]]]:
        needed = [*size.operators, *size.sample_operators]
        yield str(self._listed), [x for x in needed if not self._list_allows(x, size.format)]
        for check in check_app(self._app, size) if self._app else ():
            if check.unknown:
                raise InvalidValueError(f"Cannot tell what {check.title} can run: {check.unknown}.")
            yield check.title, [*check.missing_operators, *check.missing_backends]
