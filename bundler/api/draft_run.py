"""Runs a draft's samples from a temporary file, to check some and to record others."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bundler.targets.base import Target
from inflaters.errors import CheckError
from mobile_runtime.api.record import record_outputs
from mobile_runtime.checks.judge import judge
from mobile_runtime.formats.table import open_model
from mobile_runtime.host.executors import Executor
from mobile_runtime.host.jobs import Job, Subject
from mobile_runtime.manifest.model import Key, Manifest
from mobile_runtime.support.limits import DEFAULT_TIMEOUT


@dataclass(frozen=True)
class DraftRun:
    executor: Executor
    suffix: str  # of the format to run
    name: str  # of the model, in messages
    libraries: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT

    def recorded(
        self, target: Target, manifest: Manifest, record: Sequence[Key], check: Sequence[Key] = ()
    ) -> tuple[Manifest, list[str]]:
        """Hold some samples to their outputs, and record those of others. Also return notes."""
        with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
            path = Path(folder, f"draft{self.suffix}")
            target.write(manifest, path)
            with open_model(path) as draft:
                subject = Subject(target.model if target.companion else draft, draft, manifest)
                job = Job(
                    (subject,),
                    manifest.quantized_engine,
                    self.libraries,
                    self.timeout,
                    name=self.name,
                )
                notes = self._checked(job.running(check)) if check else []
                if record:
                    manifest, more = record_outputs(self.executor, job.running(record))
                    notes += more
        return manifest, list(dict.fromkeys(notes))

    def _checked(self, job: Job) -> list[str]:
        """Raise if any sample fails. Return a note on each that was only partly checked."""
        manifest, failed, partial = job.subjects[0].manifest, [], []
        with self.executor.run(job) as reply:
            for trial in reply.trials:
                judgement = judge(manifest, trial, reply.started.quantized_engine)
                place = manifest.method(trial.method).place(trial.index)
                line = f"{place}: {judgement.status}: {judgement.detail}"
                partial += job.subjects[0].model.stand_in_notes([trial.engine])
                if not judgement.passes:
                    failed.append(f"  {line}")
                elif judgement.status != "ok":
                    partial.append(f"{line}.")
        if failed:
            heading = "The model does not give the recorded answers, so nothing was written."
            raise CheckError("\n".join([heading, *failed]))
        return partial
