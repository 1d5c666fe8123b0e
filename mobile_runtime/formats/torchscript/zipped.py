"""TorchScript's zip archive. With a bytecode.pkl in it, the lite interpreter can load it too."""

import contextlib
import functools
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

from inflaters.errors import FormatError
from mobile_runtime.formats.container import (
    Container,
    Requirements,
    Section,
    StoredObject,
    parser,
    parsing,
)
from mobile_runtime.formats.torchscript import versions
from mobile_runtime.formats.torchscript.pickles import leading_strings, read_pickle, text_of
from mobile_runtime.formats.torchscript.source import STRING, outline
from mobile_runtime.formats.torchscript.zip_end import ZipEnd
from mobile_runtime.support.fields import CHUNK, Pages
from mobile_runtime.support.limits import Limits

_CALL = re.compile(rf"{STRING}|(?<![\w.])(?:(?:torch|ops\.(\w+))\.(\w+)|(int|float|bool))\(")
_FUNCTION = re.compile(r"^ *def (\w+)", re.MULTILINE)
_STORAGE = re.compile(r"(data|constants|bytecode)/")
DEBUG_RECORD = re.compile(
    r".*\.debug_pkl|traced_inputs.*|(mobile|callstack|delegate)_debug\w*\.pkl"
)
_MANGLE = r"[./]___torch_mangle_\d+"
_NUMBERS = {  # that mean nothing: of classes, and then of variables or of storages
    ".py": re.compile(rf"{_MANGLE}|(?<=[A-Za-z_])\d+".encode()),
    ".pkl": re.compile(rf"{_MANGLE}|(?<=X[\x01-\x20]\0\0\0)\d+".encode()),
}
_PICKLES = {
    "data.pkl": "attributes",
    "constants.pkl": "attributes",
    "bytecode.pkl": "bytecode",
}
_PATH = re.compile(r"^(?:/|[A-Za-z]:\\)[^\n]*?\.py\b")
_HEADER_BYTES = 30  # before a record, besides its name
_LISTING_BYTES = 46  # of a record's entry in the directory, besides its name


class ZipContainer(Container):
    def __init__(self, file: IO[bytes], name: str) -> None:
        self.path = name
        self._zip = zipfile.ZipFile(file)
        # Every record lies in one top folder, whose name means nothing.
        self.records = {info.filename.partition("/")[2]: info for info in self._zip.infolist()}
        if "model.json" in self.records and "data.pkl" not in self.records:
            raise FormatError(
                f"{name} is TorchScript from torch 1.2 or earlier, which is too old to load. "
                "Load and save it with torch 1.4, or script the model again."
            )
        if "archive_format" in self.records or "serialized_exported_program.json" in self.records:
            raise FormatError(
                f"{name} is a .pt2 from torch.export.save, which no phone runs. Make a .pte of it "
                f"with `model-bundler export {name} -o model.pte`."
            )
        if "data.pkl" not in self.records:
            raise FormatError(
                f"{name} is a zip archive, but not a TorchScript model. "
                "Unpack it, or save a model with bundler.save or torch.jit.save."
            )
        if "constants.pkl" not in self.records:
            raise FormatError(
                f"{name} comes from torch.save: it holds a state dict or a Python module, not "
                "TorchScript. Load it, then use torch.jit.script or torch.jit.trace."
            )
        self._check_directory(file)
        self.has_bytecode = self.repeats_constants = "bytecode.pkl" in self.records
        self.has_source = any(re.fullmatch(r"code/.*\.py", name) for name in self.records)

    def _check_directory(self, file: IO[bytes]) -> None:
        """Check the directory, which has no checksum, against the name that each record repeats."""
        entries, pages = self._zip.infolist(), Pages(file)
        self._end = ZipEnd.read(file)
        for info in entries:
            header = pages.read(info.header_offset, _HEADER_BYTES)
            name = pages.read(
                info.header_offset + _HEADER_BYTES, int.from_bytes(header[26:28], "little")
            )
            same = name.decode("utf-8" if info.flag_bits & 0x800 else "cp437") == info.orig_filename
            if not same or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"its directory does not fit the record {info.filename!r}")
        if self._end.count != len(entries):
            raise ValueError("its directory lacks some records")
        Limits.current().check_expansion(pages.size, sum(x.file_size for x in entries), self.path)

    @functools.cached_property
    @parser
    def root(self) -> StoredObject:
        Limits.current().check("bundle_bytes", self.size_of("data.pkl"), self.path)
        root = read_pickle(self.read("data.pkl"), "data")
        if not isinstance(root, StoredObject):
            raise ValueError("data.pkl holds no module")
        return root

    @parser
    def size_of(self, storage: str) -> int:
        return self.records[storage].file_size

    @parser
    def size_in_file(self, storage: str) -> int:
        return self.records[storage].compress_size

    @parser
    def read(self, storage: str) -> bytes:
        with self.open(storage) as record:  # with a size, so as not to inflate more than is claimed
            return record.read(self.size_of(storage) + 1)

    def open(self, name: str) -> IO[bytes]:
        return self._zip.open(self.records[name])

    def extra_files(self) -> dict[str, bytes]:
        names = [name for name in self.records if name.startswith("extra/")]
        return {name.removeprefix("extra/"): self.read(name) for name in names}

    def extra_checksums(self) -> dict[str, tuple[int, int]]:
        records = ((name, x) for name, x in self.records.items() if name.startswith("extra/"))
        return {name.removeprefix("extra/"): (x.file_size, x.CRC) for name, x in records}

    def chunks(self, storage: str) -> Iterator[bytes]:
        with parsing(self.path), self.open(storage) as record:
            while chunk := record.read(CHUNK):
                yield chunk

    def storages(self) -> list[str]:
        return [name for name in self.records if _STORAGE.match(name)]

    @functools.cached_property
    @parser
    def constants(self) -> object:
        compiled = [body["constants"] for body in self.bytecode.values()]
        return [self.source_constants, compiled]

    @functools.cached_property
    @parser
    def source_constants(self) -> Sequence[Any]:
        """The values that the source calls CONSTANTS.c0, CONSTANTS.c1 and so on."""
        return tuple(read_pickle(self.read("constants.pkl"), "constants"))

    @functools.cached_property
    def _bytecode_items(self) -> Sequence[Any]:
        """The version, and then each function's name, code and schema."""
        if not self.has_bytecode:
            return ()
        own = any(name.startswith("bytecode/") for name in self.records)  # as up to version 4
        return tuple(read_pickle(self.read("bytecode.pkl"), "bytecode" if own else "constants"))

    @functools.cached_property
    def bytecode(self) -> dict[str, dict[str, Any]]:
        """The parts of each function's code and of its schema, by their names."""
        functions = (item for item in self._bytecode_items if isinstance(item, tuple))
        return {
            text_of(name): {text_of(key): part for table in tables for key, part in table}
            for name, *tables in functions
        }

    @parser
    def requirements(self) -> Requirements:
        if not self.has_bytecode:
            return Requirements()
        first = self._bytecode_items[0]
        version = first if isinstance(first, int) else versions.UNNUMBERED
        needs = [versions.oldest_release(version, self.all_operators())]
        steps = (step for body in self.bytecode.values() for step in body["instructions"])
        if any(step[0] == "INTERFACE_CALL" for step in steps):
            needs.append(versions.SAMPLES)
        if self.has_string_tables():
            needs.append(versions.STRING_TABLES)
        return Requirements(version, versions.release_text(max(needs)))

    @parser
    def has_string_tables(self) -> bool | None:
        """Return whether debug records have the form of torch 1.12 on; None if there are none."""
        first = next(iter(self._debug_strings.values()), None)
        return None if first is None else first[:1] == ["FORMAT_WITH_STRING_TABLE"]

    @functools.cached_property
    @parser
    def sources(self) -> dict[str, str]:
        """The TorchScript source by qualifier.

        A file without source gets stubs of its signatures.
        """
        paths = [name for name in self.records if re.fullmatch(r"code/.*\.py", name)]
        if self.has_source or not self.has_bytecode:
            return {x[5:-3].replace("/", "."): self.read(x).decode("latin-1") for x in paths}
        declarations = {
            name: (
                [(text_of(x[0][1]), text_of(x[1][1])) for x in body.get("arguments", ())],
                [text_of(x[1][1]) for x in body.get("returns", ())],
            )
            for name, body in self.bytecode.items()
        }
        return outline(self.root.type_name, declarations)

    @functools.cached_property
    @parser
    def operators(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for name, body in self.bytecode.items():
            called = (".".join(operator[:2]).rstrip(".") for operator in body["operators"])
            found.setdefault(name.rpartition(".")[2], set()).update(called)
        for text in () if self.bytecode else self.sources.values():
            pieces = _FUNCTION.split(text)
            for name, code in zip(pieces[1::2], pieces[2::2], strict=True):
                found.setdefault(name, set()).update(
                    f"{space or 'aten'}::{called or cast.title()}"
                    for space, called, cast in _CALL.findall(code)
                    if called or cast
                )
        return found

    @parser
    def sections(self) -> list[Section]:
        starts = sorted({info.header_offset for info in self._zip.infolist()})
        ends = dict(zip(starts, [*starts[1:], self._end.start], strict=True))
        tables, sections = set[str](), []
        for name, info in self.records.items():
            part = _part(name)
            if part is None:
                continue
            normalized = None
            if name in self._debug_strings:
                # Classes share a file or not as they happen to be numbered, so count each once.
                strings = set(self._debug_strings[name]) - tables
                tables |= strings
                normalized = sum(map(len, strings))
            elif not part.startswith("extra") and (suffix := name[name.rfind(".") :]) in _NUMBERS:
                stored = info.compress_type == zipfile.ZIP_STORED  # deflating it is a change
                normalized = len(_NUMBERS[suffix].sub(b"", self.read(name))) * (1 + stored)
            framing = ends[info.header_offset] - info.header_offset - info.compress_size
            framing += _LISTING_BYTES + len(info.filename)
            sections.append(Section(part, info.compress_size, framing, normalized))
        return sections

    @functools.cached_property
    def _debug_strings(self) -> dict[str, list[str]]:
        names = (name for name in self.records if re.fullmatch(r"code/.*\.debug_pkl", name))
        return {name: leading_strings(self.read(name)) for name in names}

    def droppable_debug_records(self) -> list[Section]:
        return [section for section in self.sections() if section.name.startswith("debug/")]

    @parser
    def source_paths(self) -> list[str]:
        texts = (text for strings in self._debug_strings.values() for text in strings)
        return [found[0] for text in texts if (found := _PATH.match(text))]

    @parser
    def check(self) -> None:
        for info in self._zip.infolist():
            size = None
            with contextlib.suppress(zipfile.BadZipFile), self._zip.open(info) as record:
                size = sum(map(len, iter(functools.partial(record.read, 16 * CHUNK), b"")))
            if size != info.file_size:
                raise ValueError(f"{info.filename} fails its checksum")


def _part(name: str) -> str | None:
    """Return the part that `size` counts a record under, or None for storages and metadata."""
    if name.startswith("extra/"):
        return name
    if DEBUG_RECORD.fullmatch(name):
        return "debug/traced inputs" if name.startswith("traced") else "debug/source"
    if name.startswith("code/"):
        return "code"
    if _STORAGE.match(name) or name in ("version", "byteorder") or name.startswith(".data/"):
        return None
    return _PICKLES.get(name, f"other/{name}")
