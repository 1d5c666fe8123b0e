"""A job: which models to run on which samples, and how."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from inflaters.errors import InvalidValueError, MissingFileError
from mobile_runtime.formats.bundles import Selection
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.formats.table import is_companion, open_model
from mobile_runtime.host.scenarios import calls_of, gathered
from mobile_runtime.manifest.model import Key, Manifest
from mobile_runtime.support.files import PathLike, as_path, reading
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.wire import protocol
from mobile_runtime.wire.trials import Trial


@dataclass(frozen=True)
class Again:
    """Run a sample on the state that the last run left."""

    probing: protocol.Probing | None = None


Way = protocol.Probing | Again | None  # how to run a sample; None is the ordinary way


@dataclass(frozen=True)
class Subject:
    """One model, with the samples to run it on."""

    model: ModelInfo
    source: ModelInfo  # the file that holds the samples: the model itself, or another
    manifest: Manifest
    keys: Sequence[Key] = ()  # in the order to run them; with none, the worker only counts
    ways: Sequence[Way] = ()  # in which to run each key, if any is not the ordinary one

    @classmethod
    def of(cls, model: ModelInfo, source: ModelInfo | None = None) -> "Subject":
        """Pair a model with its own samples, or with those of `source`."""
        source = source or model
        model.check_is_model()
        if model.format.runtime != source.format.runtime:
            raise InvalidValueError(
                f"The samples in {source.path} are for another runtime than {model.path}. Carry "
                f"them over with `model-bundler add {model.path} --from {source.path} -o ...`."
            )
        return cls(model, source, source.bundle.manifest)

    def select(self, method: str | None, sample: int | str | None) -> Selection | None:
        """Resolve a user's choice. None means whatever the file's accessors say that it has."""
        if isinstance(sample, str) and is_companion(sample):
            raise InvalidValueError(
                f"{sample} is a companion file. Pass it as --samples, with an s."
            )
        everything = method is None and sample is None
        if everything and not self.manifest.methods and self.source.may_have_accessors:
            return None
        selection = self.source.bundle.select(method, sample)
        for name, indices in selection.items():
            # Samples from another file were not fitted to this model.
            if self.source is not self.model:
                for index in indices or ():
                    self.model.check_sample(self.manifest.method(name), index)
        return selection

    def scenarios(self, job: "Job") -> list[protocol.Scenario]:
        """List the calls. Each sample and scenario starts from the state that was saved."""
        scenarios, changed = [], False
        for key, way in itertools.zip_longest(self.keys, self.ways):
            calls = calls_of(self.model, self.manifest, key, timing=bool(job.timing))
            stateful = any(self.manifest.method(call.method).stateful for call in calls)
            lifetime = int(stateful and (job.restoring or self._needs_saved_state(key)))
            reset, probing = (False, way.probing) if isinstance(way, Again) else (changed, way)
            scenarios.append(protocol.Scenario(calls, reset, probing, lifetime))
            changed = stateful
        return scenarios

    def extra_kernels(self) -> list[str]:
        """List the model's kernels that its runtime may hold in libraries of their own."""
        names = self.model.container.all_operators() if self.model.format.kernel_names else ()
        return sorted(name for name in names if not name.startswith("aten::"))

    def trial(self, number: int, calls: Iterable[Trial]) -> Trial:
        """Return what a worker reported of the calls of one of the `scenarios`, as one trial."""
        nested = list(map(self.model.nested_trial, calls))
        return gathered(self.model, self.manifest, self.keys[number], nested)

    def _needs_saved_state(self, key: Key) -> bool:
        """Return whether a scenario needs a reset first. A cache written by position does not."""
        return any(
            self.manifest.method(method).stateful
            and not (step.decoding and step.decoding.positions)
            for (method, _), step in self.manifest.steps(key)
        )


@dataclass(frozen=True)
class Job:
    subjects: tuple[Subject, ...]  # two are timed by turns
    quantized_engine: str = ""
    libraries: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT  # for each call
    threads: int | None = None
    cpus: tuple[int, ...] = ()
    timing: protocol.Timing | None = None  # None: run each sample once, and return its outputs
    restoring: bool = False  # whether timing restores a stateful model before every run
    name: str | None = None  # what messages call the model, if not by its path

    @classmethod
    def of(cls, *subjects: Subject, libraries: Sequence[PathLike], timeout: float) -> "Job":
        """Check the options that `verify`, `benchmark` and `compare` share."""
        if isinstance(libraries, str) or not isinstance(libraries, Iterable):
            libraries = [libraries]
        for library in libraries:
            reading(library).close()
        if not isinstance(timeout, int | float) or not 0 < timeout < 1e9:
            raise InvalidValueError(f"timeout must be from 0 to 1e9 seconds, not {timeout!r}.")
        recorded = (subject.manifest.quantized_engine for subject in reversed(subjects))
        quantized_engine = next(filter(None, recorded), "")
        job = cls(subjects, quantized_engine, tuple(os.fspath(x) for x in libraries), timeout)
        job.files()  # finds damage before any device starts
        return job

    def running(self, *keys: Sequence[Key]) -> "Job":
        """Return this job for these samples of each subject."""
        subjects = (replace(x, keys=own) for x, own in zip(self.subjects, keys, strict=True))
        return replace(self, subjects=tuple(subjects))

    @property
    def models(self) -> dict[str, ModelInfo]:
        """Every model and companion that the job names, by path."""
        return {x.path: x for subject in self.subjects for x in (subject.model, subject.source)}

    def files(self) -> list[str]:
        """Return every file that a worker needs."""
        described = (model.for_worker for model in self.models.values())
        paths = (path for file in described for path in (file.path, *file.data))
        return list(dict.fromkeys([*paths, *self.libraries]))

    def request(self, paths: Mapping[str, str]) -> protocol.Request:
        """Return the job as a worker takes it. `paths` says where that worker finds our `files`."""

        def there(model: ModelInfo) -> protocol.ModelFile:
            file = model.for_worker
            data = tuple(paths[path] for path in file.data)
            return msgspec.structs.replace(file, path=paths[file.path], data=data)

        return protocol.Request(
            [
                protocol.Workload(
                    there(x.model), there(x.source), x.scenarios(self), x.extra_kernels()
                )
                for x in self.subjects
            ],
            self.quantized_engine,
            tuple(paths[library] for library in self.libraries),
            self.timeout,
            self.threads,
            self.cpus,
            self.timing,
        )


@contextlib.contextmanager
def open_subject(path: PathLike, samples: PathLike | None) -> Iterator[Subject]:
    """Open a model, and the companion file `samples` if there is one."""
    with open_model(path) as model, open_samples(samples) as source:
        yield Subject.of(model, source)


def open_samples(path: PathLike | None) -> contextlib.AbstractContextManager[ModelInfo | None]:
    if path is None:
        return contextlib.nullcontext()
    if not os.path.lexists(as_path(path)):
        raise MissingFileError(
            f"There is no file {os.fspath(path)}. --samples names a companion file, and "
            "--sample one sample."
        )
    return open_model(path)
