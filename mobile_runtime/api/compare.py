"""Tells whether a new model is faster or slower than an old one, and gives the same answers."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from inflaters.errors import Error, InvalidValueError
from mobile_runtime.api.answers import compare_answers
from mobile_runtime.api.benchmark import Settings, check_amount
from mobile_runtime.api.counting import Counting, check_measure
from mobile_runtime.api.criteria import Criteria, judged
from mobile_runtime.api.failures import error_reasons
from mobile_runtime.api.findings import MEMORY, SLOWDOWN
from mobile_runtime.api.interface_changes import interface_reasons
from mobile_runtime.api.pairs import Answerer, Runs, Timer, model_runs, open_job, saved_runs
from mobile_runtime.api.runtime_limits import RuntimeLimits
from mobile_runtime.api.timers import by_clock, by_instructions
from mobile_runtime.api.weights import weights_reasons
from mobile_runtime.checks.texts import parse_checks
from mobile_runtime.data import DataRun, Setting
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.host.devices.table import Devices, parse_devices
from mobile_runtime.host.shared import shared_imports
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.verdicts import NOT_STRICT, Allow, Limit, Verdict, parse_allowed
from mobile_runtime.wire.results import Comparison, Measure
from mobile_runtime.wire.saved import is_saved_result, read_benchmark

_PROCESSES, _SECONDS = 12, 5.0


def compare(
    old: PathLike | ModelInfo,
    new: PathLike | ModelInfo,
    *,
    max_slowdown: float | str | None = None,
    measure: Measure = "time",
    timed: bool = True,
    limits: RuntimeLimits | None = None,
    check: str | Sequence[str] | None = None,
    strict: bool | None = None,
    allow: Allow = (),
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
    memory: bool = False,
    data: DataRun | None = None,
) -> Comparison:
    """Compare two models' answers, and their times by turns; or else two saved results.

    Returns a `Comparison`: `ok` is the verdict, `reasons` says why, and `results` has each sample's
    answers and its `ratio` of new time to old.

    Without a limit, a check or `strict`, it only reports. With any, changed answers fail, and so
    does whatever could not be checked.

    max_slowdown: such as "3%", or as a fraction, 0.03.
    measure: "instructions" counts those in place of timing. They measure work, and hardly vary.
    timed: False compares only answers and sizes, which is much quicker.
    limits: on p90, peak memory, load time and tokens per second.
    check: what the new answers must pass, such as "top1", in place of each sample's own check.
    strict: True gives a verdict even without a limit. False passes what could not be checked.
    allow: the kinds of reason that pass, such as ["changed-answers"].
    samples: a companion file for both, or a pair with one for each.
    memory: also measure each model's peak memory by itself, as a limit on that does.
    data: a data set as `bundler.compare` prepares it. Call that to compare on one.
    The other options are those of `benchmark`.
    """
    if not isinstance(data, DataRun | None):
        raise InvalidValueError("To compare on a data set, call bundler.compare, which reads it.")
    criteria = _criteria(check, max_slowdown, limits, strict, allow)
    criteria = replace(criteria, data_limits=data.limits if data else ())
    old_path, new_path = (x.path if isinstance(x, ModelInfo) else x for x in (old, new))
    saved = _are_saved(old_path, new_path, criteria)
    for_timing = {"seconds": seconds, "precision": precision, "pause": pause, "profile": profile}
    for_timing |= {"threads": threads not in (1, [1], (1,))}
    for_timing |= {limit.metric: True for limit in criteria.limits}
    if not timed:
        asked = for_timing | {"processes": processes, "runs": runs, "warmup": warmup is not None}
        asked |= {SLOWDOWN: bool(criteria.slowdown), "measure": measure != "time", "threads": False}
        _check_untimed(saved, [name for name, given in asked.items() if given])
    check_measure(measure, saved, [name for name, given in for_timing.items() if given])
    if saved:
        found = saved_runs(read_benchmark(old_path), read_benchmark(new_path), (method, sample))
        return judged(old_path, new_path, found, criteria, measure)
    settles = processes is None and runs is None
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
        settle=float(criteria.slowdown.bound) if criteria.slowdown and settles else None,
    )
    memory = memory or any(limit.metric == MEMORY for limit in criteria.limits)
    timer: Timer | None = functools.partial(by_clock, settings=settings, memory=memory)
    if not timed:
        timer = None
    elif measure == "instructions":
        timer = functools.partial(by_instructions, counting=Counting(processes, warmup, runs, cpus))
    devices = parse_devices(device, runner)
    with shared_imports(), open_job(old, new, samples, load_library, timeout) as job:
        changes = interface_reasons(*(subject.model for subject in job.subjects))
        altered = [reason for x in job.subjects for reason in weights_reasons(x.model)]
        setting = Setting(devices, max(settings.sweep), cpus, load_library, timeout, progress)
        evaluations = data.run(setting) if data else []
        try:
            answerer = _answerer(criteria, data)
            found = model_runs(job, (method, sample), answerer, devices, timer, progress)
            found.evaluations = evaluations
            found.notes += data.notes if data else ()
        except Error as error:
            found = Runs(reasons=error_reasons(error, "incomparable"))
            if not (altered or changes or Verdict.of(found.reasons, criteria.allowed).ok):
                raise  # or else the changes tell best why it failed
    found.changes[:0] = [*altered, *changes]
    return judged(old_path, new_path, found, criteria, measure)


def _answerer(criteria: Criteria, data: DataRun | None) -> Answerer | None:
    """Return the function that compares outputs, or None to skip that.

    A sample that was only taken from the data set for timing is skipped if anything else checks
    outputs.
    """
    judged_anyway = criteria.checks or criteria.data_limits or not criteria.gives_verdict
    if data and data.gives_sample and judged_anyway:
        return None
    classes = data.classes if data else ()
    return functools.partial(compare_answers, checks=criteria.checks, classes=classes)


def _criteria(
    check: str | Sequence[str] | None,
    max_slowdown: float | str | None,
    limits: RuntimeLimits | None,
    strict: bool | None,
    allow: Allow,
) -> Criteria:
    if not isinstance(limits, RuntimeLimits | None):
        raise InvalidValueError(
            f'limits must be such as mobile_runtime.RuntimeLimits(max_p90="10%"), not {limits!r}.'
        )
    if not isinstance(max_slowdown, str | None):
        check_amount("max_slowdown", max_slowdown)
        max_slowdown = f"{100 * max_slowdown:.9f}".rstrip("0").rstrip(".") + "%"
    slowdown = None if max_slowdown is None else Limit.parse(SLOWDOWN, max_slowdown)
    allowed = parse_allowed(allow) | (NOT_STRICT if strict is False else frozenset())
    return Criteria(parse_checks(check), slowdown, limits.each if limits else [], strict, allowed)


def _check_untimed(saved: bool, timing_options: Sequence[str]) -> None:
    """Refuse what needs times, as a limit would otherwise pass without being checked."""
    if saved:
        raise InvalidValueError("Saved results hold only times. Drop --no-time, or name models.")
    if timing_options:
        raise InvalidValueError(f"--{timing_options[0]} needs timing. Drop it, or drop --no-time.")


def _are_saved(old: PathLike, new: PathLike, criteria: Criteria) -> bool:
    saved = is_saved_result(old)
    if saved != is_saved_result(new):
        raise InvalidValueError(
            "One of these is a model and the other a saved result. Name two models, or run "
            "`model-bundler bench MODEL -o FILE.json` and name two results."
        )
    if saved and criteria.checks:
        raise InvalidValueError("Saved results have no answers to check. Name two models.")
    return saved
