"""Collects the warnings from recording, and merges those that repeat within a method."""

import collections
import re
import zlib
from collections.abc import Iterator

from mobile_runtime.manifest.model import CheckId, Expectation
from mobile_runtime.wire.trials import Trial

_NUMBERS = re.compile(r"\d[\d.,e+-]*")


class Notes:
    def __init__(self) -> None:
        self._notes: dict[tuple[str, str], tuple[str, list[str]]] = {}
        # By method, the checksums of its samples' inputs and those of their outputs.
        self._inputs: dict[str, set[int]] = collections.defaultdict(set)
        self._outputs: dict[str, set[int]] = collections.defaultdict(set)

    def add(self, place: str, method: str, note: str) -> None:
        """Add a note.

        One that differs from an earlier one only in its numbers is merged into it.
        """
        places = self._notes.setdefault((method, _NUMBERS.sub("", note)), (note, []))[1]
        if place not in places[-1:]:
            places.append(place)

    def add_call(self, trial: Trial) -> None:
        arrays = [x.values for x in trial.leaves if x.values is not None and x.values.size]
        if arrays:
            checksums = [zlib.crc32(array.tobytes()) for array in arrays]
            self._inputs[trial.method].add(zlib.crc32(repr(trial.inputs).encode()))
            self._outputs[trial.method].add(hash(tuple(checksums)))

    def add_reason(self, place: str, method: str, expectation: Expectation) -> None:
        if not expectation.reason:
            return
        if any(output.check is not CheckId.SHAPE for output in expectation.outputs):
            self.add(place, method, f"{expectation.reason}, so it can never verify as ok")
        else:
            checked = ", only shapes and dtypes" if expectation.outputs else ""
            self.add(place, method, f"values cannot be compared{checked}: {expectation.reason}")

    def __iter__(self) -> Iterator[str]:
        for note, (first, *others) in self._notes.values():
            more = f" and {len(others)} more" if others else ""
            yield f"For {first}{more}, {note}."
        for method, inputs in self._inputs.items():
            if len(inputs) > 1 and len(self._outputs[method]) == 1:
                yield (
                    f"{method} gives the same output for {len(inputs)} different samples, so a "
                    "model that ignores them would pass. Check its weights and the samples."
                )
