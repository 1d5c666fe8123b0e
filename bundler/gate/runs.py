"""Runs a model on the gate's devices, alone and beside its earlier self, and reads the results."""

import re
from collections.abc import Iterable, Iterator

import mobile_runtime
from bundler.api.lending import compare
from bundler.gate.config import GateConfig
from bundler.gate.reasons import reason
from bundler.gate.records import Area, Reason
from bundler.gate.untimed import answers_of
from bundler.gate.versions import Version
from inflaters.errors import DeviceError, Error
from mobile_runtime.api import answers_finding
from mobile_runtime.formats import UnsupportedModelError
from mobile_runtime.support import Progress, sample_place
from mobile_runtime.wire import (
    Answers,
    Benchmark,
    Comparison,
    Finding,
    Row,
    SampleComparison,
    SampleTiming,
    Verification,
)

_FLAGS = re.compile(r"--(?=(seconds|processes)\b)")  # of `compare`, which a gate has as keys


def verified(
    new: Version, config: GateConfig, progress: Progress
) -> tuple[Verification | None, list[Reason]]:
    if not new.has_samples:
        message = "It has no samples, so it was not run. Add some with `model-bundler add`."
        return None, [reason("no-samples", message)]
    try:
        result = mobile_runtime.verify(
            new.path, samples=new.companion, strict=True, progress=progress, **config.running
        )
    except Error as error:
        kind = "unsupported" if isinstance(error, UnsupportedModelError) else "not-run"
        return None, [reason(kind, str(error))]
    reasons = list(_failed_devices(result))
    for row in result.results:
        if row.status != "ok":
            words = _sentence(f"{_place(row, config)}: {row.status}", row.detail)
            # Its remedy is often to record again, which the earlier model would not let pass.
            reasons.append(reason("partly-checked" if row.ok else "wrong-answers", words))
    if not result.results:
        reasons.append(reason("no-samples", "It lists no sample, so it was not run."))
    return result, reasons


def compared(
    old: Version, new: Version, config: GateConfig, progress: Progress
) -> tuple[Comparison | None, list[Reason]]:
    """Run both on the earlier samples, so that the earlier answers and tolerances decide."""
    lender = old if old.has_samples else new
    samples = str(lender.companion or lender.path)
    try:
        result = compare(
            str(old.path),
            str(new.path),
            samples=samples,
            check=config.checks,
            strict=True,
            max_slowdown=config.max_slowdown,
            limits=config.limits,
            progress=progress,
            **config.running,
            **config.timing,
        )
    except UnsupportedModelError as refusal:
        try:
            found = list(answers_of(old, new, samples, config, progress))
        except Error as error:
            return None, [_incomparable(old, error)]
        reasons: list[Reason] = []
        for sample, answers in found:
            reasons += _finding_reasons(sample, [answers_finding(answers, config.checks)], config)
            reasons += _dtype_reasons(sample, answers, config)
        if config.limits_speed:
            reasons.append(reason("not-timed", f"Only its answers were compared. {refusal}"))
        return None, reasons
    except Error as error:
        return None, [_incomparable(old, error)]
    reasons = list(_failed_devices(result))
    for row in result.results:
        reasons += _finding_reasons(row, row.findings, config)
        reasons += _dtype_reasons(row, row.answers, config)
    for lone in result.unpaired:
        place = sample_place(lone.method, lone.sample)
        reasons.append(reason("not-compared", _sentence(f"{place} was not compared", lone.reason)))
    return result, reasons


def _dtype_reasons(row: Row, answers: Answers, config: GateConfig) -> Iterator[Reason]:
    for change in answers.retyped if answers.status != "differ" else ():
        yield reason("changed-answers", f"For {_place(row, config)}, {change}.")


def _incomparable(old: Version, error: Error) -> Reason:
    kind = "not-run" if isinstance(error, DeviceError) else "incomparable"
    return reason(kind, f"It could not be compared with {old.label}. {error}")


def bounded(
    new: Version, config: GateConfig, progress: Progress
) -> tuple[Benchmark | None, list[Reason]]:
    """Time a model alone, for the limits that need no earlier self."""
    timing = {key: value for key, value in config.timing.items() if key != "measure"}
    try:
        result = mobile_runtime.benchmark(
            new.path, samples=new.companion, progress=progress, **config.running, **timing
        )
    except Error as error:
        kind = "not-timed" if isinstance(error, UnsupportedModelError) else "not-run"
        return None, [reason(kind, f"It could not be timed. {error}", "speed")]
    reasons = list(_failed_devices(result))
    for row, finding in config.limits.check(result):
        if not _is_relative(finding):
            reasons += _finding_reasons(row, [finding], config)
    return result, reasons


def _is_relative(finding: Finding) -> bool:
    return "%" in finding.limit


def _finding_reasons(row: Row, findings: Iterable[Finding], config: GateConfig) -> Iterator[Reason]:
    for finding in findings:
        if finding.outcome == "pass":
            continue
        place = _place(row, config)
        area: Area = "answers" if finding.gate == "answers" else "speed"
        if area == "answers":
            kind = "changed-answers" if finding.outcome == "fail" else "not-compared"
            head = f"{place}, held to the earlier model"
        else:
            failed = "slower" if _is_relative(finding) else "over-limit"
            kind = failed if finding.outcome == "fail" else finding.outcome.replace(" ", "-")
            if isinstance(row, SampleComparison | SampleTiming) and row.threads > 1:
                place += f" with {row.threads} threads"
            head = f"{place}, {finding.gate} {finding.limit}"
        yield reason(kind, _sentence(head, _FLAGS.sub("", finding.reason)), area)


def _failed_devices(result: Verification | Comparison | Benchmark) -> Iterator[Reason]:
    for failure in result.failures:
        yield reason("device-failed", _sentence(f"{failure.device} failed", failure.message))


def _place(row: Row, config: GateConfig) -> str:
    place = sample_place(row.method, row.sample)
    return place if config.running["device"] == ["local"] else f"{place} on {row.device}"


def _sentence(head: str, detail: str) -> str:
    return f"{head}: {detail.rstrip('.')}." if detail else f"{head}."
