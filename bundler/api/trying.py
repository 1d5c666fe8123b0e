"""Runs a draft's samples in a worker process, from a temporary file."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from bundler.api.save import save
from bundler.targets.draft import Draft
from inflaters.errors import CheckError
from mobile_runtime.api.record import record_outputs, tasks_for, through_worker
from mobile_runtime.api.verify import judge
from mobile_runtime.formats.traits import Precision
from mobile_runtime.host.devices.local import Local
from mobile_runtime.host.jobs import model_file
from mobile_runtime.manifest.model import Key, Manifest
from mobile_runtime.support.limits import DEFAULT_TIMEOUT
from mobile_runtime.support.progress import Progress
from mobile_runtime.wire.protocol import Job, Subject


@dataclass(frozen=True)
class Trying:
    suffix: str  # of the format to run
    name: str  # of the model, in messages
    progress: Progress
    model: str | None = None  # the file that a companion is for
    libraries: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT

    def run(self, draft: Draft, record: Sequence[Key], check: Collection[Key] = ()) -> list[str]:
        """Holds some samples to their outputs, and records those of others. Returns notes."""
        manifest = draft.manifest
        with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
            path = Path(folder, f"draft{self.suffix}")
            save(draft.model(), path)
            samples = model_file(path)
            model = model_file(self.model) if self.model else samples
            job = Job((Subject(model, samples),), None, "", self.libraries, self.timeout)
            run, notes = through_worker(Local(), job, manifest, self.progress, self.name), []
            if check:
                with run(tasks_for(manifest, check), manifest.quantized_engine) as (engine, trials):
                    verdicts = [(t.method, t.index, *judge(manifest, t, engine)) for t in trials]
                notes += _complaints(manifest, verdicts)
            if record:
                precision = Precision.of_file(model.path)
                manifest, more = record_outputs(manifest, record, precision, run)
                draft.store(manifest)
                notes += more
        return notes


def _complaints(manifest: Manifest, verdicts: Sequence[tuple[str, int, str, str]]) -> list[str]:
    failed, partial = [], []
    for method, index, status, detail in verdicts:
        line = f"{manifest.method(method).place(index)}: {status}: {detail}"
        if status in ("shapes only", "unchecked"):
            partial.append(f"{line}.")
        elif status != "ok":
            failed.append(f"  {line}")
    if failed:
        raise CheckError(
            "\n".join(
                ["The model does not give the recorded answers, so nothing was written.", *failed]
            )
        )
    return partial
