"""Runs samples to catch bad ones, and records the answers in the manifest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from inflaters.errors import InvalidValueError, ModelError
from inflaters.units import format_tensor
from mobile_runtime.checks.table import outline, record_leaf
from mobile_runtime.checks.tolerances import default_rtol
from mobile_runtime.formats.precision import Precision
from mobile_runtime.host.executors import Executor
from mobile_runtime.host.jobs import Job
from mobile_runtime.manifest.model import Expectation, Key, Manifest
from mobile_runtime.wire.protocol import path_of
from mobile_runtime.wire.trials import Trial, input_mismatch

PHONE_ENGINE = "qnnpack"
_REPEATS = 4  # of a random sample, to see whether its shapes vary
_REASONS = {"input": "a custom input is random", "method": "the method is random"}
_SHOWN_ARGUMENTS = 8


class SampleFailedError(InvalidValueError):
    """The model raised on a sample."""


def record_outputs(executor: Executor, job: Job) -> tuple[Manifest, list[str]]:
    """Return the job's manifest with outputs for the job's samples, and what to warn of."""
    (subject,) = job.subjects
    manifest, precision = subject.manifest, subject.model.precision
    recorder = _Recorder(executor, job, manifest, precision)
    if not precision.quantized or manifest.quantized_engine:  # one for the whole file
        return recorder.record(manifest.quantized_engine)
    try:
        return recorder.record(PHONE_ENGINE)
    except (ModelError, SampleFailedError):
        return recorder.record("")


@dataclass(frozen=True)
class _Recorder:
    executor: Executor
    job: Job
    manifest: Manifest
    precision: Precision

    def record(self, wanted: str) -> tuple[Manifest, list[str]]:
        """Record with the quantized engine `wanted`, if the runtime has it."""
        job = replace(self.job, quantized_engine=wanted)
        found: dict[Key, Expectation] = {}
        random: list[Key] = []
        with self.executor.run(job) as reply:
            in_force = reply.started.quantized_engine
            if self.manifest.quantized_engine not in ("", in_force):
                raise ModelError(
                    f"The samples in this file were recorded with the quantized engine {wanted}, "
                    "which this torch lacks. Start afresh with --replace."
                )
            for trial in map(self._checked, reply.trials):
                found[trial.method, trial.index] = self._expectation(trial)
                if trial.randomness:
                    random += [(trial.method, trial.index)] * _REPEATS
        if random:
            with self.executor.run(job.running(random)) as reply:
                for trial in map(self._checked, reply.trials):
                    first = found[trial.method, trial.index]
                    if first.outputs and first.outputs != tuple(map(outline, trial.leaves)):
                        reason = f"{first.reason}, and even the shapes of its outputs vary"
                        found[trial.method, trial.index] = Expectation((), reason)
        samples = self.manifest.samples()
        recorded = {key: replace(samples[key], expectation=found[key]) for key in found}
        in_force = in_force if self.precision.quantized else ""
        result = replace(self.manifest.with_samples(recorded), quantized_engine=in_force)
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
        options = self.manifest.method(trial.method).samples[trial.index].check_options
        dtypes = [*self.precision.floats, *(report.dtype for report in trial.inputs or ())]
        least_rtol = default_rtol(dtypes, quantized=self.precision.quantized)
        return Expectation(tuple(record_leaf(leaf, options, least_rtol) for leaf in trial.leaves))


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
