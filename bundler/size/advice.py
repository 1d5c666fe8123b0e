"""Finds bytes that a model could do without, and says how to save them."""

import collections
import hashlib
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator

from bundler.size.parts import Ledger
from bundler.size.records import Advice
from inflaters.dtype_codes import element_size
from mobile_runtime.formats import Container, StoredTensor
from mobile_runtime.support import counted

_WORTH_IT = 256  # bytes; a smaller blob costs hardly more than its own record


def advise(container: Container, ledger: Ledger) -> list[Advice]:
    found = [
        *_debug(container),
        *_duplicates(container, ledger),
        *_slack(container, ledger),
        *_doubles(container, ledger),
        *_raw_samples(ledger),
    ]
    return sorted(found, key=lambda advice: -advice.bytes)


def _debug(container: Container) -> Iterator[Advice]:
    sections = container.droppable_debug_records()
    size = sum(section.size + section.framing for section in sections)
    remedy = "bundler.save leaves them out, and so do `model-bundler add` and `strip`."
    if size:
        message = f"Debug records serve only tracebacks. {remedy}"
        yield Advice(kind="debug records", bytes=size, message=message)
    if paths := container.source_paths():
        yield Advice(
            kind="source paths",
            bytes=sum(map(len, paths)),
            message=f"Debug records give away {counted(len(set(paths)), 'source path')}, such as "
            f"{min(paths, key=lambda path: 'site-packages' in path)}, with code and comments. "
            f"{remedy}",
        )


def _alike(groups: Iterable[list[str]], key: Callable[[str], Hashable]) -> Iterator[list[str]]:
    for group in groups:
        by_key = collections.defaultdict(list)
        for storage in group:
            by_key[key(storage)].append(storage)
        yield from (same for same in by_key.values() if len(same) > 1)


def _duplicates(container: Container, ledger: Ledger) -> Iterator[Advice]:
    def digest(storage: str, chunks: int | None = None) -> bytes:
        total = hashlib.sha256()
        for chunk in itertools.islice(container.chunks(storage), chunks):
            total.update(chunk)
        return total.digest()

    # The cheapest test comes first, so that little but real duplicates is ever read whole.
    owners = ledger.owners | dict.fromkeys(container.delegate_storages(), "delegates/(weights)")
    groups: Iterable[list[str]] = [[s for s in owners if container.size_of(s) >= _WORTH_IT]]
    for key in (container.size_of, lambda storage: digest(storage, 1), digest):
        groups = _alike(groups, key)
    copies = [storage for _, *rest in groups for storage in rest]
    if copies:
        largest = owners[max(copies, key=container.size_in_file)]
        remedy = "Tie them, if they are meant to stay equal."
        if largest.startswith("delegates/"):
            remedy = "A delegate keeps its own copy: delegate all that use the tensor, or none."
        elif container.repeats_constants and largest.startswith("constants/"):
            remedy = "Frozen, packed weights are saved once for each interpreter: save it unfrozen."
        yield Advice(
            kind="duplicates",
            bytes=sum(map(container.size_in_file, copies)),
            message=f"{counted(len(copies), 'tensor')} stored twice, the largest being {largest}. "
            f"{remedy}",
        )


def _distinct_bytes(view: StoredTensor) -> int:
    sizes = (n if step else min(n, 1) for n, step in zip(view.shape, view.strides, strict=True))
    return math.prod(sizes) * element_size(view.dtype)


def _slack(container: Container, ledger: Ledger) -> Iterator[Advice]:
    spare = {}
    for storage, views in ledger.views.items():
        size, used = container.size_in_file(storage), sum(map(_distinct_bytes, views))
        if size > 2 * used + _WORTH_IT and all(view.dtype != "other" for view in views):
            spare[storage] = size - used
    if spare:
        yield Advice(
            kind="views",
            bytes=sum(spare.values()),
            message=f"{counted(len(spare), 'view')} saved with the whole of a much larger tensor, "
            f"such as {ledger.owners[max(spare, key=spare.__getitem__)]}. Call .clone() on it.",
        )


def _doubles(container: Container, ledger: Ledger) -> Iterator[Advice]:
    sizes = {
        storage: container.size_in_file(storage)
        for storage, part in ledger.owners.items()
        if part.endswith(":float64") and container.size_of(storage) >= _WORTH_IT
    }
    if sizes:
        yield Advice(
            kind="float64",
            bytes=sum(sizes.values()) // 2,
            message=f"{counted(len(sizes), 'tensor')} in float64, such as "
            f"{ledger.owners[max(sizes, key=sizes.__getitem__)]}. Call model.float().",
        )


def _raw_samples(ledger: Ledger) -> Iterator[Advice]:
    if ledger.upstream_bytes >= _WORTH_IT:
        yield Advice(
            kind="raw samples",
            bytes=ledger.upstream_bytes,
            message="torch.utils.bundled_inputs stored its samples raw. Drop them with "
            "`model-bundler strip`, or store recipes with `model-bundler add --replace`.",
        )
