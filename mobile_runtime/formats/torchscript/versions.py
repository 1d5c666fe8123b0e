"""Which releases of the lite interpreter can load a file, as far as its format tells."""

from collections.abc import Collection, Iterable

Release = tuple[int, int]
NEWEST_ZIP = 8  # the bytecode version that torch writes into a zip
UNNUMBERED = 3  # the version of bytecode that states none
OLDEST = 4  # that any runtime since 1.11 loads
# The first release that reads each bytecode version. The lite packages for phones began with 1.9.
_BY_BYTECODE = {4: (1, 9), 5: (1, 9), 6: (1, 10), 7: (1, 10), 8: (1, 11), 9: (1, 12)}
FLATBUFFERS = (1, 13)
STRING_TABLES = (1, 12)  # older runtimes stumble over debug records that have one
SAMPLES = (1, 11)  # the first in which a method can call another
_BY_OPERATOR = {
    "aten::view_copy.dtype": (1, 12),
    "aten::set_.source_Tensor_storage_offset": (1, 12),
}
_BY_DTYPE = {
    **dict.fromkeys(("float8_e5m2", "float8_e4m3fn"), (2, 1)),
    **dict.fromkeys(("float8_e5m2fnuz", "float8_e4m3fnuz"), (2, 2)),
    **dict.fromkeys(("uint16", "uint32", "uint64"), (2, 3)),
}


def oldest_release(
    bytecode_version: int, operators: Collection[str] = (), dtypes: Iterable[str] = ()
) -> Release:
    """Return the first lite release that has this bytecode version, these operators and dtypes.

    Only the operators that samples use are known here.
    """
    known = min(max(bytecode_version, OLDEST), max(_BY_BYTECODE))
    needs = [release for name, release in _BY_OPERATOR.items() if name in operators]
    needs += [_BY_DTYPE[name] for name in dtypes if name in _BY_DTYPE]
    return max([_BY_BYTECODE[known], *needs])


def release_text(release: Release) -> str:
    return ".".join(map(str, release))
