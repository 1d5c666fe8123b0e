"""One version of a model, now or earlier: its files, and what they tell without being run."""

import filecmp
from dataclasses import dataclass
from pathlib import Path

from inflaters.errors import InvalidValueError, MissingFileError
from mobile_runtime.formats import Bundle, Format, bundle_of, open_model


@dataclass(frozen=True)
class Version:
    path: Path
    label: str  # what reports call it
    companion: Path | None
    weights: tuple[Path, ...]  # its .ptd files
    format: Format
    bundle: Bundle  # the companion's, if it has one

    @classmethod
    def read(cls, path: Path, label: str, companion: Path | None) -> "Version":
        """Raise if any of its files is missing or damaged."""
        with open_model(path) as model:
            if model.is_companion:
                raise InvalidValueError(
                    f"{label} is a companion file, which holds only samples. "
                    "Name it in the gate's `samples`, or in its `exclude`."
                )
            model.check_is_model()
            if companion and not companion.is_file():
                raise MissingFileError(
                    f"Its samples should be in {companion}, but there is no such file. Write it "
                    "with `model-bundler add --companion`, or fix the gate's `samples`."
                )
            return cls(
                path,
                label,
                companion,
                tuple(map(Path, model.for_worker.data)),
                model.format,
                bundle_of(companion) if companion else model.bundle,
            )

    @property
    def has_samples(self) -> bool:
        return bool(self.bundle.manifest.methods)

    def is_same_model(self, other: "Version") -> bool:
        """Return whether the two are equal byte for byte, with their weights."""
        return _equal([self.path, *self.weights], [other.path, *other.weights])

    def differs_only_in_samples(self, other: "Version") -> bool:
        """Return whether the two have the same format, code and weights."""
        with open_model(self.path) as ours, open_model(other.path) as theirs:
            return ours.format is theirs.format and ours.digest == theirs.digest

    def has_same_companion(self, other: "Version") -> bool:
        ours, theirs = ([x.companion] if x.companion else [] for x in (self, other))
        return _equal(ours, theirs)


def _equal(ours: list[Path], theirs: list[Path]) -> bool:
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(filecmp.cmp(*pair, shallow=False) for pair in pairs)
