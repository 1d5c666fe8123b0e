"""Finds the names of a model's kernels and backends in an app's native libraries, read as data.

ExecuTorch registers each under a plain C string, so a name that is absent cannot be registered.
"""

import collections
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from bundler.size.records import AppCheck, Size
from inflaters.errors import FormatError
from mobile_runtime.formats import MODEL_FORMATS, parsing
from mobile_runtime.support import reading

_ELF, _ZIP = b"\x7fELF", b"PK\3\4"
_PIECE = 1 << 22
_LIBRARY_FOLDERS = ("lib", "jni")  # of an APK or AAB, and of an AAR; each has a folder for each ABI
_USES_EXECUTORCH = b"executorch"
_RUNTIME = b"executorch_prim::"  # the runtime's own operators start with this
_LIBTORCH = b"(Tensor self"  # from its schemas; it has many of the same names, for its own kernels
_ATEN_KERNEL = re.compile(rb"aten::[\w.]{1,100}\0")
_LONGEST_KERNEL = 107  # bytes of such a match

_NO_RUNTIME = (
    "no library in it is ExecuTorch's runtime alone, without libtorch. "
    "Name the library that runs the model, or use --ops-allowed and --backends-allowed"
)
_NOT_EXECUTORCH = (
    "PyTorch's libraries can name operators that a selective build left out. "
    "Pass the build's list to --ops-allowed instead"
)


def check_app(app: Path, size: Size) -> list[AppCheck]:
    """Return what the app lacks for this model, for each ABI that has ExecuTorch."""
    kernels = [*size.operators, *size.sample_operators]
    everything = _names_by_abi(app, [*kernels, *size.backends])
    by_abi = _with_runtime(everything)
    if not MODEL_FORMATS[size.format].kernel_names:
        return [AppCheck(app=str(app), abi=None, unknown=_NOT_EXECUTORCH)]
    return [
        AppCheck(
            app=str(app),
            abi=abi,
            missing_operators=[name for name in kernels if _c_string(name) not in found],
            missing_backends=[name for name in size.backends if _c_string(name) not in found],
            other_abis=[other for other in everything if other and other not in by_abi],
        )
        if _RUNTIME in found
        else AppCheck(app=str(app), abi=abi, unknown=_NO_RUNTIME)
        for abi, found in by_abi.items()
    ]


def kernels_in(app: Path) -> set[str]:
    """Return the ATen kernels that the app names for every ABI that has ExecuTorch."""
    common = set.intersection(*_with_runtime(_names_by_abi(app, ())).values())
    return {name[:-1].decode() for name in common if _ATEN_KERNEL.fullmatch(name)}


def _with_runtime(by_abi: dict[str | None, set[bytes]]) -> dict[str | None, set[bytes]]:
    """Return the ABIs that have ExecuTorch, or all if none has.

    Gradle packs every ABI that any library has, and fbjni has more of them than ExecuTorch.
    """
    return {abi: found for abi, found in by_abi.items() if _RUNTIME in found} or by_abi


def _names_by_abi(app: Path, names: Iterable[str]) -> dict[str | None, set[bytes]]:
    """Return those of `names`, and all ATen kernels, that each ABI's ExecuTorch libraries hold."""
    wanted = {_USES_EXECUTORCH, _RUNTIME, _LIBTORCH, *map(_c_string, names)}
    by_abi: dict[str | None, set[bytes]] = collections.defaultdict(set)
    with reading(app) as file, parsing(str(app)):
        for abi, library in _libraries(file, app):
            found = _search(library, wanted)
            by_abi[abi] |= found if _USES_EXECUTORCH in found and _LIBTORCH not in found else set()
    if not by_abi:
        raise FormatError(
            f"{app} has no native library. Of split APKs, name the one for an ABI, such as "
            "split_config.arm64_v8a.apk."
        )
    return by_abi


def _c_string(name: str) -> bytes:
    """Return the name with its terminating zero. Nothing marks where a C string starts."""
    return name.encode() + b"\0"


def _libraries(file: IO[bytes], app: Path) -> Iterator[tuple[str | None, IO[bytes]]]:
    """Yield each library that the app would install, with its ABI."""
    magic = file.read(len(_ELF))
    if magic == _ELF:
        yield None, file
        return
    if magic != _ZIP:
        raise FormatError(
            f"{app} is not an APK, AAB, AAR or ELF library. Name one of those, such as "
            "libexecutorch.so; for any other build, use --ops-allowed and --backends-allowed."
        )
    with zipfile.ZipFile(file) as archive:
        for name in sorted(archive.namelist()):
            path = PurePosixPath(name)
            *module, folder = path.parent.parent.parts or ("",)  # an AAB has base/lib/ABI
            installed = folder in _LIBRARY_FOLDERS and len(module) <= 1 and module != ["assets"]
            if installed and path.suffix == ".so":
                with archive.open(name) as library:
                    yield path.parent.name, library


def _search(library: IO[bytes], wanted: set[bytes]) -> set[bytes]:
    found, tail, overlap = set[bytes](), b"", max(_LONGEST_KERNEL, *map(len, wanted))
    while piece := library.read(_PIECE):
        data = tail + piece
        found |= {text for text in wanted - found if text in data}
        found.update(_ATEN_KERNEL.findall(data))
        tail = data[-overlap:]
    return found
