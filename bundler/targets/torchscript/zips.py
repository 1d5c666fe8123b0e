"""torch's zip, edited as data. What is not changed is streamed from the source, byte for byte."""

import copy
import zlib
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from typing import IO
from zipfile import ZIP_STORED

from bundler.targets.torchscript.pickle_trees import Node, dump, parse
from bundler.targets.torchscript.zip_records import Content, Record, read_records
from inflaters.errors import FormatError
from mobile_runtime.formats.torchscript import ZipEnd

STORAGES = ("data/", "constants/", "bytecode/")  # the folders that tensors lie in
_FOLDER = "model"
_CHUNK = 1 << 20
_SMALL, _LARGE = 1 << 16, 1 << 20  # from the latter on, the best compression takes seconds
_MEMORY_LEVELS = (4, 5, 6)  # less memory makes shorter blocks, each with its own code table


def compact(data: bytes, deflated: bytes | None = None) -> Content:
    """Return `data` deflated, or raw if that is smaller. Pass `deflated` if you have it."""
    if deflated is None and len(data) >= _LARGE:
        deflated = zlib.compress(data, wbits=-15)
    elif deflated is None:
        levels = (zlib.DEF_MEM_LEVEL, *(_MEMORY_LEVELS if len(data) < _SMALL else ()))
        compressors = (zlib.compressobj(9, zlib.DEFLATED, -15, level) for level in levels)
        deflated = min((each.compress(data) + each.flush() for each in compressors), key=len)
    return Content.of(data, deflated if len(deflated) < len(data) else None)


class Archive:
    """A torch zip's records, by their names within its top folder. `source` must stay open."""

    def __init__(self, source: IO[bytes], name: str) -> None:
        """Start without records. `name` is what errors call the source."""
        self.name = name
        self.records: dict[str, Record] = {}  # in the order of the directory
        self._trees: dict[tuple[int, int, int], Node] = {}  # by content, and shared with copies
        self._source, self._folder, self._end = source, _FOLDER, ZipEnd()

    @classmethod
    def read(cls, source: IO[bytes], name: str) -> "Archive":
        archive = cls(source, name)
        end = archive._end = ZipEnd.read(source)
        source.seek(end.start)
        records = list(read_records(source, source.read(end.size), end.start))
        paths = [record.path.decode(errors="surrogateescape") for record in records]
        folders = {name: folder for folder, _, name in (path.partition("/") for path in paths)}
        archive._folder = folders["data.pkl"]
        last = dict(zip(paths, records, strict=True))
        for number, (path, record) in enumerate(zip(paths, records, strict=True)):
            folder, _, key = path.partition("/")
            if folder != archive._folder or last[path] is not record:
                key = f"/{number}"  # torch does not see it, so it is only copied
            is_tensor = key.startswith(STORAGES) and record.content.method == ZIP_STORED
            archive.records[key] = record if is_tensor else replace(record, phase=None)
        return archive

    def comes_from(self, source: IO[bytes]) -> bool:
        return source is self._source

    def __contains__(self, name: str) -> bool:
        return name in self.records

    def __getitem__(self, name: str) -> bytes:
        content = self.records[name].content
        data = self.packed(name)
        if content.method != ZIP_STORED:
            data = zlib.decompressobj(-15).decompress(data, content.size + 1)
        self._check(name, zlib.crc32(data), len(data))
        return data

    def __setitem__(self, name: str, data: bytes) -> None:
        self.put(name, compact(data))

    def __delitem__(self, name: str) -> None:
        del self.records[name]

    def tree(self, name: str) -> Node:
        """Return a pickle, which is parsed only once. Build new nodes instead of changing these."""
        facts = self.records[name].content.facts
        if facts not in self._trees:
            self._trees[facts] = parse(self[name])
        return self._trees[facts]

    def set_tree(self, name: str, tree: Node) -> None:
        self[name] = dump(tree)
        self._trees[self.records[name].content.facts] = tree

    def packed(self, name: str) -> bytes:
        return b"".join(self._chunks(self.records[name].content))

    def put(self, name: str, content: Content, *, aligned: bool = False) -> None:
        if name in self.records:
            self.records[name] = self.records[name].with_content(content)
        else:
            self.records[name] = Record.new(f"{self._folder}/{name}", content, aligned=aligned)

    def copy(self) -> "Archive":
        other = copy.copy(self)
        other.records = dict(self.records)
        return other

    def emptied(self) -> "Archive":
        """Return an empty archive with the same source, so that it can take this one's records."""
        return Archive(self._source, self.name)

    def write(self, file: IO[bytes]) -> None:
        """Write the zip. Raise if a record fails its checksum, which torch would not notice."""
        positions, position = {}, 0
        last = self._end.start  # new records follow the source's
        in_order = sorted(
            self.records.items(), key=lambda x: last if x[1].position is None else x[1].position
        )
        with ThreadPoolExecutor(1) as writer:  # writes each chunk while it is being checked
            for name, record in in_order:
                positions[name] = position
                position += file.write(record.header_at(position))
                self._copy(name, file, writer)
                position += record.content.packed_size + file.write(record.trailer)
        directory = b"".join(r.listing_at(positions[name]) for name, r in self.records.items())
        end = replace(self._end, count=len(self.records), size=len(directory), start=position)
        file.write(directory + bytes(end))

    def _copy(self, name: str, file: IO[bytes], writer: Executor) -> None:
        content, crc, size = self.records[name].content, 0, 0
        if isinstance(content.packed, bytes):
            file.write(content.packed)
            return
        inflater = zlib.decompressobj(-15)
        for chunk in self._chunks(content):
            written = writer.submit(file.write, chunk)
            for data in [chunk] if content.method == ZIP_STORED else _inflated(inflater, chunk):
                crc, size = zlib.crc32(data, crc), size + len(data)
                if size > content.size:
                    self._check(name, crc, size)
            written.result()
        self._check(name, crc, size)

    def _chunks(self, content: Content) -> Iterator[bytes]:
        if isinstance(content.packed, bytes):
            yield content.packed
            return
        self._source.seek(content.packed)
        for done in range(0, content.packed_size, _CHUNK):
            yield self._source.read(min(_CHUNK, content.packed_size - done))

    def _check(self, name: str, crc: int, size: int) -> None:
        record = self.records[name]
        if (crc, size) != (record.content.crc, record.content.size):
            raise FormatError(
                f"{self.name} is damaged or cut short ({record.path.decode(errors='replace')} "
                "fails its checksum). Copy or download it again."
            )


def _inflated(inflater: "zlib._Decompress", chunk: bytes) -> Iterator[bytes]:
    """Yield what `chunk` holds, a little at a time. Damage shows as bytes that are missing."""
    try:
        while data := inflater.decompress(chunk, _CHUNK):
            yield data
            chunk = inflater.unconsumed_tail
    except zlib.error:
        return
