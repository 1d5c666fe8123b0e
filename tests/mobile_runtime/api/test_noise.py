"""Timing on a machine that other work shares."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from msgspec.structs import replace

import bundler
import inflaters
import mobile_runtime
from mobile_runtime.api import benchmark
from mobile_runtime.stats.ratios import is_settled
from tests.support.commands import python
from tests.support.hosts import linux_only
from tests.support.models import Identity, defined, script
from tests.support.timings import judged_row, noisy, timing


def test_waits_for_a_cpu_stay_in_the_times_and_out_of_the_ratio():
    old, new = timing([[1000] * 9] * 6), timing([[5030] * 9] * 6)
    new = replace(new, processes=[replace(x, waits_us=[4000] * 9) for x in new.processes])
    row = judged_row(old, new, "5%")
    assert (row.ratio, row.mean_ratio) == pytest.approx((1.03, 1.03))
    assert (row.too_slow, row.new.median_us) == (False, 5030)


@pytest.mark.tools
@pytest.mark.parametrize("device", ["local", "native"])
def test_workers_tell_how_long_other_work_had_their_cpu(device, runner, ptl):
    source = "def forward(self, x):\n  for _ in range(100):\n    x = x.sin()\n  return x\n"
    bundler.save(bundler.bundle(defined(source), [(inflaters.randn(200_000),)]), ptl)
    cpu = min(os.sched_getaffinity(0))
    options = {"device": device, "runner": runner if device == "native" else None, "cpus": [cpu]}
    with subprocess.Popen(
        [sys.executable, "-c", "while True: pass"], start_new_session=True
    ) as other:
        try:
            os.sched_setaffinity(other.pid, [cpu])
            result = mobile_runtime.compare(ptl, ptl, processes=1, warmup=0, runs=3, **options)
        finally:
            other.kill()
    (process,) = result.results[0].new.processes
    assert 0 < sum(process.waits_us) < sum(process.times_us)
    bundler.save(bundler.bundle(script(Identity()), [(torch.ones(1),)]), ptl)
    result = mobile_runtime.compare(ptl, ptl, threads=2, processes=1, runs=1, **options)
    assert result.results[0].new.processes[0].waits_us == []  # it could be waiting for its own


@pytest.mark.parametrize(("factor", "settled"), [(0.97, True), (1.01, False), (1.05, True)])
def test_a_ratio_near_the_limit_is_not_settled(factor, settled):
    generator = np.random.default_rng(0)
    old, new = timing(noisy(generator)), timing(noisy(generator) * factor)
    assert is_settled(old, new, 1, 0.01) is settled


@pytest.mark.slow
def test_only_a_sample_in_doubt_gets_more_processes(ptl, monkeypatch):
    samples = [bundler.Sample((torch.full((1,), float(i)),), name=x) for i, x in enumerate("ab")]
    bundler.save(bundler.bundle(script(Identity()), samples), ptl)
    monkeypatch.setattr("mobile_runtime.api.compare._PROCESSES", 4)
    monkeypatch.setattr(benchmark, "is_settled", lambda old, *_: old.sample == "a")
    rows = mobile_runtime.compare(ptl, ptl, max_slowdown=9, seconds=0).results
    assert [(row.new.sample, len(row.new.processes)) for row in rows] == [("a", 4), ("b", 32)]


_FAULTS = """
import resource, numpy
from concurrent.futures import ThreadPoolExecutor
from mobile_runtime.worker import memory

def faults():
    memory.keep_threads_heaps()
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        [numpy.ones(2**20, numpy.uint8) for _ in range(150)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

memory.keep_freed_memory()
print(ThreadPoolExecutor(1).submit(faults).result())
"""


@linux_only("it is about glibc's allocator")
def test_a_thread_keeps_more_freed_memory_than_one_heap_holds():
    assert int(python("-c", _FAULTS).stdout) < 20
