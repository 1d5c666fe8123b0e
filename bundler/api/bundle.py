"""`bundler.bundle`: adds samples to a model, from Python."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from bundler.api.draft_run import DraftRun
from bundler.support.expected import expected_leaves
from bundler.support.notices import warn
from bundler.support.progress import progress_bar
from bundler.support.samples import Sample, Samples, by_method
from bundler.support.scenarios import Generation, Scenario, Stream, as_scenarios
from bundler.targets.base import TargetKind
from bundler.targets.draft import Draft
from bundler.targets.table import open_target
from inflaters.errors import CheckError, InvalidValueError
from inflaters.packing import Packer
from inflaters.pictures import Image
from inflaters.plugins import Inflater
from mobile_runtime.api import record_outputs, with_given_outputs
from mobile_runtime.checks import parse_checks
from mobile_runtime.host import InProcess, OnDevice
from mobile_runtime.manifest import CheckOptions, Manifest
from mobile_runtime.support import Progress, sample_place
from mobile_runtime.verdicts import Allow, VerdictError, parse_allowed
from mobile_runtime.wire import walk

DEFAULT_LIMIT = 4096


def bundle(
    model: Any,
    samples: Samples = (),
    *,
    scenarios: Sequence[Scenario | Stream | Generation] = (),
    expect: Literal["fingerprint", "full"] | None = "fingerprint",
    check: str | Sequence[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    outliers: float | None = None,
    limit: int | None = DEFAULT_LIMIT,
    inflaters: Sequence[Inflater] = (),
    compressed: bool = True,
    self_test: bool = False,
    allow: Allow = (),
) -> Any:
    """Return a copy of `model` with `samples` and their outputs stored in it.

    Any samples that it had are replaced. Write the result with `bundler.save`.

    model: a ScriptModule, an ExecuTorch program, or the path of either. Extra files are kept.
    samples: a list for `forward`, or a dict of lists by method. Each sample is a tuple of
        arguments or a `Sample`.
    scenarios: sequences of calls that share the model's state. With any, samples may be empty.
    expect: how to store the expected outputs: "fingerprint" (a summary of a few hundred bytes)
        or "full". With None, none are stored and the model is not run.
    check: how to compare outputs, such as "top1" or "sqnr:25". The default is a numeric tolerance.
    rtol, atol: an output passes while its distance from the recorded one is at most
        `rtol * norm + atol * sqrt(elements)`. The defaults follow the model's precision.
    outliers: the share of an integer output's elements that may differ by more than `atol`.
    limit: the most bytes that one input tensor may add to the file, or None for no limit. Tensors
        from `read_input`, `inflaters.exact` and `inflaters.image` are exempt.
    inflaters: your own tensor encoders, to try besides the built-in and the registered ones.
    compressed: whether the payload will be deflated, as `save` does. Pass False if you will
        save with torch's own functions, so that recipes are chosen by their raw size.
    self_test: whether to add methods that an app calls to check the model's outputs on the device.
    allow: "nan-output" records a model whose output is all NaN, and "training-mode" one that runs
        dropout or batch norm in training mode. Both are refused otherwise.
    """
    validate_options(expect, rtol=rtol, atol=atol, outliers=outliers, limit=limit)
    if outliers and outliers >= 1:
        raise InvalidValueError(f"outliers is a fraction below 1, such as 0.01, not {outliers!r}.")
    sequences, allowed = as_scenarios(scenarios), parse_allowed(allow)
    methods = by_method(samples, may_be_empty=bool(sequences))
    options = CheckOptions(expect == "full", rtol, atol, outliers, parse_checks(check))
    steps = (sum(map(len, methods.values())) + len(sequences)) * (2 if expect else 1)
    with progress_bar(steps) as progress, open_target(model) as (kind, target):
        packer = Packer(limit, inflaters, compressed=compressed and target.deflates)
        draft = Draft(target, packer, progress)
        for scenario in sequences:
            draft.add_scenario(scenario, _with_check(options, scenario.check))
        manifest, notes = _add_and_record(
            kind, draft, methods, options, progress, allowed, run=bool(expect)
        )
        result = target.in_memory(replace(manifest, self_test=self_test))
    for note in dict.fromkeys([*notes, *target.notes]):
        warn(note)
    return result


def _add_and_record(
    kind: TargetKind,
    draft: Draft,
    samples: Mapping[str, list[Sample]],
    options: CheckOptions,
    progress: Progress,
    allowed: frozenset[str],
    *,
    run: bool = True,
) -> tuple[Manifest, list[str]]:
    """Add `samples` to `draft`, and record their outputs. Return the manifest and any warnings."""
    expected = {}
    for name, rows in samples.items():
        draft.add(name, rows, check_options=[_with_check(options, row.check) for row in rows])
        for index, row in enumerate(rows):
            if row.expected is not None:
                place = sample_place(name, row.name or index)
                expected[name, index] = expected_leaves(row.expected, place)
    target, manifest = draft.target, draft.manifest()
    if not run:
        return with_given_outputs(manifest, expected, target.model.precision), [*target.notes]
    executor = InProcess(progress) if target.runs_in_process else OnDevice(progress)
    with DraftRun(kind.suffixes[0], target.model.path).job(target, manifest) as job:
        try:
            recording = record_outputs(
                executor, job.running(manifest.runnable()), expected, allow=allowed
            )
        except CheckError as error:
            lossy = any(_expects_of_lossy(row) for rows in samples.values() for row in rows)
            if isinstance(error, VerdictError) or not lossy:
                raise
            raise CheckError(
                f"{error}\nAn image is stored with lossy compression, so expected outputs must be "
                "those of the decoded image. Pass the eager model the value from read_input, or "
                "use export."
            ) from error
    faults = (one.message for one in recording.reasons)
    return recording.manifest, [*target.notes, *recording.notes, *faults]


def _expects_of_lossy(row: Sample) -> bool:
    leaves = walk([list(row.args), dict(row.kwargs or {})])
    return row.expected is not None and any(isinstance(x, Image) for _, x in leaves)


def _with_check(options: CheckOptions, check: str | Sequence[str] | None) -> CheckOptions:
    return replace(options, checks=parse_checks(check) or options.checks)


def validate_options(expect: object, **amounts: object) -> None:
    if expect not in ("fingerprint", "full", None):
        raise InvalidValueError(f'expect must be "fingerprint", "full" or None, not {expect!r}.')
    for name, amount in amounts.items():
        if amount is not None and not (isinstance(amount, int | float) and 0 <= amount < math.inf):
            raise InvalidValueError(f"{name} must be a number from 0 up, or None, not {amount!r}.")
