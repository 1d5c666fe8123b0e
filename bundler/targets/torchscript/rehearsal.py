"""Records a draft's outputs in this process, on throwaway copies of it."""

import contextlib
import io
from collections.abc import Iterator

import torch

from bundler.targets.torchscript import private
from bundler.targets.torchscript.private import Module
from mobile_runtime.api.record import record_outputs
from mobile_runtime.formats.torchscript.zipped import ZipContainer
from mobile_runtime.formats.traits import Precision
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.support.progress import Progress
from mobile_runtime.support.torch_errors import quiet_torch
from mobile_runtime.wire.protocol import Task
from mobile_runtime.wire.trials import Trial
from mobile_runtime.worker.driver import Runner
from mobile_runtime.worker.engines import Source
from mobile_runtime.worker.engines.torchscript import quantized_engine


def rehearse(module: Module, manifest: Manifest, progress: Progress) -> tuple[Manifest, list[str]]:
    archive = private.serialise(module)

    def trials(tasks: list[Task]) -> Iterator[Trial]:
        runner = Runner(*[Source(archive, "jit")] * 2)
        for task, index in runner.calls(tasks):
            progress(f"Running {manifest.method(task.method).place(index)}")
            yield runner.run(task, index)

    @contextlib.contextmanager
    def run(tasks: list[Task], wanted: str) -> Iterator[tuple[str, Iterator[Trial]]]:
        with (
            quantized_engine(wanted) as engine,
            torch.random.fork_rng(devices=[]),
            private.unoptimised(),
            torch.no_grad(),
            quiet_torch(),
        ):
            yield engine, trials(tasks)

    precision = Precision.of(ZipContainer(io.BytesIO(archive), "the model"))
    return record_outputs(manifest, list(manifest.samples()), precision, run)
