"""Shared by all runtimes' self-tests: the check of each call, or the reason why it has none."""

import ast
import collections
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from inflaters.errors import InvalidValueError, ModelError
from mobile_runtime.manifest import WRITTEN, Key, Manifest, RecordedOutput
from mobile_runtime.selftest import HostOnlyError, outputs_to_judge

T = TypeVar("T")
Keys = tuple[Any, ...]
_NAMED = 3  # samples in one note
_JUDGES_NOTHING = "The self-test would judge nothing, so nothing was written."
_REMEDY = (
    "Add a sample that it can judge, or do without it: `add --no-self-test`. "
    "If outputs are yet to be recorded, add the self-test after that."
)


class NothingToJudgeError(InvalidValueError):
    """A self-test would have no score, and so would pass any model."""


class OtherFormError(HostOnlyError):
    """The model does not return what was recorded, so the sample must fail."""


class Judges(Generic[T]):
    def __init__(
        self, manifest: Manifest, judge: Callable[[Key, Mapping[Keys, RecordedOutput]], T]
    ) -> None:
        """`judge` takes a call and its expected outputs, and may raise `HostOnlyError`."""
        self._manifest, self._reasons = manifest, dict[Key, str]()
        self.found: dict[Key, T] = {}
        self.failing: dict[Key, str] = {}
        for key in manifest.samples():
            try:
                outputs = {_keys(x.path): x for x in outputs_to_judge(manifest, key)}
                self.found[key] = judge(key, outputs)
            except OtherFormError as error:
                self.failing[key] = str(error)
            except HostOnlyError as error:
                self._reasons[key] = str(error)
        self.left_out = {  # the samples and scenarios of which no step is judged
            key: self._reasons[key]
            for key in manifest.runnable()
            if {key, *(step for step, _ in manifest.steps(key))} <= self._reasons.keys()
        }
        self.scored = [key for key in manifest.runnable() if key not in self.left_out]
        if not self.scored:
            lines = [f"  {places}: {why}." for places, why in by_reason(manifest, self._reasons)]
            raise NothingToJudgeError("\n".join([_JUDGES_NOTHING, *lines, _REMEDY]))

    def reason(self, key: Key) -> str:
        return self._reasons.get(key, "")

    def notes(self) -> Iterator[str]:
        for places, reason in by_reason(self._manifest, self._reasons):
            yield f"The self-test cannot judge {places}, and so gives no score: {reason}."
        for places, reason in by_reason(self._manifest, self.failing):
            yield f"The self-test fails {places}: {reason}."


def by_reason(manifest: Manifest, reasons: Mapping[Key, str]) -> Iterator[tuple[str, str]]:
    """Yield the names of the samples that share each reason, and that reason."""
    places: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for key, reason in reasons.items():
        places[reason][manifest.place(key)] = None
    for reason, names in places.items():
        more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
        yield ", ".join(list(names)[:_NAMED]) + more, reason


def check_names_are_free(
    needed: Iterable[str], own: Collection[str], *, self_test: bool = True
) -> None:
    """Refuse to add a method under a name that the model itself uses."""
    if taken := next((name for name in needed if name in own), None):
        user, other = ("a self-test", "leave out --self-test")
        if not self_test:
            user, other = "its samples", "add them with --companion"
        raise ModelError(
            f"The model has its own {taken}, a name that is needed for {user}. "
            f"Rename it, or {other}."
        )


def written_inputs(outputs: Mapping[Keys, RecordedOutput]) -> Sequence[RecordedOutput]:
    return [output for keys, output in outputs.items() if keys[:1] == (WRITTEN,)]


def _keys(path: str) -> Keys:
    """Return the keys of a path such as ['boxes'][0]."""
    keys: list[Any] = []
    try:
        node = ast.parse(f"_{path}", mode="eval").body
        while isinstance(node, ast.Subscript):
            keys.insert(0, ast.literal_eval(node.slice))
            node = node.value
    except (SyntaxError, ValueError, RecursionError) as error:
        raise HostOnlyError(f"no code can name output{path}") from error
    return tuple(keys)
