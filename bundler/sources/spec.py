"""Reads specs: TOML files that list samples, scenarios or a data set."""

import collections
import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from bundler.sources.options import validated
from bundler.sources.text import parse_toml, read_text
from bundler.support.patterns import expand, is_pattern
from inflaters.errors import Error, FormatError, InvalidValueError
from mobile_runtime.checks import parse_checks
from mobile_runtime.manifest import CheckOptions
from mobile_runtime.support import Limits

VERSION = 1
_HEADING = re.compile(r"^[ \t]*\[\[ *(?:sample|scenario|scenario\.call) *\]\]", re.MULTILINE)
Tolerance = Annotated[float, msgspec.Meta(ge=0, le=1e300)]
Count = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]


class CheckSettings(msgspec.Struct, kw_only=True):
    """What a spec sets for all of its samples, and a sample for itself."""

    expect: Literal["fingerprint", "full", "none"] | None = None
    check: str | list[str] | None = None
    rtol: Tolerance | None = None
    atol: Tolerance | None = None
    outliers: Annotated[float, msgspec.Meta(ge=0, lt=1)] | None = None

    def over(self, other: "CheckSettings") -> dict[str, Any]:
        """Return these settings, with those of `other` where they are unset."""
        keys = CheckSettings.__struct_fields__
        return {
            k: getattr(other, k) if getattr(self, k) is None else getattr(self, k) for k in keys
        }

    def options(self, earlier: CheckOptions = CheckOptions()) -> CheckOptions:  # noqa: B008
        """Return these settings as a manifest holds them, with `earlier` where they are unset."""
        return CheckOptions(
            earlier.full if self.expect in (None, "none") else self.expect == "full",
            earlier.rtol if self.rtol is None else self.rtol,
            earlier.atol if self.atol is None else self.atol,
            earlier.outliers if self.outliers is None else self.outliers,
            parse_checks(self.check) or earlier.checks,
        )


class _Inputs(CheckSettings, kw_only=True):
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


class SampleEntry(_Inputs, kw_only=True):
    """One sample, or with a glob one for each file."""

    expected: Any = None
    # For a data set: its class, one for each row, or "{folder}"; or else a table of them.
    label: int | str | list[int | str] | None = None
    labels: str | None = None


class TextEntry(msgspec.Struct, kw_only=True):
    """A text over which language models are compared."""

    file: str
    tokenizer: str
    context: Annotated[int, msgspec.Meta(ge=4, lt=2**31)] | None = None
    method: str | None = None


class CallEntry(_Inputs, kw_only=True):
    """One call of a scenario. `chunk` makes it a stream, and `prompt` a generation."""

    state: dict[str, int | str | list[int | str]] = {}
    chunk: Count | None = None
    axis: int = -1
    argument: int | str = 0
    rate: Count | None = None
    prompt: str | list[int] | None = None
    tokenizer: str | None = None
    chat: bool = False
    generate: Count | None = None
    end: list[int] = []
    cache: bool | None = None

    def refuse_unused_keys(self) -> None:
        """Raise on a key that would have no effect."""
        is_stream, is_generation = self.chunk is not None, self.prompt is not None
        if is_stream and is_generation:
            raise InvalidValueError("A call has a chunk or a prompt, not both. Drop one.")
        for fits, needs, keys in (
            (is_stream, "chunk", ("axis", "argument", "rate")),
            (is_generation, "prompt", ("tokenizer", "chat", "generate", "end", "cache")),
            (is_stream or is_generation, "chunk or prompt", ("state",)),
        ):
            if not fits and (stray := _given(self, keys)):
                raise InvalidValueError(f"{stray[0]} goes with {needs}. Add that, or drop it.")


class ScenarioEntry(CallEntry, kw_only=True):
    """A scenario: its calls, or the keys of its only one."""

    call: list[dict[str, Any]] = []

    def calls(self) -> list[CallEntry]:
        whole = ("name", "note", *CheckSettings.__struct_fields__)
        own = [key for key in CallEntry.__struct_fields__ if key not in whole]
        if self.call and (stray := _given(self, own)):
            raise InvalidValueError(
                f"{stray[0]} belongs to a call. Put it under [[scenario.call]]."
            )
        calls = [validated(table, CallEntry, "a call") for table in self.call]
        for call in calls:
            if stray := _given(call, whole):
                raise InvalidValueError(f"{stray[0]} is for all calls. Put it under [[scenario]].")
        for call in calls or [self]:
            call.refuse_unused_keys()
        return calls or [self]


Entry = SampleEntry | ScenarioEntry
_KINDS: dict[str, Any] = {"sample": SampleEntry, "scenario": ScenarioEntry}


class _Spec(CheckSettings, kw_only=True):
    version: int = VERSION
    sample: list[dict[str, Any]] | dict[str, Any] = []
    scenario: list[dict[str, Any]] | dict[str, Any] = []
    text: list[dict[str, Any]] | dict[str, Any] = []
    classes: str | None = None


class WholeSpec(msgspec.Struct):
    """A spec's entries, and the keys that only a data set uses."""

    entries: list[Entry]
    texts: list[TextEntry]
    classes: str | None


def _given(call: CallEntry, keys: Iterable[str]) -> list[str]:
    return [key for key in keys if getattr(call, key) != getattr(CallEntry(), key)]


def read_spec(path: Path) -> list[Entry]:
    spec = read_whole_spec(path)
    if spec.texts:
        raise InvalidValueError(
            f"{path}: [[text]] is for `compare --data`, and is never stored. To store a "
            "generation, write [[scenario]] with a prompt."
        )
    return spec.entries


def read_whole_spec(path: Path) -> WholeSpec:
    text, where = read_text(path), str(path)
    # Counted as text, since parsing so many would take seconds.
    Limits.current().check("samples", len(_HEADING.findall(text)), where)
    document = parse_toml(text, path)
    try:
        spec = validated(document, _Spec, "the top of a spec")
        if spec.version > VERSION:
            raise FormatError(f"It has version {spec.version}. Upgrade model-bundler.")
        if not spec.sample and not spec.scenario and not spec.text:
            raise InvalidValueError("It has no samples. Start each one with [[sample]].")
        entries: list[Entry] = []
        for kind, tables in (("sample", spec.sample), ("scenario", spec.scenario)):
            for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
                where = f"{path}, {kind} {number}"
                entry: Any = validated(table, _KINDS[kind], f"a {kind}")
                entries.append(checked_entry(msgspec.structs.replace(entry, **entry.over(spec))))
        where = f"{path}, text"
        tables = spec.text if isinstance(spec.text, list) else [spec.text]
        if not all({"file", "tokenizer"} <= table.keys() for table in tables):
            raise InvalidValueError('It needs both file = "…" and tokenizer = "…". Add them.')
        texts = [validated(table, TextEntry, "a text") for table in tables]
    except Error as error:
        raise type(error)(f"{where}: {error}") from error
    return WholeSpec(entries, texts, spec.classes)


def checked_entry(entry: Entry) -> Entry:
    """Check the rules that the keys' types cannot express, before any input is read."""
    entry.options()
    if isinstance(entry, ScenarioEntry):
        entry.calls()
    elif entry.label is not None and entry.labels is not None:
        raise InvalidValueError("A sample has label or labels, not both. Drop one.")
    return entry


class Globs:
    """Expands the patterns of one entry in step: first matches together, then second ones."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._matches: dict[Path, list[Path]] = {}
        self.turn = 0  # which match each pattern stands for
        self.located: Path | None = None  # the last one that was asked for
        self._stems: collections.Counter[str] = collections.Counter()

    def turns(self) -> Iterator[None]:
        """Yield once for each match. Reading the entry the first time finds its patterns."""
        yield
        for self.turn in range(1, max(map(len, self._matches.values()), default=0)):  # noqa: B020
            yield

    @property
    def files(self) -> list[Path]:
        """The matches of the first pattern, once the entry has been read."""
        return next(iter(self._matches.values()), [])

    def locate(self, path: Path) -> Path:
        if path not in self._matches and not self._expand(path):
            return path
        self.located = self._matches[path][self.turn]
        return self.located

    def _expand(self, path: Path) -> bool:
        inside = path.is_relative_to(self._folder)  # the folder's own name is no pattern
        pattern = str(path.relative_to(self._folder) if inside else path)
        if not is_pattern(pattern):
            return False
        # glob silently skips a folder that it cannot list.
        for parent in (x for x in Path(pattern).parents if is_pattern(str(x))):
            for name in glob.glob(str(parent), root_dir=self._folder, recursive=True):
                if (own := self._folder / name).is_dir() and not os.access(own, os.X_OK | os.R_OK):
                    raise InvalidValueError(
                        f"The folder {own} cannot be read. Check its permissions."
                    )
        found = expand(pattern, self._folder)
        for other, files in self._matches.items():
            if len(files) != len(found):
                raise InvalidValueError(
                    f"It matches {len(found)} files, but {other} matches {len(files)}. "
                    "The patterns of one sample must match equally many."
                )
        self._matches[path] = found
        return True

    def name(self, prefix: str | None) -> str | None:
        """Name a sample after its file's stem, or after its path where stems would repeat."""
        if not self._matches:
            return prefix
        files = self.files
        file = files[self.turn]
        self._stems = self._stems or collections.Counter(other.stem for other in files)
        if self._stems[file.stem] > 1:
            own = (
                file.relative_to(self._folder) if file.is_relative_to(self._folder) else file
            ).as_posix()
        else:
            own = file.stem
        return f"{prefix}-{own}" if prefix else own
