"""Tells whether a new model is faster or slower than an old one, and gives the same answers."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec import structs

from inflaters.errors import InvalidValueError
from mobile_runtime.api.benchmark import Settings, check_amount, restore_notes
from mobile_runtime.api.counting import Counting, check_measure, counting_notes
from mobile_runtime.api.findings import (
    MEMORY_GATE,
    answers_finding,
    limit_findings,
    on_other_inputs,
    slowdown_finding,
)
from mobile_runtime.api.pairs import Runs, model_runs, open_job, saved_runs
from mobile_runtime.api.runtime_limits import RuntimeLimits
from mobile_runtime.checks.texts import parse_checks
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.host.devices.table import Devices, parse_devices
from mobile_runtime.stats.counts import judge_counts
from mobile_runtime.stats.ratios import judge_times
from mobile_runtime.support.files import PathLike, is_same_file
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.support.wording import sample_place
from mobile_runtime.wire.results import (
    Answers,
    Comparison,
    Finding,
    Measure,
    Outcome,
    SampleComparison,
)
from mobile_runtime.wire.saved import is_saved_result, read_benchmark

_PROCESSES, _SECONDS = 12, 5.0
_UNEVEN = 1.05  # a mean that rose by this much more than the typical call gets a note


def compare(
    old: PathLike | ModelInfo,
    new: PathLike | ModelInfo,
    *,
    max_slowdown: float | None = None,
    measure: Measure = "time",
    limits: RuntimeLimits | None = None,
    check: str | Sequence[str] | None = None,
    strict: bool = False,
    samples: PathLike | tuple[PathLike | None, PathLike | None] | None = None,
    method: str | None = None,
    sample: int | str | None = None,
    device: Devices = "local",
    runner: PathLike | None = None,
    threads: int | Sequence[int] = 1,
    processes: int | None = None,
    warmup: int | None = None,
    runs: int | None = None,
    seconds: float | None = None,
    precision: float | None = None,
    pause: float = 0.0,
    cpus: Sequence[int] = (),
    profile: bool = False,
    load_library: Sequence[PathLike] = (),
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress = silent,
) -> Comparison:
    """Compare two models' answers, and their times by turns; or else two saved results.

    max_slowdown: a fraction, such as 0.03.
    measure: "instructions" counts those in place of timing. They measure work, and hardly vary.
    limits: on p90, peak memory, load time and tokens per second.
    check: what the new answers must pass, such as "top1". Without it, they are only reported.
    strict: also fail on answers that differ or were not compared, on a sample that only one side
        has, and on whatever is inconclusive.
    samples: a companion file for both, or a pair with one for each.
    The other options are those of `benchmark`.
    """
    check_amount("max_slowdown", max_slowdown)
    if not isinstance(limits, RuntimeLimits | None):
        raise InvalidValueError(
            f'limits must be such as mobile_runtime.RuntimeLimits(max_p90="10%"), not {limits!r}.'
        )
    old_path, new_path = (x.path if isinstance(x, ModelInfo) else x for x in (old, new))
    saved = is_saved_result(old_path)
    if saved != is_saved_result(new_path):
        raise InvalidValueError(
            "One of these is a model and the other a saved result. Name two models, or run "
            "`model-bundler bench MODEL -o FILE.json` and name two results."
        )
    checks, each = parse_checks(check), limits.each if limits else []
    for_timing = {"seconds": seconds, "precision": precision, "pause": pause, "profile": profile}
    for_timing |= {"threads": threads not in (1, [1], (1,)), **{x.gate: True for x in each}}
    check_measure(measure, saved, [name for name, given in for_timing.items() if given])
    if saved:
        if checks:
            raise InvalidValueError("Saved results hold no answers to check. Name two models.")
        found = saved_runs(read_benchmark(old_path), read_benchmark(new_path), (method, sample))
    else:
        settings = Settings(
            threads,
            _PROCESSES if processes is None else processes,
            warmup,
            runs,
            _SECONDS if seconds is None else seconds,
            precision,
            pause,
            cpus,
            profile,
            settle=max_slowdown if processes is None and runs is None else None,
        )
        devices = parse_devices(device, runner)
        memory = any(limit.gate == MEMORY_GATE for limit in each)
        counting = Counting(processes, warmup, runs, cpus) if measure == "instructions" else None
        with open_job(old, new, samples, load_library, timeout) as job:
            choice = method, sample
            found = model_runs(
                job, choice, checks, devices, settings, progress, memory=memory, counting=counting
            )
    pairs = [(a, b) for a, b in found.pairs]
    rows = [judge_times(a, b, len(pairs), max_slowdown, interleaved=not saved) for a, b in pairs]
    held = limit_findings(each, pairs, interleaved=not saved)
    for before, after in found.counts:
        rows.append(judge_counts(before, after, len(found.counts), max_slowdown))
        held.append([])
    gated = checks if checks or (strict and not saved) else None
    results = [
        _judged(row, found, gated, max_slowdown, own) for row, own in zip(rows, held, strict=True)
    ]
    if is_same_file(old_path, new_path):
        found.notes.append("The two are one file, so this shows only the noise.")
    passing = ("pass",) if strict else ("pass", "inconclusive")
    complete = not found.failures and not (strict and found.unpaired)
    sound = all(x.status == "ok" if strict else x.ok for x in found.self_test)
    restored = restore_notes(itertools.chain(*found.pairs, *found.counts))
    return Comparison(
        old=os.fspath(old_path),
        new=os.fspath(new_path),
        interleaved=not saved,
        measure=measure,
        max_slowdown=max_slowdown,
        checks=list(checks),
        limits=[f"{limit.gate} {limit.text}" for limit in each],
        strict=strict,
        old_bytes=found.sizes[0],
        new_bytes=found.sizes[1],
        samples=found.source,
        ok=complete and sound and all(row.outcome in passing for row in results),
        machines=found.machines,
        failures=found.failures,
        results=results,
        unpaired=found.unpaired,
        removed_methods=found.removed_methods,
        self_test=found.self_test,
        notes=list(
            dict.fromkeys(
                [*counting_notes(rows), *found.notes, *restored, *_doubts(found, results)]
            )
        ),
    )


def _judged(
    row: SampleComparison,
    found: Runs,
    checks: Sequence[str] | None,
    max_slowdown: float | None,
    of_limits: Sequence[Finding],
) -> SampleComparison:
    """Add a row's answers and findings. `checks` is None if the answers are only reported."""
    key = row.device, row.method, row.index
    answers, metrics = found.answers.get(key, (Answers(), {}))
    findings = [] if checks is None else [answers_finding(answers, checks)]
    if max_slowdown is not None:
        findings.append(slowdown_finding(row, max_slowdown))
    findings += of_limits
    if key in found.other_inputs:
        findings = list(map(on_other_inputs, findings))
    row = structs.replace(row, answers=answers, metrics=metrics, findings=findings)
    worst = min(findings, key=lambda x: get_args(Outcome).index(x.outcome), default=None)
    return structs.replace(row, outcome=worst.outcome, reason=worst.reason) if worst else row


def _doubts(found: Runs, results: Sequence[SampleComparison]) -> Iterator[str]:
    if found.removed_methods:
        yield f"The new model no longer has {', '.join(found.removed_methods)}."
    for lone in found.unpaired:
        yield f"{sample_place(lone.method, lone.sample)}: {lone.reason}."
    for row in results:
        place = sample_place(row.method, row.sample)
        old, new = row.old or row.old_count, row.new or row.new_count
        if old and old.sample != row.sample:
            yield f"{place} has the inputs of the old sample {old.sample!r}, and is held to that."
        # A digest also tells equal values in another memory format, which is no other input.
        digests = {side.inputs for side in (old, new) if side and side.inputs}
        if len(digests) > 1 or (row.device, row.method, row.index) in found.other_inputs:
            yield f"The inputs of {place} differ between the two, which may itself change the time."
        if row.answers.status == "same":
            yield from (f"For {place}, {change}." for change in row.answers.retyped)
        if old and new and {old.engine, new.engine} == {"lite", "jit"}:  # which nobody chose
            yield f"{place} ran on different engines: {old.engine}, then {new.engine}."
        if (row.mean_ratio_low or 0) > _UNEVEN * max(row.ratio, 1):
            yield (
                f"{place} has slow calls that the ratio leaves out: its mean is "
                f"{row.mean_ratio:.2f} times the old one, and its p90 {row.p90_ratio:.2f} times. "
                "--max-p90 sets a limit on such calls."
            )
        for finding in row.findings:
            if finding.outcome == "inconclusive":
                yield f"{place} is inconclusive for --{finding.gate}: {finding.reason}."
