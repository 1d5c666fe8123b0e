"""Runs a draft's samples from a temporary file, to check some and to record others."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bundler.targets.base import Target
from inflaters.errors import CheckError
from mobile_runtime.api import checked
from mobile_runtime.formats import open_model
from mobile_runtime.host import Executor, Job, Subject
from mobile_runtime.manifest import Manifest
from mobile_runtime.support import DEFAULT_TIMEOUT, sample_place
from mobile_runtime.wire import SampleCheck


class AnswersMovedError(CheckError):
    """A model does not give the answers that were to be written into it."""

    def __init__(self, message: str, results: Sequence[SampleCheck] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


@dataclass(frozen=True)
class DraftRun:
    suffix: str  # of the format to run
    name: str  # of the model, in messages
    libraries: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT

    @contextlib.contextmanager
    def job(self, target: Target, manifest: Manifest) -> Iterator[Job]:
        """Write the draft, and give a job for it that names no samples yet."""
        with written(target, manifest, self.suffix) as path, open_model(path) as draft:
            subject = Subject(target.model if target.companion else draft, draft, manifest)
            engine = manifest.quantized_engine
            yield Job((subject,), engine, self.libraries, self.timeout, name=self.name)


@contextlib.contextmanager
def written(target: Target, manifest: Manifest, suffix: str) -> Iterator[Path]:
    """Write the draft into a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        path = Path(folder, f"draft{suffix}")
        target.write(manifest, path)
        yield path


def check_outputs(executor: Executor, job: Job) -> tuple[list[SampleCheck], list[str]]:
    """Hold the job's samples to their recorded outputs, on this machine. Also return notes."""
    (subject,), results, engines = job.subjects, [], set()
    with executor.run(job) as reply:
        for trial in reply.trials:
            results.append(
                checked("local", subject.manifest, trial, reply.started.quantized_engine)
            )
            engines.add(trial.engine)
    return results, list(subject.model.stand_in_notes(engines))


def verdict_line(result: SampleCheck) -> str:
    return f"{sample_place(result.method, result.sample)}: {result.status}: {result.detail}"
