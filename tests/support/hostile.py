"""Manifests that our own writer would never give."""

import zlib
from collections.abc import Callable, Sequence

from mobile_runtime.manifest.model import FOOTER, MAGIC
from mobile_runtime.support.tables import Field, Ref, Tables


def sealed(manifest: bytes, payload: bytes = b"") -> bytes:
    """A bundle with a checksum that fits, as a careless or hostile writer would give it."""
    packed = zlib.compress(manifest, 6, -15)
    return payload + packed + FOOTER.pack(len(packed), zlib.crc32(packed), MAGIC)


def manifest(argument: Callable[[Tables], Ref], samples: int = 1, version: int = 1) -> bytes:
    """Of forward(x). Slots follow schema.fbs."""
    tables = Tables()
    sample = tables.table(None, None, tables.refs([argument(tables)]))
    name, *texts = map(tables.text, ("forward", "x", "Tensor"))
    method = tables.table(name, *(tables.refs([x]) for x in texts), tables.refs([sample] * samples))
    return tables.file(tables.table(("I", version), tables.refs([method])), b"none")


def tensor(dtype: int, shape: Sequence[int], recipe: Sequence[int]) -> Callable[[Tables], Ref]:
    def write(tables: Tables) -> Ref:
        strides = [1] * len(shape)
        for axis in reversed(range(len(shape) - 1)):
            strides[axis] = strides[axis + 1] * shape[axis + 1] % 2**63
        numbers = (tables.numbers("q", x) for x in (shape, strides, recipe))
        return tables.table(("B", 6), None, None, None, None, tables.table(("B", dtype), *numbers))

    return write


def nested(depth: int, width: int) -> Callable[[Tables], Ref]:
    """Lists in lists, all items of one being the same table."""

    def write(tables: Tables) -> Ref:
        value, blanks = tables.table(), list[Field]([None] * 5)
        for _ in range(depth):
            value = tables.table(("B", 8), *blanks, tables.refs([value] * width))
        return value

    return write
