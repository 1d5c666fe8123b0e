"""How every benchmark measures file sizes and times calls."""

import io
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.jit.mobile import _load_for_lite_interpreter

import bundler
from bundler.support.text import table


class Identity(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x


def start() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)


def identity() -> Any:
    return torch.jit.script(Identity().eval())


def layers(megabytes: int) -> Any:
    """A scripted model of about that size, in linear layers of 512 by 512."""
    count = round(megabytes * 1e6 / (513 * 512 * 4))
    stack = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(count)))
    return torch.jit.script(stack.eval())


# A small process in between, as a child's peak memory starts at that of its parent.
_WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def process(command: Sequence[object]) -> tuple[float, int]:
    """The seconds that a command takes, and its peak memory in bytes."""
    said = subprocess.check_output([sys.executable, "-c", _WATCHER, *map(str, command)]).split()
    return float(said[0]), 1024 * int(said[1])


def our_saver(model: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ptl")
        bundler.save(model, path)
        return path.read_bytes()


def stock_saver(model: Any) -> bytes:
    return bytes(model.save_to_buffer())


def stock_lite_saver(model: Any) -> bytes:
    return bytes(model._save_to_buffer_for_lite_interpreter())


def growth(bundled: Any, saver: Callable[[Any], bytes]) -> int:
    """Against the same model, through the same saver, without samples."""
    return len(saver(bundled)) - len(saver(identity()))


def getter(bundled: Any, index: int = 0) -> Callable[[], object]:
    """Regenerates one sample on the lite interpreter."""
    module = _load_for_lite_interpreter(io.BytesIO(our_saver(bundled)))._c
    return lambda: module.run_method("get_bundled_input_for_forward", (index,))


def time_ratio(ours: Callable[[], object], theirs: Callable[[], object], pairs: int = 200) -> float:
    """The median ratio over interleaved pairs, which a noisy machine barely moves."""

    def seconds(call: Callable[[], object]) -> float:
        begin = time.perf_counter()
        call()
        return time.perf_counter() - begin

    return statistics.median(seconds(ours) / seconds(theirs) for _ in range(pairs))


def report(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows]
    print("\n".join(table(header, cells, ",".join(header[1:]))), end="\n\n", flush=True)
