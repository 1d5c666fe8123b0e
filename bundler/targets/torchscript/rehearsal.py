"""Records a draft's outputs in this process, on throwaway copies of it."""

import contextlib
import io
from collections.abc import Iterator

import torch

from bundler.targets.torchscript import private
from bundler.targets.torchscript.private import Module
from mobile_runtime.containers.zipped import ZipContainer
from mobile_runtime.engines import Source
from mobile_runtime.engines.torchscript import quantized_engine
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.protocol import Task
from mobile_runtime.recording import record_outputs
from mobile_runtime.runner import Runner
from mobile_runtime.steps import Step
from mobile_runtime.torch_errors import quiet_torch
from mobile_runtime.traits import Precision
from mobile_runtime.trials import Trial


def rehearse(module: Module, manifest: Manifest, step: Step) -> tuple[Manifest, list[str]]:
    archive = private.serialise(module)

    def trials(tasks: list[Task]) -> Iterator[Trial]:
        runner = Runner(*[Source(archive, "jit")] * 2)
        for task, index in runner.calls(tasks):
            step(f"Running {manifest.method(task.method).place(index)}")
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
