"""Spec files: many samples in TOML. See docs/command-line.md."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from bundler.sources.options import validated
from bundler.sources.text import parse_toml, read_text
from bundler.support.patterns import expand, is_pattern
from inflaters.errors import Error, FormatError, InvalidValueError
from mobile_runtime.support.limits import Limits

VERSION = 1
_HEADING = re.compile(r"^[ \t]*\[\[ *sample *\]\]", re.MULTILINE)
Tolerance = Annotated[float, msgspec.Meta(ge=0, le=1e300)]


class CheckSettings(msgspec.Struct, kw_only=True):
    """What a spec sets for all of its samples, and a sample for itself."""

    expect: Literal["fingerprint", "full", "none"] | None = None
    rtol: Tolerance | None = None
    atol: Tolerance | None = None

    def over(self, other: "CheckSettings") -> dict[str, Any]:
        """Return these settings, with those of `other` where they are unset."""
        keys = CheckSettings.__struct_fields__
        return {
            k: getattr(other, k) if getattr(self, k) is None else getattr(self, k) for k in keys
        }


class SampleEntry(CheckSettings, kw_only=True):
    """One sample, or with a glob one for each file."""

    method: str = "forward"
    name: str | None = None
    note: str | None = None
    inputs: list[Any] | dict[str, Any] = []
    kwargs: dict[str, Any] = {}

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """Return the inputs that are given by position, and those given by name."""
        if isinstance(self.inputs, list):
            return self.inputs, self.kwargs
        return [], self.inputs | self.kwargs


class _Spec(CheckSettings, kw_only=True):
    version: int = VERSION
    sample: list[dict[str, Any]] | dict[str, Any] = []


def read_spec(path: Path) -> list[SampleEntry]:
    text, where = read_text(path), str(path)
    # Counted as text, since parsing so many would take seconds.
    Limits.current().check("samples", len(_HEADING.findall(text)), where)
    document = parse_toml(text, path)
    try:
        spec = validated(document, _Spec, "the top of a spec")
        if spec.version > VERSION:
            raise FormatError(f"It has version {spec.version}. Upgrade model-bundler.")
        if not spec.sample:
            raise InvalidValueError("It has no samples. Start each one with [[sample]].")
        entries = []
        for number, table in enumerate(
            spec.sample if isinstance(spec.sample, list) else [spec.sample], 1
        ):
            where = f"{path}, sample {number}"
            entry = validated(table, SampleEntry, "a sample")
            entries.append(msgspec.structs.replace(entry, **entry.over(spec)))
    except Error as error:
        raise type(error)(f"{where}: {error}") from error
    return entries


class Globs:
    """Expands the patterns of one entry in step: first matches together, then second ones."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._matches: dict[Path, list[Path]] = {}
        self._turn = 0
        self._stems: collections.Counter[str] = collections.Counter()

    def turns(self) -> Iterator[None]:
        """Read the entry once in each turn. The first reading finds the patterns."""
        yield
        for self._turn in range(1, max(map(len, self._matches.values()), default=0)):  # noqa: B020
            yield

    def locate(self, path: Path) -> Path:
        inside = path.is_relative_to(self._folder)  # the folder's own name is no pattern
        pattern = str(path.relative_to(self._folder) if inside else path)
        if not is_pattern(pattern):
            return path
        if path not in self._matches:
            found = expand(pattern, self._folder)
            for other, files in self._matches.items():
                if len(files) != len(found):
                    raise InvalidValueError(
                        f"It matches {len(found)} files, but {other} matches {len(files)}. "
                        "The patterns of one sample must match equally many."
                    )
            self._matches[path] = found
        return self._matches[path][self._turn]

    def name(self, prefix: str | None) -> str | None:
        """Name a sample after its file's stem, or after its path where stems would repeat."""
        if not self._matches:
            return prefix
        files = next(iter(self._matches.values()))
        file = files[self._turn]
        self._stems = self._stems or collections.Counter(other.stem for other in files)
        if self._stems[file.stem] > 1:
            own = (
                file.relative_to(self._folder) if file.is_relative_to(self._folder) else file
            ).as_posix()
        else:
            own = file.stem
        return f"{prefix}-{own}" if prefix else own
