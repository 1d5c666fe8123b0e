"""Gives a model samples, from Python."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from bundler.api.draft_run import DraftRun
from bundler.support.notices import warn
from bundler.support.progress import progress_bar
from bundler.support.samples import Sample, Samples, by_method
from bundler.targets.base import TargetKind
from bundler.targets.draft import Draft
from bundler.targets.table import open_target
from inflaters.errors import InvalidValueError
from inflaters.packing import Packer
from inflaters.plugins import Inflater
from mobile_runtime.host.executors import InProcess
from mobile_runtime.host.on_device import OnDevice
from mobile_runtime.manifest.model import CheckOptions, Manifest
from mobile_runtime.support.progress import Progress

DEFAULT_LIMIT = 4096


def bundle(
    model: Any,
    samples: Samples,
    *,
    expect: Literal["fingerprint", "full"] | None = "fingerprint",
    rtol: float | None = None,
    atol: float | None = None,
    limit: int | None = DEFAULT_LIMIT,
    inflaters: Sequence[Inflater] = (),
    compressed: bool = True,
) -> Any:
    """Return a copy of `model` that carries `samples`, in place of any that it had.

    model: a ScriptModule, an ExecuTorch program, or the path of either. Extra files are kept.
    samples: a list for `forward`, or a dict of lists by method. Each sample is a tuple of
        arguments or a `Sample`.
    expect: how outputs are recorded. With None, the model is not run.
    rtol, atol: an output passes while its distance from the recorded one is at most
        `rtol * norm + atol * sqrt(elements)`. The defaults follow the model's precision.
    limit: the most bytes that one plain tensor may store, or None for no limit.
    inflaters: your own, to try beside the built-in and the registered ones.
    compressed: whether the payload will be deflated, as `save` does. Pass False if you will
        save with torch's own functions, so that recipes are chosen by their raw size.
    """
    validate_options(expect, rtol=rtol, atol=atol, limit=limit)
    methods = by_method(samples)
    steps = sum(map(len, methods.values())) * (2 if expect else 1)
    with progress_bar(steps) as progress, open_target(model) as (kind, target):
        packer = Packer(limit, inflaters, compressed=compressed and target.deflates)
        draft, options = Draft(target, packer, progress), CheckOptions(expect == "full", rtol, atol)
        manifest, notes = filled(kind, draft, methods, options, progress, run=bool(expect))
        result = target.in_memory(manifest)
    for note in notes:
        warn(note)
    return result


def filled(
    kind: TargetKind,
    draft: Draft,
    samples: Mapping[str, list[Sample]],
    options: CheckOptions,
    progress: Progress,
    *,
    run: bool = True,
) -> tuple[Manifest, list[str]]:
    """Give `draft` its samples. Return its manifest with their outputs, and what to warn of."""
    for name, rows in samples.items():
        draft.add(name, rows, check_options=[options] * len(rows))
    target, manifest, notes = draft.target, draft.manifest(), list[str]()
    if run:
        executor = InProcess(progress) if target.runs_in_process else OnDevice(progress)
        draft_run = DraftRun(executor, kind.suffixes[0], target.model.path)
        manifest, notes = draft_run.recorded(target, manifest, list(manifest.samples()))
    return manifest, [*target.notes, *notes]


def validate_options(expect: object, **amounts: object) -> None:
    if expect not in ("fingerprint", "full", None):
        raise InvalidValueError(f'expect must be "fingerprint", "full" or None, not {expect!r}.')
    for name, amount in amounts.items():
        if amount is not None and not (isinstance(amount, int | float) and 0 <= amount < math.inf):
            raise InvalidValueError(f"{name} must be a number from 0 up, or None, not {amount!r}.")
