"""Ways to run the same maths: on other threads, kernels, runtimes and processors."""

import copy
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mobile_runtime.worker.native.build import build_runner

Tensors = list[torch.Tensor]
# Each takes the eager model, its trace and the samples.
Run = Callable[[Any, Any, Tensors], Tensors]
_ARM64_TORCH = Path(sys.prefix, "devices/2.1.0/torch")  # from .ci/device-tools
_TOOLCHAIN = "set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)\n"
_PLAIN_KERNELS = """
import sys, torch
torch.set_grad_enabled(False)
torch.set_num_threads(1)
torch.backends.quantized.engine = "qnnpack"
model = torch.jit.load(sys.argv[1])
torch.save([model(sample) for sample in torch.load(sys.argv[2])], sys.argv[2])
"""


class _Samples(torch.nn.Module):
    def __init__(self, samples: Tensors) -> None:
        super().__init__()
        self.samples = samples


def four_threads(_: Any, traced: Any, samples: Tensors) -> Tensors:
    torch.set_num_threads(4)
    outputs = [traced(sample) for sample in samples]
    torch.set_num_threads(1)
    return outputs


def frozen(_: Any, traced: Any, samples: Tensors) -> Tensors:
    return list(map(torch.jit.freeze(traced), samples))


def fused_attention(model: Any, _: Any, samples: Tensors) -> Tensors:
    model = copy.deepcopy(model)
    model.model.set_attn_implementation("sdpa")
    return list(map(model, samples))


def channels_last(_: Any, traced: Any, samples: Tensors) -> Tensors:
    return [traced(sample.contiguous(memory_format=torch.channels_last)) for sample in samples]


def without_avx(_: Any, traced: Any, samples: Tensors) -> Tensors:
    with tempfile.TemporaryDirectory() as folder:
        model, tensors = Path(folder, "model.pt"), Path(folder, "tensors.pt")
        traced.save(model)
        torch.save(samples, tensors)
        command = [sys.executable, "-W", "ignore", "-c", _PLAIN_KERNELS, str(model), str(tensors)]
        subprocess.run(["env", "ATEN_CPU_CAPABILITY=default", *command], check=True)
        return list(torch.load(tensors))


def executorch(model: Any, _: Any, samples: Tensors) -> Tensors:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    exported = torch.export.export(model, (samples[0],))
    lowered = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    program = Runtime.get().load_program(lowered.to_executorch().buffer)
    method = program.load_method("forward")
    return [method.execute([sample])[0].clone() for sample in samples]


@functools.cache
def _arm64_program() -> tuple[tempfile.TemporaryDirectory[str], list[str]]:
    scratch = tempfile.TemporaryDirectory()
    folder = Path(scratch.name)
    (folder / "arm64.cmake").write_text(_TOOLCHAIN)
    source = f"PROGRAM={Path(__file__).with_name('arm64.cpp')}"
    program = build_runner(_ARM64_TORCH, folder / "arm64.cmake", folder, [source])
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", "OMP_NUM_THREADS=1"]
    return scratch, [*emulator, "-E", f"LD_LIBRARY_PATH={folder}/lib", str(program)]


def arm64(_: Any, traced: Any, samples: Tensors, *flags: str) -> Tensors:
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{name}" for name in ("model.pt", "samples.pt", "outputs")]
        traced.save(files[0])
        torch.jit.script(_Samples(samples)).save(files[1])
        subprocess.run([*_arm64_program()[1], *files, *flags], check=True)
        values = torch.from_numpy(np.fromfile(files[2], np.float32))
    return list(values.reshape(len(samples), *traced(samples[0]).shape))


def arm64_xnnpack(model: Any, traced: Any, samples: Tensors) -> Tensors:
    return arm64(model, traced, samples, "xnnpack")
