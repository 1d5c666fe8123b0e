"""Tells whether a new model is faster or slower than an old one, and gives the same answers."""

import math
import os
from collections.abc import Iterator, Sequence

from msgspec import structs

from inflaters.errors import InvalidValueError
from mobile_runtime.api.benchmark import Settings, check_amount, restore_notes
from mobile_runtime.api.pairs import model_runs, open_job, saved_runs
from mobile_runtime.checks.texts import parse_checks
from mobile_runtime.host.devices.table import Devices, parse_devices
from mobile_runtime.stats.ratios import judge_times
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.support.wording import sample_place
from mobile_runtime.wire.results import (
    Answers,
    Comparison,
    SampleComparison,
)
from mobile_runtime.wire.saved import is_saved_result, read_benchmark


def compare(
    old: PathLike,
    new: PathLike,
    *,
    max_slowdown: float | None = None,
    check: str | Sequence[str] | None = None,
    strict: bool = False,
    samples: PathLike | tuple[PathLike | None, PathLike | None] | None = None,
    method: str | None = None,
    sample: int | str | None = None,
    device: Devices = "local",
    runner: PathLike | None = None,
    threads: int | Sequence[int] = 1,
    processes: int = 12,
    warmup: int | None = None,
    runs: int | None = None,
    seconds: float = 5.0,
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
    check: what the new answers must pass, such as "top1". Without it, they are only reported.
    strict: also fail on answers that differ or were not compared, on a sample that only one side
        has, and on a slowdown that cannot be ruled out.
    samples: a companion file for both, or a pair with one for each.
    The other options are those of `benchmark`.
    """
    check_amount("max_slowdown", max_slowdown)
    saved = is_saved_result(old)
    if saved != is_saved_result(new):
        raise InvalidValueError(
            "One of these is a model and the other a saved result. Name two models, or run "
            "`model-bundler bench MODEL -o FILE.json` and name two results."
        )
    checks = parse_checks(check)
    if saved:
        if checks:
            raise InvalidValueError("Saved results hold no answers to check. Name two models.")
        before, after = read_benchmark(old), read_benchmark(new)
        found = saved_runs(before, after, method, sample)
    else:
        settings = Settings(
            threads, processes, warmup, runs, seconds, precision, pause, cpus, profile
        )
        devices = parse_devices(device, runner)
        with open_job(old, new, samples, load_library, timeout) as job:
            found = model_runs(job, (method, sample), checks, devices, settings, progress)
    results = []
    for a, b in found.pairs:
        answers, metrics = found.answers.get((b.device, b.method, b.index), (Answers(), {}))
        row = judge_times(a, b, len(found.pairs), max_slowdown, interleaved=not saved)
        results.append(structs.replace(row, answers=answers, metrics=metrics))
    unsure = list(_unsure(results, max_slowdown))
    gated = checks or (strict and not saved)
    failed = [
        found.failures,
        any(row.too_slow for row in results),
        gated and any(row.answers.status != "same" for row in results),
        strict and (unsure or found.lone),
    ]
    restored = restore_notes(side for pair in found.pairs for side in pair)
    return Comparison(
        old=os.fspath(old),
        new=os.fspath(new),
        interleaved=not saved,
        max_slowdown=max_slowdown,
        checks=list(checks),
        strict=strict,
        old_bytes=found.sizes[0],
        new_bytes=found.sizes[1],
        samples=found.source,
        ok=not any(failed),
        machines=found.machines,
        failures=found.failures,
        results=results,
        notes=list(
            dict.fromkeys([*found.notes, *found.lone, *restored, *_doubts(results), *unsure])
        ),
    )


def _doubts(results: Sequence[SampleComparison]) -> Iterator[str]:
    for row in results:
        place = sample_place(row.method, row.sample)
        old, new = row.old or row.old_count, row.new or row.new_count
        if old and new and old.inputs != new.inputs:
            yield f"The inputs of {place} differ between the two, which may itself change the time."
        if old and new and {old.engine, new.engine} == {"lite", "jit"}:  # which nobody chose
            yield f"{place} ran on different engines: {old.engine}, then {new.engine}."


def _unsure(results: Sequence[SampleComparison], max_slowdown: float | None) -> Iterator[str]:
    for row in results:
        place, high = sample_place(row.method, row.sample), row.ratio_high or math.inf
        if max_slowdown is not None and not row.too_slow and high > 1 + max_slowdown:
            worst = f"a slowdown of {high - 1:.1%}" if row.ratio_high else "any slowdown"
            yield (
                f"{place} passes, but {worst} cannot be ruled out. "
                "Raise --seconds and --processes to settle it."
            )
