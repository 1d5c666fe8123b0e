"""What measuring adds to a call, against a bare C++ loop."""

import os
import select
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import torch

import bundler
from benchmarks import measure
from benchmarks.gating import write
from mobile_runtime.host.devices.local import Local, Native
from mobile_runtime.host.jobs import Job, open_subject
from mobile_runtime.stats.intervals import Estimate
from mobile_runtime.wire import protocol
from mobile_runtime.worker.native.build import build_runner

PIPE = subprocess.PIPE
# A worker's processes are forks, and share some of its luck. So the interval is over workers.
WORKERS, PAIRS, TURN_SECONDS = 15, 10, 0.02


def pairs(
    device: Local, loop: Path, model: Path, count: int, runs: int, batch: int
) -> Iterator[tuple[float, float]]:
    """Our median and the loop's, each from a fresh process.

    A shared core changes its speed twofold within a second. So the two take short turns on one
    core, each held still while the other runs.
    """

    def waiting() -> subprocess.Popen[bytes]:
        command = ["taskset", "-c", "0", str(loop), str(model), str(runs // batch), str(batch)]
        process = subprocess.Popen(
            command, stdin=PIPE, stdout=PIPE, bufsize=0, start_new_session=True
        )
        next(iter(process.stdout or ()))
        os.killpg(process.pid, signal.SIGSTOP)
        os.write(process.stdin.fileno() if process.stdin else -1, b"\n")
        return process

    def loops_turn() -> None:
        if bare.poll() is None:
            os.killpg(worker.pid, signal.SIGSTOP)
            os.killpg(bare.pid, signal.SIGCONT)
            time.sleep(TURN_SECONDS)
            os.killpg(bare.pid, signal.SIGSTOP)
            os.killpg(worker.pid, signal.SIGCONT)

    timing = protocol.Timing(count, 10, runs, 60, None, 0, False)
    launch, bare = device.prepare([str(model)]), waiting()
    with open_subject(model, None) as subject:
        job = Job((subject,), cpus=(0,), threads=1, timing=timing).running([("forward", 0)])
        request = msgspec.json.encode(job.request(launch.paths))
    with subprocess.Popen(
        launch.command,
        stdin=PIPE,
        stdout=PIPE,
        bufsize=0,
        env=launch.environment,
        start_new_session=True,
    ) as worker:
        os.write(worker.stdin.fileno() if worker.stdin else -1, request + b"\n")
        started = False
        while output := worker.stdout:
            if started and not select.select([output], [], [], TURN_SECONDS)[0]:
                loops_turn()
                continue
            if not (line := output.readline()):
                break
            event, started = msgspec.json.decode(line, type=protocol.Event), True
            if isinstance(event, protocol.Timed):
                os.killpg(worker.pid, signal.SIGSTOP)
                bare.send_signal(signal.SIGCONT)
                theirs = float(bare.communicate()[0])
                yield statistics.median(event.subjects[0].times_ns) / 1000, theirs
                bare = waiting()
                os.killpg(worker.pid, signal.SIGCONT)
    bare.kill()
    bare.communicate()


def main() -> None:
    measure.start()
    with tempfile.TemporaryDirectory() as scratch:
        folder, source = Path(scratch), Path(__file__).with_name("bare_loop.cpp")
        runner = build_runner(folder=folder / "ours")
        loop = build_runner(folder=folder / "bare", defines=[f"PROGRAM={source}"], engines=["lite"])
        model, empty = write(folder / "work.ptl", 7, 24, 28), folder / "empty.ptl"
        bundler.save(bundler.bundle(measure.identity(), [(torch.ones(1),)]), empty)
        rows = []
        for device in (Native(runner), Local()):
            times = np.array(
                [list(pairs(device, loop, model, PAIRS, 400, 1)) for _ in range(WORKERS)]
            )
            ours, bare = times[..., 0], times[..., 1]
            estimate = Estimate.of(np.log(ours / bare).mean(axis=1, keepdims=True).tolist())
            low, high = estimate.interval() or (0, np.inf)
            added = statistics.median(a - b for a, b in pairs(device, loop, empty, 9, 10_000, 200))
            ratio = f"{np.exp(estimate.value):.3f} ({low:.3f} to {high:.3f})"
            rows.append(
                (device.name, f"{np.median(bare) / 1000:.2f} ms", ratio, f"{added:+.2f} µs")
            )
    measure.report(("device", "a call", "ours / bare loop", "added to an empty call"), rows)
    print(f"The load average is {os.getloadavg()[1]:.1f}.")


if __name__ == "__main__":
    main()
