"""`measure`: one model's bytes, part by part."""

import collections
import contextlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from bundler.size.advice import advise
from bundler.size.parts import Ledger
from bundler.size.programs import delegate_weights, planned_tensors
from bundler.size.records import WEIGHT_FILES, Size
from inflaters.errors import FormatError, MissingFileError
from mobile_runtime.formats import ModelInfo, open_model
from mobile_runtime.manifest import GENERATOR
from mobile_runtime.support import PathLike, reading

_PIECE, _WORKERS = 1 << 21, 4
_HEAVY_KERNELS = {f"aten::{name}.out" for name in ("addmm", "bmm", "convolution", "linear", "mm")}


def measure(path: PathLike, *, download: bool = True, stripped: bool = False) -> Size:
    """Measure a model file: its `total` bytes, its `parts`, its `operators`, and `advice`.

    The .ptd files that hold a program's weights count too.

    download: also estimate the compressed size. This reads the whole file.
    stripped: also give the size without samples, which writes a temporary copy.
    """
    with open_model(path) as model:
        container, ledger = model.container, Ledger(model.container, model.size)
        own, for_samples = set[str](), set[str]()
        for function, operators in container.operators.items():
            is_added = function in model.added_methods or function.startswith(GENERATOR)
            (for_samples if is_added else own).update(operators)
        needs, planned = container.requirements(), container.planned_memory()
        weights, unloadable = _weight_files(model), _why_unloadable(model)
        ptd_bytes = sum(file.stat().st_size for file in weights)
        parts = ledger.parts | ({WEIGHT_FILES: ptd_bytes} if weights else {})
        return Size(
            model=os.fspath(path),
            format=model.format.name,
            bytecode_version=needs.bytecode_version,
            oldest_runtime=needs.oldest_runtime,
            total=model.size + ptd_bytes,
            ptd_bytes=ptd_bytes,
            stripped=_stripped(model) if stripped else None,
            download=sum(map(_download, [Path(path), *weights])) if download else None,
            parts=dict(sorted(parts.items())),
            substance=dict(sorted(ledger.normalized_sizes.items())),
            operators=sorted(own),
            sample_operators=sorted(for_samples - own),
            advice=advise(container, ledger),
            external_tensors=0 if weights else len(container.external_names()),
            planned_memory=planned,
            delegate_weights=delegate_weights(model),
            planned_tensors=planned_tensors(model),
            sample_memory=dict(_arenas(model)) if planned else {},
            backends=sorted(container.backends()),
            warnings=[*filter(None, [unloadable]), *_warnings(own if planned else set())],
            unloadable=unloadable,
        )


def _arenas(model: ModelInfo) -> Iterator[tuple[str, int]]:
    manifest = model.bundle.manifest
    for key, sample in manifest.samples().items():
        if size := model.container.sample_memory(*key):
            call = f", call {sample.step.position}" if sample.step else ""
            yield manifest.place(key) + call, size


def _weight_files(model: ModelInfo) -> list[Path]:
    with contextlib.suppress(MissingFileError):  # which `external_tensors` then tells
        return [file for file in model.weights.values() if isinstance(file, Path)]
    return []


def _stripped(model: ModelInfo) -> int:
    from bundler.size.stripping import stripped_size  # which needs NumPy

    return stripped_size(model)


def _why_unloadable(model: ModelInfo) -> str | None:
    try:
        if not model.is_companion:
            model.check_is_model()
    except FormatError as error:
        return " ".join(str(error).splitlines())
    return None


def _warnings(kernels: set[str]) -> Iterator[str]:
    if heavy := sorted(kernels & _HEAVY_KERNELS):
        yield (
            f"Heavy operators run outside any delegate, which can be far slower: "
            f"{', '.join(heavy)}. Lower them with a partitioner, such as XNNPACK's."
        )


def _download(path: Path) -> int:
    """Estimate the gzipped size to within 0.1%, by deflating pieces on several cores."""
    from concurrent.futures import Future, ThreadPoolExecutor

    def sizes() -> Iterator[int]:
        with reading(path) as file, ThreadPoolExecutor(_WORKERS) as pool:
            pending: collections.deque[Future[bytes]] = collections.deque()
            while piece := file.read(_PIECE):
                pending.append(pool.submit(zlib.compress, piece, 6, -15))
                if len(pending) > _WORKERS:
                    yield len(pending.popleft().result())
            yield from (len(future.result()) for future in pending)

    return sum(sizes())
