"""`measure`: one model's bytes, part by part."""

import collections
import os
import zlib
from collections.abc import Iterator

from bundler.size.advice import advise
from bundler.size.parts import Ledger
from bundler.size.records import Size
from mobile_runtime.formats import open_container
from mobile_runtime.formats.executorch.pte import PteContainer
from mobile_runtime.manifest.model import ACCESSORS, GENERATOR
from mobile_runtime.support.files import PathLike, reading

_PIECE, _WORKERS = 1 << 21, 4


def measure(path: PathLike, *, download: bool = True) -> Size:
    """A model file's `total` bytes, the `parts` that add up to them, its `operators` and `advice`.

    download: also estimate the bytes that a store would send, which reads the whole file.
    """
    with open_container(path) as container:
        total = os.path.getsize(path)
        ledger = Ledger(container, os.fspath(path), total)
        own, for_samples = set[str](), set[str]()
        for function, operators in container.operators().items():
            (for_samples if function.startswith((*ACCESSORS, GENERATOR)) else own).update(operators)
        return Size(
            model=os.fspath(path),
            format=container.format,
            total=total,
            download=_deflated_size(path) if download else None,
            parts=dict(sorted(ledger.parts.items())),
            substance=dict(sorted(ledger.substance.items())),
            operators=sorted(own),
            sample_operators=sorted(for_samples - own),
            advice=advise(container, ledger),
            external_tensors=len(container.external_names())
            if isinstance(container, PteContainer)
            else 0,
            planned_memory=container.planned_memory(),
        )


def _deflated_size(path: PathLike) -> int:
    """As gzip has it by default, to a thousandth: in pieces, so that several cores can help."""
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
