"""What `add` is asked to do, and what it reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bundler.size.allowed import Allowed
from bundler.sources.spec import CheckSettings, Entry
from mobile_runtime.formats import Bundle, ModelInfo
from mobile_runtime.manifest import Key
from mobile_runtime.support import DEFAULT_TIMEOUT
from mobile_runtime.verdicts import Reason
from mobile_runtime.wire import SampleCheck


@dataclass(frozen=True)
class Addition:
    """Everything that one run of `add`, `convert` or `export` is to write, and how."""

    model: ModelInfo
    output: str
    entries: Sequence[tuple[Entry, Path]] = ()  # each with the folder that its paths start from
    source: Bundle | None = None  # another file, whose samples to start from
    checks: CheckSettings = field(default_factory=CheckSettings)  # for the samples that are kept
    record: bool = False  # whether the kept samples take this model's answers, whatever they are
    record_over_output: bool = False  # whether the answers in an existing output may change
    replace: bool = False  # whether the model's own samples are dropped
    replace_output: bool = False  # whether those of an existing output are
    companion: bool = False
    keep_debug: bool = False
    self_test: bool | None = None  # None: if the samples that are kept had one
    allowed: Allowed | None = None  # the only operators that the output may use
    allow: frozenset[str] = frozenset()  # the kinds of reason that pass
    run: bool = True  # whether the model may be run at all
    libraries: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT
    name: str | None = None  # for messages, if the model is a temporary file of another command

    @property
    def carries(self) -> bool:
        """Whether samples are copied from another file, other than between two companion files."""
        return bool(self.source and not (self.companion and self.source.manifest.companion))


@dataclass
class Added:
    """What was added to the file, with the notes and results to report."""

    keys: list[Key] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    results: list[SampleCheck] = field(default_factory=list)  # against answers recorded before
    reasons: list[Reason] = field(default_factory=list)
