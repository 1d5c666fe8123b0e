"""`load_weights` against torch's unchecked load, on ResNet-50: time, and peak memory."""

import ctypes
import functools
import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageClassification

import bundler
from benchmarks import measure

MODEL = "microsoft/resnet-50"
PAIRS = 41
# The source, and whether the module has a load hook, which calls for a snapshot.
CASES = [
    (source, hooked) for hooked in (False, True) for source in ("state dict", ".pt", ".safetensors")
]


def loaders(folder: str, source: str, hooked: bool) -> list[Callable[[], object]]:
    """Ours and torch's, from the same source into the same module."""
    module = AutoModelForImageClassification.from_config(AutoConfig.from_pretrained(MODEL))
    if hooked:
        module.register_load_state_dict_post_hook(lambda *_: None)
    ours = functools.partial(bundler.load_weights, module)
    if source == "state dict":
        state = torch.load(Path(folder, "weights.pt"))
        return [lambda: ours(state), lambda: module.load_state_dict(state)]
    path = Path(folder, f"weights{source}")
    read: Any = torch.load if source == ".pt" else load_file
    return [lambda: ours(path), lambda: module.load_state_dict(read(path))]


def seconds(call: Callable[[], object]) -> float:
    begin = time.perf_counter()
    call()
    return time.perf_counter() - begin


def resident(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def peak(call: Callable[[], object]) -> int:
    """How far a call raises resident memory, mapped files included. Needs Linux and glibc."""
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed memory unnoticed
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    call()
    return resident("VmHWM") - before


def row(folder: str, source: str, hooked: bool) -> tuple[str, ...]:
    measure.start()
    calls = loaders(folder, source, hooked)
    pairs = [[seconds(call) for call in calls] for _ in range(PAIRS)]
    return (
        source + ", with a hook" * hooked,
        *(f"{1000 * statistics.median(times):.0f} ms" for times in zip(*pairs, strict=True)),
        f"{statistics.median(ours / theirs for ours, theirs in pairs):.2f}",
        *(f"{peak(call) / 1e6:.0f} MB" for call in calls),
    )


def main() -> None:
    state = AutoModelForImageClassification.from_pretrained(MODEL).state_dict()
    print(f"ResNet-50: {sum(tensor.nbytes for tensor in state.values()) / 1e6:.0f} MB of weights")
    with tempfile.TemporaryDirectory() as folder:
        torch.save(state, Path(folder, "weights.pt"))
        save_file(state, Path(folder, "weights.safetensors"))
        # A process for each case, as what one leaves in the allocator changes the next one's time.
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            rows = pool.starmap(functools.partial(row, folder), CASES, chunksize=1)
    measure.report(("source", "ours", "torch", "ours / torch", "our peak", "torch's peak"), rows)


if __name__ == "__main__":
    main()
