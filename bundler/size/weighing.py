"""`measure`: one model's bytes, part by part."""

import collections
import os
import zlib
from collections.abc import Iterator
from typing import IO

from bundler.size.advice import advise
from bundler.size.parts import Ledger
from bundler.size.records import Size
from inflaters.errors import FormatError
from mobile_runtime.formats import ModelInfo, open_model
from mobile_runtime.manifest import GENERATOR
from mobile_runtime.support import PathLike

_PIECE, _WORKERS = 1 << 21, 4
_HEAVY_KERNELS = {f"aten::{name}.out" for name in ("addmm", "bmm", "convolution", "linear", "mm")}


def measure(path: PathLike, *, download: bool = True) -> Size:
    """A model file's `total` bytes, the `parts` that add up to them, its `operators` and `advice`.

    download: also estimate the bytes that a store would send, which reads the whole file.
    """
    with open_model(path) as model:
        container, ledger = model.container, Ledger(model.container, model.size)
        own, for_samples = set[str](), set[str]()
        for function, operators in container.operators.items():
            is_added = function in model.added_methods or function.startswith(GENERATOR)
            (for_samples if is_added else own).update(operators)
        needs, planned = container.requirements(), container.planned_memory()
        return Size(
            model=os.fspath(path),
            format=model.format.name,
            bytecode_version=needs.bytecode_version,
            oldest_runtime=needs.oldest_runtime,
            total=model.size,
            download=deflated_size(model.file) if download else None,
            parts=dict(sorted(ledger.parts.items())),
            substance=dict(sorted(ledger.normalized_sizes.items())),
            operators=sorted(own),
            sample_operators=sorted(for_samples - own),
            advice=advise(container, ledger),
            external_tensors=len(container.external_names()),
            planned_memory=planned,
            sample_memory=dict(_arenas(model)) if planned else {},
            backends=sorted(container.backends()),
            warnings=list(_warnings(model, own if planned else set())),
        )


def _arenas(model: ModelInfo) -> Iterator[tuple[str, int]]:
    manifest = model.bundle.manifest
    for key, sample in manifest.samples().items():
        if size := model.container.sample_memory(*key):
            call = f", call {sample.step.position}" if sample.step else ""
            yield manifest.place(key) + call, size


def _warnings(model: ModelInfo, kernels: set[str]) -> Iterator[str]:
    if not model.is_companion:
        try:
            model.check_is_model()
        except FormatError as error:
            yield " ".join(str(error).splitlines())
    if heavy := sorted(kernels & _HEAVY_KERNELS):
        yield (
            f"Heavy operators run outside any delegate, which can be far slower: "
            f"{', '.join(heavy)}. Lower them with a partitioner, such as XNNPACK's."
        )


def deflated_size(file: IO[bytes]) -> int:
    """Return gzip's size within a thousandth. It is deflated in pieces, on several cores."""
    from concurrent.futures import Future, ThreadPoolExecutor

    def sizes() -> Iterator[int]:
        file.seek(0)
        with ThreadPoolExecutor(_WORKERS) as pool:
            pending: collections.deque[Future[bytes]] = collections.deque()
            while piece := file.read(_PIECE):
                pending.append(pool.submit(zlib.compress, piece, 6, -15))
                if len(pending) > _WORKERS:
                    yield len(pending.popleft().result())
            yield from (len(future.result()) for future in pending)

    return sum(sizes())
