"""Compares the answers of models that run on a device, but cannot be timed there.

Most shipped lite files are such on `local`, where plain operators stand in for XNNPACK's.
"""

from collections.abc import Iterator

from bundler.gate.config import GateConfig
from bundler.gate.versions import Version
from mobile_runtime.api import compare_answers, open_job
from mobile_runtime.host import OnDevice, chosen_keys, parse_devices
from mobile_runtime.support import DEFAULT_TIMEOUT, Progress
from mobile_runtime.wire import Answers, Row


def answers_of(
    old: Version, new: Version, samples: str, config: GateConfig, progress: Progress
) -> Iterator[tuple[Row, Answers]]:
    """Run both on `samples`, on each device. Raise if any of them cannot."""
    running = config.running
    timeout = running.get("timeout", DEFAULT_TIMEOUT)
    with open_job(old.path, new.path, samples, running["load_library"], timeout) as job:
        subject = job.subjects[0]
        for device in parse_devices(running["device"], running["runner"]):
            executor = OnDevice(progress, device)
            keys = chosen_keys(executor, job, subject, subject.select(None, None))
            found = compare_answers(executor, job.running(keys, keys), config.checks)
            for method, index in keys:
                label = subject.manifest.method(method).label(index)
                row = Row(device=device.name, method=method, sample=label, index=index)
                yield row, found[method, index][0]
