"""Prints how many broken variants each judge catches, and how many healthy ones it fails.

The first run takes about half an hour, and needs the tools that `make test-all` fetches. Outputs
are kept in the folder that is given, or build/verdicts. Delete it after a change to a model, a
fault or the probe.
"""

import collections
import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks import measure
from benchmarks.verdicts.judges import JUDGES, Judge, recorded, stored_bytes
from benchmarks.verdicts.tasks import TASKS
from benchmarks.verdicts.variants import PRECISIONS, Family, Variant


@dataclass(frozen=True)
class Outcome:
    family: Family
    variant: Variant
    healthy: bool  # the same maths, which did not overflow
    failed_by: frozenset[str]  # the judges that fail one of its samples

    def __str__(self) -> str:
        return f"{self.family.task.name}, {self.family.precision}, {self.variant.name}"


@functools.lru_cache(maxsize=1)
def _judges(family: Family) -> dict[str, list[Judge]]:
    """Return, for each way of judging, a judge for each sample."""
    originals = family.originals()
    return {name: [make(x, family.precision) for x in originals] for name, make in JUDGES.items()}


def outcome(family: Family, variant: Variant) -> Outcome | None:
    """Return None for a fault that changes no answer, which is neither broken nor healthy."""
    pairs = list(zip(family.originals(), variant.outputs(), strict=True))
    changed = (
        family.task.changed(then.output.astype(np.float32), now.astype(np.float32))
        for then, now in pairs
    )
    if not variant.healthy and not any(changed):
        return None
    failed_by = (
        name
        for name, judges in _judges(family).items()
        if not all(judge(now) for judge, (_, now) in zip(judges, pairs, strict=True))
    )
    healthy = variant.healthy and all(np.isfinite(now).all() for _, now in pairs)
    return Outcome(family, variant, healthy, frozenset(failed_by))


def _rows(groups: dict[str, list[Outcome]]) -> Iterator[list[object]]:
    for name, outcomes in groups.items():
        for healthy, words in ((False, "broken, caught"), (True, "healthy, passed")):
            own = [x for x in outcomes if x.healthy == healthy]
            right = (sum((judge in x.failed_by) != healthy for x in own) for judge in JUDGES)
            yield [f"{name}: {words}", len(own), *right]


def main() -> None:
    measure.start()
    torch.set_grad_enabled(False)
    torch.backends.quantized.engine = "qnnpack"
    transformers.logging.set_verbosity_error()
    cache = Path(sys.argv[1] if sys.argv[1:] else "build/verdicts")
    families = [Family(task, precision, cache) for task in TASKS for precision in PRECISIONS]
    found = []
    for family in families:
        found += [outcome(family, variant) for variant in family.variants()]
        family.unload()
    outcomes = [x for x in found if x is not None]
    parts, precisions = collections.defaultdict(list), collections.defaultdict(list)
    for x in outcomes:
        parts["held out" if x.variant.held_out else "seen in design"].append(x)
        precisions[x.family.precision].append(x)
    measure.report(["variants", "count", *JUDGES], _rows(dict(parts)))
    measure.report(["variants", "count", *JUDGES], _rows(dict(precisions)))
    print(f"{len(found) - len(outcomes)} faults changed no answer, and are left out.")
    sizes = [stored_bytes(recorded(x)) for family in families for x in family.originals()]
    print(
        f"An output takes {min(sizes)} to {max(sizes)} B, and {np.median(sizes):.0f} B typically."
    )
    for x in outcomes:
        if x.variant.healthy and not x.healthy:
            print(f"Counted as broken, since it gives NaN: {x}")
        if ("default" in x.failed_by) == x.healthy:
            word = "fails" if x.healthy else "misses"
            print(f"The default {word}: {x}")


if __name__ == "__main__":
    main()
