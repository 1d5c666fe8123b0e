"""Watches the samples of which a file does not show whether they run in training mode.

That is so for batch norm behind a branch, and in a file without source.
"""

import contextlib
from dataclasses import dataclass, replace

from msgspec import structs

from inflaters.errors import Error
from mobile_runtime.checks.faults import TRAINING_MODE, fault_reasons
from mobile_runtime.formats.precision import BATCH_NORM
from mobile_runtime.host.jobs import Job, Subject
from mobile_runtime.host.on_device import OnDevice
from mobile_runtime.manifest.model import Key
from mobile_runtime.support.progress import Progress
from mobile_runtime.verdicts.reasons import Reason, reason
from mobile_runtime.wire.protocol import Probing
from mobile_runtime.wire.trials import Trial


@dataclass(frozen=True)
class Watched:
    subject: Subject
    seen: dict[Key, tuple[str, ...]]  # for each sample in doubt; empty if its probe failed

    def faults(self, trial: Trial) -> list[Reason]:
        """Return the faults of a trial, on any device."""
        manifest, seen = self.subject.manifest, self.seen.get(trial.key)
        faults = fault_reasons(self.subject.model, manifest, trial, seen or ())
        if seen == () and trial.error is None:
            message = (
                f"{manifest.place(trial.key)}: its batch norm may be in training mode, which shows "
                "only on `local`, where it did not run. If you called eval(), pass "
                f"--allow {TRAINING_MODE}."
            )
            faults.append(structs.replace(reason(TRAINING_MODE, message), outcome="partial"))
        return faults


def watch(job: Job, progress: Progress) -> Watched:
    """Probe the job's doubtful samples on this machine, as only Python can watch operators."""
    (subject,) = job.subjects
    keys = [key for key in subject.keys if _in_doubt(subject, key)]
    seen = dict.fromkeys(keys, tuple[str, ...]())
    if keys:
        probed = replace(subject, keys=keys, ways=[Probing(1, 0)] * len(keys))
        with (
            contextlib.suppress(Error),
            OnDevice(progress).run(replace(job, subjects=(probed,))) as reply,
        ):
            seen |= {trial.key: trial.seen for trial in reply.trials}
    return Watched(subject, seen)


def _in_doubt(subject: Subject, key: Key) -> bool:
    behaviours = map(subject.model.precision.behaviour, subject.manifest.methods_of(key))
    return any(BATCH_NORM in own.possibly - own.surely for own in behaviours)
