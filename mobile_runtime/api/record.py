"""Runs samples to catch bad ones, and records the answers in the manifest."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from inflaters.errors import InvalidValueError, ModelError
from inflaters.units import format_tensor
from mobile_runtime.checks.outputs import QUANTIZED_RTOL, Tolerance, default_rtol, outline, record
from mobile_runtime.formats.traits import Precision
from mobile_runtime.host.devices.base import Device
from mobile_runtime.host.executors import run_job
from mobile_runtime.manifest.model import Expectation, Key, Manifest
from mobile_runtime.support.progress import Progress
from mobile_runtime.wire.protocol import Job, Task, path_of
from mobile_runtime.wire.trials import Trial, input_mismatch

PHONE_ENGINE = "qnnpack"
_REPEATS = 4  # of a random sample, to see whether its shapes vary
_REASONS = {"input": "a custom input is random", "method": "the method is random"}
_SHOWN_ARGUMENTS = 8

# Runs tasks with a quantized engine, if it is there. Gives the engine in force, and the trials.
Run = Callable[[list[Task], str], contextlib.AbstractContextManager[tuple[str, Iterable[Trial]]]]


class SampleFailedError(InvalidValueError):
    """The model raised on a sample."""


def record_outputs(
    manifest: Manifest, chosen: Sequence[Key], precision: Precision, run: Run
) -> tuple[Manifest, list[str]]:
    """The manifest with outputs for the `chosen` samples, and what to warn the user of."""
    recorder = _Recorder(manifest, chosen, precision, run)
    if not precision.quantized or manifest.quantized_engine:  # one engine for the whole file
        return recorder.record(manifest.quantized_engine)
    try:
        return recorder.record(PHONE_ENGINE)
    except (ModelError, SampleFailedError):
        return recorder.record("")


@dataclass(frozen=True)
class _Recorder:
    manifest: Manifest
    chosen: Sequence[Key]
    precision: Precision
    run: Run

    def record(self, wanted: str) -> tuple[Manifest, list[str]]:
        found: dict[Key, Expectation] = {}
        random: list[Key] = []
        with self.run(tasks_for(self.manifest, self.chosen), wanted) as (engine, trials):
            if self.manifest.quantized_engine not in ("", engine):
                raise ModelError(
                    f"The samples in this file were recorded with the quantized engine {wanted}, "
                    "which this torch lacks. Start afresh with --replace."
                )
            for trial in map(self._checked, trials):
                found[trial.method, trial.index] = self._expectation(trial)
                random += [(trial.method, trial.index)] * (_REPEATS if trial.randomness else 0)
        if random:
            with self.run(tasks_for(self.manifest, random), wanted) as (_, trials):
                for trial in map(self._checked, trials):
                    first = found[trial.method, trial.index]
                    if first.outputs and first.outputs != tuple(map(outline, trial.leaves)):
                        reason = f"{first.reason}, and even the shapes of its outputs vary"
                        found[trial.method, trial.index] = Expectation((), reason)
        samples = self.manifest.samples()
        recorded = {key: replace(samples[key], expectation=found[key]) for key in found}
        engine = engine if self.precision.quantized else ""
        result = replace(self.manifest.with_samples(recorded), quantized_engine=engine)
        return result, list(_notes(result, found))

    def _checked(self, trial: Trial) -> Trial:
        method = self.manifest.method(trial.method)
        place = method.place(trial.index)
        if trial.inputs is None:
            raise InvalidValueError(
                f"Sample {place} cannot be regenerated: {trial.error}. Check its custom source."
            )
        wrong = input_mismatch(method, trial.index, trial.inputs)
        if wrong:
            raise ModelError(f"This torch regenerates {place} wrongly: {wrong}. Please report it.")
        if trial.error is None:
            return trial
        shown = []
        for report in trial.inputs[:_SHOWN_ARGUMENTS]:
            position, rest = report.keys[0], path_of(report.keys[1:])
            what = f"{report.text:.40}" or format_tensor(report.dtype, report.shape)
            shown.append(f"{method.argument_names[int(position)]}{rest}: {what}")
        raise SampleFailedError(
            f"Sample {place} ({', '.join(shown)}) makes the model fail: {trial.error}. "
            "Check its shapes and dtypes."
        )

    def _expectation(self, trial: Trial) -> Expectation:
        if any(leaf.values is None for leaf in trial.leaves):
            return Expectation((), "it returns an object, whose values cannot be seen")
        if trial.randomness:
            return Expectation(tuple(map(outline, trial.leaves)), _REASONS[trial.randomness])
        check_options = self.manifest.method(trial.method).samples[trial.index].check_options
        dtypes = [*self.precision.floats, *(report.dtype for report in trial.inputs or ())]
        floor = max([QUANTIZED_RTOL * self.precision.quantized, *map(default_rtol, dtypes)])
        tolerance = Tolerance(check_options.rtol, check_options.atol, floor)
        return Expectation(
            tuple(record(leaf, tolerance, full=check_options.full) for leaf in trial.leaves)
        )


def tasks_for(manifest: Manifest, keys: Iterable[Key]) -> list[Task]:
    return [
        Task(name, [index for _, index in group], manifest.method(name).stateful)
        for name, group in itertools.groupby(keys, lambda key: key[0])
    ]


def _notes(manifest: Manifest, found: Mapping[Key, Expectation]) -> Iterator[str]:
    if manifest.quantized_engine not in ("", PHONE_ENGINE):
        yield (
            f"QNNPACK, the phones' engine, cannot run this model here, so its outputs were "
            f"recorded with {manifest.quantized_engine}. Without that engine, only their shapes "
            "and dtypes will be checked."
        )
    places: dict[tuple[str, str], list[str]] = {}
    for (name, index), expectation in found.items():
        if expectation.reason:
            checked = ", only shapes and dtypes" if expectation.outputs else ""
            place = manifest.method(name).place(index)
            places.setdefault((name, f"{checked}: {expectation.reason}"), []).append(place)
    for (_, reason), (first, *others) in places.items():
        more = f" and {len(others)} more" if others else ""
        yield f"For {first}{more}, values cannot be compared{reason}."


def through_worker(
    device: Device, job: Job, manifest: Manifest, progress: Progress, name: str
) -> Run:
    @contextlib.contextmanager
    def run(tasks: list[Task], engine: str) -> Iterator[tuple[str, Iterator[Trial]]]:
        again = structs.replace(job, tasks=tasks, quantized_engine=engine)
        with run_job(device, again, manifest, progress, name) as reply:
            yield reply.started.quantized_engine, reply.trials()

    return run
