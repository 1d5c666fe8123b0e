"""A bundle's outer form, and which stretches of it each argument reads.

`size` needs no more than this, and so is spared the import of NumPy, which doubles its time.
"""

import contextlib
import io
import itertools
import math
import struct
import zlib
from collections.abc import Iterable, Iterator

from inflaters.dtype_codes import NAMES, element_size
from inflaters.errors import FormatError
from inflaters.units import MAX_AXES
from mobile_runtime.manifest import slots
from mobile_runtime.manifest.model import FOOTER, MAGIC, VERSION, ModelDigest, WeightsFile
from mobile_runtime.support.fields import Fields, Pages
from mobile_runtime.support.limits import SMALL_BYTES, Limits

Span = tuple[int, int]  # a start and an end in the payload
_DAMAGE = (ValueError, TypeError, LookupError, struct.error, zlib.error, RecursionError)
_READ = 0  # Op.READ


def is_bundle(blob: bytes) -> bool:
    return len(blob) >= FOOTER.size and blob.endswith(MAGIC)


@contextlib.contextmanager
def opened(blob: bytes, where: str) -> Iterator[tuple[memoryview, Fields]]:
    """Yield the payload and the manifest's root table. Damage in them becomes a `FormatError`."""
    limits = Limits.current()
    try:
        length, checksum, magic = FOOTER.unpack(blob[-FOOTER.size :])
        packed = blob[-FOOTER.size - length : -FOOTER.size]
        if magic != MAGIC or zlib.crc32(packed) != checksum:
            raise ValueError("its manifest fails its checksum")
        most = min(limits.bundle_bytes, max(SMALL_BYTES, limits.expansion * len(packed)))
        data = zlib.decompressobj(-15).decompress(packed, most + 1)
        limits.check_expansion(len(packed), len(data), f"The manifest of {where}")
        limits.check("bundle_bytes", len(data), where)
        root = Pages(io.BytesIO(data)).table()
        version = root.number(slots.Manifest.VERSION)
        if version > VERSION:
            raise FormatError(
                f"{where} has bundle format {version}, and this model-bundler "
                f"reads up to {VERSION}. Upgrade model-bundler."
            )
        methods = root.children(slots.Manifest.METHODS)
        limits.check("samples", sum(x.extent(slots.Method.SAMPLES)[1] for x in methods), where)
        yield memoryview(blob)[: -FOOTER.size - length], root
    except FormatError:
        raise
    except _DAMAGE as error:
        raise FormatError(
            f"The bundle in {where} is damaged: {str(error).rstrip('.')}. "
            "Copy the file again, or drop the bundle with `model-bundler strip`."
        ) from error


def model_digest(root: Fields) -> ModelDigest | None:
    table = root.optional_child(slots.Manifest.MODEL)
    if table is None:
        return None
    weights = frozenset(
        WeightsFile(x.text(slots.WeightsFile.NAME), x.data(slots.WeightsFile.SHA256))
        for x in table.children(slots.ModelDigest.WEIGHTS)
    )
    return ModelDigest(table.data(slots.ModelDigest.PROGRAM), weights)


def recipe_steps(
    numbers: Iterable[int],
) -> Iterator[tuple[int, int, tuple[int, ...], tuple[int, ...]]]:
    """Yield each step's primitive, dtype, shape and parameters."""
    words = iter(numbers)

    def take(count: int) -> tuple[int, ...]:
        taken = tuple(itertools.islice(words, min(count, MAX_AXES + 1)))
        if len(taken) != count:
            raise ValueError("a recipe is cut short")
        return taken

    for op in words:
        yield op, take(1)[0], take(*take(1)), take(*take(1))


def read_span(payload: memoryview, dtype: int, shape: tuple[int, ...], start: int) -> Span:
    end = start + math.prod(shape) * element_size(NAMES[dtype])
    if not 0 <= start <= end <= len(payload):
        raise ValueError("a recipe reads outside the payload")
    return start, end


def argument_spans(blob: bytes, where: str) -> dict[tuple[str, str, str], set[Span]]:
    """Return the stretches that each argument reads, by method, sample and argument."""
    limits = Limits.current()

    def spans(value: Fields, depth: int) -> Iterator[Span]:
        limits.check("depth", depth, where)
        if value.has(slots.Value.TENSOR):
            words = value.child(slots.Value.TENSOR).numbers(slots.Tensor.RECIPE, "q")
            for op, dtype, shape, params in recipe_steps(words):
                if op == _READ:
                    yield read_span(payload, dtype, shape, *params)
        for item in value.children(slots.Value.ITEMS):
            yield from spans(item, depth + 1)

    found: dict[tuple[str, str, str], set[Span]] = {}
    with opened(blob, where) as (payload, root):
        for method in root.children(slots.Manifest.METHODS):
            names = method.texts(slots.Method.ARGUMENT_NAMES)
            for index, sample in enumerate(method.children(slots.Method.SAMPLES)):
                # The steps of a scenario all have its name, so several may share a place.
                place = method.text(slots.Method.NAME), sample.text(slots.Sample.NAME) or str(index)
                for name, value in zip(names, sample.children(slots.Sample.ARGUMENTS), strict=True):
                    found.setdefault((*place, name), set()).update(spans(value, 1))
    return found


def payload_spans(blob: bytes, where: str) -> list[Span]:
    """Return each stretch that a recipe reads, in order."""
    return sorted(set[Span]().union(*argument_spans(blob, where).values()))
