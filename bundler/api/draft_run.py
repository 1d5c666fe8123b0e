"""Runs a draft's samples from a temporary file, to check some and to record others."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bundler.support.temporary import shown_as
from bundler.targets.base import Target
from mobile_runtime.api import checked, run_samples
from mobile_runtime.checks import fault_reasons
from mobile_runtime.formats import open_model
from mobile_runtime.host import Executor, Job, Subject
from mobile_runtime.manifest import Manifest
from mobile_runtime.support import DEFAULT_TIMEOUT
from mobile_runtime.verdicts import Reason
from mobile_runtime.wire import SampleCheck


@dataclass(frozen=True)
class DraftRun:
    suffix: str  # of the format to run
    name: str  # of the model, in messages
    libraries: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT

    @contextlib.contextmanager
    def job(self, target: Target, manifest: Manifest) -> Iterator[Job]:
        """Write the draft to a temporary file, and yield a job for it with no samples selected."""
        with written(target, manifest, self.suffix) as path, open_model(path) as draft:
            subject = Subject(target.model if target.companion else draft, draft, manifest)
            engine = manifest.quantized_engine
            with shown_as(path, self.name):
                yield Job((subject,), engine, self.libraries, self.timeout, name=self.name)


@contextlib.contextmanager
def written(target: Target, manifest: Manifest, suffix: str) -> Iterator[Path]:
    """Write the draft into a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        path = Path(folder, f"draft{suffix}")
        target.write(manifest, path)
        yield path


def check_outputs(
    executor: Executor, job: Job
) -> tuple[list[SampleCheck], list[str], list[Reason]]:
    """Check the job's samples on this machine. Also return notes, and faults such as NaN."""
    (subject,), results, engines, faults = job.subjects, [], set(), list[Reason]()
    with run_samples(executor, job) as reply:
        for trial in reply.trials:
            results.append(
                checked("local", subject.manifest, trial, reply.started.quantized_engine)
            )
            faults += fault_reasons(subject.model, subject.manifest, trial)
            engines.add(trial.engine)
    return results, list(subject.model.stand_in_notes(engines)), faults
