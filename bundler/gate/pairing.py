"""Finds a gate's models, and the baseline of each: under its name, or under a former one."""

import contextlib
import glob
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bundler.gate.config import GateConfig
from bundler.gate.records import State
from bundler.gate.references import InCommit, InFile, Reference, existing
from bundler.gate.versions import Version
from inflaters.errors import Error
from mobile_runtime.api import identities
from mobile_runtime.formats import is_companion
from mobile_runtime.support import MODEL_SUFFIXES
from mobile_runtime.verdicts import Reason, reason


@dataclass
class Pairing:
    """A model and its baseline. Where either is None, `reasons` says why."""

    path: Path
    state: State
    new: Version | None
    old: Version | None
    reasons: list[Reason]
    against: str | None = None


def models_of(config: GateConfig, find: Callable[[str, Path], list[Path]]) -> list[Path]:
    """Return what `find` gives for the gate's patterns, without companions or excluded files."""
    found = {path for pattern in config.patterns for path in find(pattern, config.folder)}
    found -= {path for pattern in config.excluded for path in find(pattern, config.folder)}
    named = found & set(map(config.companion_of, found))
    # A model whose samples others use is still gated itself.
    return sorted(found - {path for path in named if not path.is_file() or is_companion(path)})


def pairs_of(config: GateConfig, reference: Reference | None) -> list[Pairing]:
    present = models_of(config, existing)
    former = models_of(config, reference.matching) if reference else []
    pairs = [_pair(path, config, reference) for path in present]
    gone = [path for path in former if not os.path.isfile(path)]
    if reference is None:
        return pairs
    added = [pair for pair in pairs if pair.state == "new" and pair.new]
    if added:
        moved = [x for pair in added for x in _gone_namesakes(pair.path, config, reference)]
        candidates = [*gone, *_gone_beside(added, reference), *moved]
        taken = _find_renames(added, dict(_readable(candidates, config, reference)))
        gone = [path for path in gone if path not in taken]
    for pair in added:
        if pair.state == "new":
            pair.reasons.append(_why_new(pair.path, reference, any_earlier=bool(former)))
    for path in gone:
        label = reference.label(path)
        deleted = reason("deleted", f"It is gone, though there was {label}.")
        pairs.append(Pairing(path, "deleted", None, None, [deleted], label))
    return sorted(pairs, key=lambda pair: pair.path)


def _pair(path: Path, config: GateConfig, reference: Reference | None) -> Pairing:
    try:
        new = Version.read(path, path.as_posix(), config.companion_of(path))
    except Error as error:
        return Pairing(path, "unknown", None, None, [reason("unreadable", str(error))])

    def alone(why: str) -> Pairing:
        return Pairing(path, "unknown", new, None, [reason("no-reference", why)])

    if reference is None:
        return alone("There is nothing to compare it with. Give its gate an `against`.")
    try:
        old = _earlier(path, config, reference)
    except Error as error:
        return alone(f"Its baseline cannot be read. {error}")
    if old is None:
        return Pairing(path, "new", new, None, [])
    if _location(path) in (_location(old.path), os.path.realpath(old.path)):
        return alone(f"It would be compared with itself, as {old.label}. Fix `against`.")
    same = new.is_same_model(old) and new.has_same_companion(old)
    return Pairing(path, "unchanged" if same else "changed", new, old, [], old.label)


def _location(path: Path) -> str:
    """Return the path with its folder resolved.

    The file itself may be a link into a shared cache.
    """
    return os.path.join(os.path.realpath(path.parent), path.name)


def _earlier(path: Path, config: GateConfig, reference: Reference) -> Version | None:
    file = reference.fetch(path)
    if file is None:
        return None
    companion = None if isinstance(reference, InFile) else config.companion_of(path)
    samples = companion and reference.fetch(companion)
    if companion and not samples:
        moved = _gone_namesakes(companion, config, reference)
        samples = reference.fetch(moved[0]) if len(moved) == 1 else None
    return Version.read(file, reference.label(path), samples)


def _gone_namesakes(path: Path, config: GateConfig, reference: Reference) -> list[Path]:
    """Return the project's files of that name that are gone, as the config may have moved too."""
    found = reference.matching(f"**/{glob.escape(path.name)}", config.folder)
    return [x for x in found if not os.path.lexists(x)]


def _gone_beside(added: list[Pairing], reference: Reference) -> Iterator[Path]:
    """Yield models that left these folders, as a gate's path may have been renamed with them."""
    for folder in sorted({pair.path.parent for pair in added}):
        for path in reference.matching("*", folder):
            if path.suffix in MODEL_SUFFIXES and not os.path.lexists(path):
                yield path


def _readable(
    paths: list[Path], config: GateConfig, reference: Reference
) -> Iterator[tuple[Path, Version]]:
    for path in dict.fromkeys(paths):
        with contextlib.suppress(Error):  # it then counts as deleted
            if version := _earlier(path, config, reference):
                yield path, version


def _same_stem(old: Version, new: Version) -> bool:
    return old.path.stem == new.path.stem


def _share_a_sample(old: Version, new: Version) -> bool:
    ours, theirs = (
        {one.inputs for one in identities(x.bundle.manifest).values()} for x in (old, new)
    )
    return not ours.isdisjoint(theirs)


def _find_renames(added: list[Pairing], gone: dict[Path, Version]) -> set[Path]:
    """Pair each new model with a deleted one that only it resembles. Return those old paths."""
    taken: set[Path] = set()
    for resemble in (Version.is_same_model, _same_stem, _share_a_sample):
        links = [
            (path, pair)
            for path in gone.keys() - taken
            for pair in added
            if pair.new and not pair.old and resemble(gone[path], pair.new)
        ]
        for path, pair in links:
            if sum(other == path or rival is pair for other, rival in links) == 1:
                pair.state, pair.old, pair.against = "renamed", gone[path], gone[path].label
                taken.add(path)
    return taken


def _why_new(path: Path, reference: Reference, *, any_earlier: bool) -> Reason:
    """Return the reason for a model without a baseline: it is new, or it could never have one."""
    if isinstance(reference, InCommit) and not reference.commit.can_hold(path):
        return reason(
            "no-reference",
            "No commit can hold it: git ignores it, or it lies in another repository. "
            "Commit it, or set `against` to a folder with the earlier models.",
        )
    if not any_earlier:
        return reason(
            "no-reference",
            f"{reference.name} has none of this gate's models. Check `against`, or if these are "
            "the first, pass --allow no-reference.",
        )
    return reason("new", f"There is no {reference.label(path)}, so it was not compared.")
