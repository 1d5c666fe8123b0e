"""Where models' baselines are: in a commit, in a folder, or in one file.

Every method takes and gives files by the paths that they have, or would have, today.
"""

import contextlib
import glob
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Protocol

from bundler.gate.config import GIT, GateConfig
from bundler.gate.git import Commit
from bundler.support.patterns import is_pattern
from bundler.support.temporary import shown_as
from inflaters.errors import Error, NotFoundError
from mobile_runtime.support import relative_path


class Reference(Protocol):
    name: str

    def matching(self, pattern: str, folder: Path) -> list[Path]:
        """Return the files that matched `pattern` then."""

    def fetch(self, path: Path) -> Path | None:
        """Return a file as it was, with any files of its weights beside it, or else None."""

    def label(self, path: Path) -> str:
        """Return what reports call the earlier file."""


def existing(pattern: str, folder: Path) -> list[Path]:
    """Return the files that match. A link to nothing is no file, and so counts as deleted."""
    is_literal = (folder / pattern).is_file() or not is_pattern(pattern)
    names = [pattern] if is_literal else glob.glob(pattern, root_dir=folder, recursive=True)
    return sorted(Path(os.path.normpath(folder / x)) for x in names if (folder / x).is_file())


class InCommit:
    def __init__(self, commit: Commit, scratch: Path) -> None:
        self.name, self.commit, self._scratch = commit.ref, commit, scratch
        self._copied: dict[str, bool] = {}

    def matching(self, pattern: str, folder: Path) -> list[Path]:
        fixed = _fixed_folder(pattern)
        start = self.commit.name_of(folder / fixed / "_").removesuffix("_").removesuffix("/")
        names = self.commit.matching(PurePath(pattern).relative_to(fixed).as_posix(), start)
        return [Path(os.path.normpath(folder / fixed / name)) for name in names]

    def fetch(self, path: Path) -> Path | None:
        if not self._copy(path):
            return None
        if path.suffix == ".pte":  # which does not name its .ptd, and takes none of a neighbour's
            for weights in self.matching("*.ptd", path.parent):
                with contextlib.suppress(Error):  # it may be nothing to this model
                    self._copy(weights)
                    self._copy(weights.with_suffix(".pte"))
        return self._scratch / self.commit.name_of(path)

    def label(self, path: Path) -> str:
        return f"{self.name}:{self.commit.name_of(path)}"

    def _copy(self, path: Path) -> bool:
        name = self.commit.name_of(path)
        if name not in self._copied:
            self._copied[name] = self.commit.copy(name, self._scratch / name)
        return self._copied[name]


class InFolder:
    """A copy of the project, or else of the folder that holds a gate's models."""

    def __init__(self, copy: Path, config: GateConfig) -> None:
        folders = (os.path.abspath(config.folder / _fixed_folder(x)) for x in config.patterns)
        models = relative_path(os.path.commonpath(list(folders)), config.folder)
        is_project = os.pardir not in models.parts and (copy / models).is_dir()
        self.name, self._copy = copy.as_posix(), copy
        self._original = config.folder if is_project else config.folder / models

    def matching(self, pattern: str, folder: Path) -> list[Path]:
        fixed = _fixed_folder(pattern)
        start, rest = self._place(folder / fixed), PurePath(pattern).relative_to(fixed).as_posix()
        found = existing(rest, start) if start else []
        return [Path(os.path.normpath(folder / fixed / os.path.relpath(x, start))) for x in found]

    def fetch(self, path: Path) -> Path | None:
        place = self._place(path)
        return place if place and os.path.lexists(place) else None

    def label(self, path: Path) -> str:
        return (self._place(path) or path).as_posix()

    def _place(self, path: Path) -> Path | None:
        inside = relative_path(path, self._original)
        return None if os.pardir in inside.parts else self._copy / inside


class InFile:
    """One model, which each of a gate's models is compared with."""

    def __init__(self, file: Path) -> None:
        self.name, self._file = file.as_posix(), file

    def matching(self, pattern: str, folder: Path) -> list[Path]:
        return []

    def fetch(self, path: Path) -> Path | None:
        return self._file

    def label(self, path: Path) -> str:
        return self.name


def open_reference(config: GateConfig, scratch: Path) -> Reference | None:
    """Find what a gate is against. Files from a commit are written under `scratch`."""
    against = config.against
    if against is None:
        return None
    if isinstance(against, str):
        return InCommit(Commit(against, config.folder), scratch)
    if not against.exists():
        raise NotFoundError(
            f"There is no folder or file {against} to compare with. "
            f"For a commit, write {GIT} in front, as in {GIT}origin/main."
        )
    return InFolder(against, config) if against.is_dir() else InFile(against)


@contextlib.contextmanager
def source_file(given: str | None, default: str) -> Iterator[str | None]:
    """Yield `given`, or for git:REF[:FILE] a temporary copy of FILE (`default` if left out)."""
    if given is None or not given.startswith(GIT) or os.path.exists(given):
        yield given
        return
    ref, _, name = given.removeprefix(GIT).partition(":")
    path = Path(name or default)
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        folders = (x for x in path.absolute().parents if x.is_dir())
        commit = InCommit(Commit(ref, next(folders)), Path(folder))
        copy = commit.fetch(path)
        if copy is None:
            raise NotFoundError(
                f"There is no {commit.label(path)}. Name another file, as in {GIT}{ref}:FILE."
            )
        with shown_as(f"{folder}{os.sep}", f"{ref}:"):
            yield str(copy)


def _fixed_folder(pattern: str) -> PurePath:
    """Return the folder that a pattern starts with, before its first wildcard."""
    folders = PurePath(pattern).parent.parts
    return PurePath(*itertools.takewhile(lambda part: not is_pattern(part), folders))
