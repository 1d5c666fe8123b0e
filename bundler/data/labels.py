"""A table of labels, as spreadsheets save it: a line for each file, or for each row of an array."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bundler.data.tables import DELIMITERS, Row, cell_at, read_rows
from bundler.sources.text import naming, read_text
from inflaters.errors import FormatError, InvalidValueError
from mobile_runtime.support import counted

_TITLES = (
    "label",
    "class",
    "target",
    "category",
    "y",
)  # of the labels' column, the most likely first


@dataclass(frozen=True)
class Label:
    text: str
    place: str  # the table and the line


def labels_of_files(path: Path, files: Sequence[Path]) -> tuple[list[Label], list[str]]:
    """Return each file's label, and notes. A row names its file by the end of its path."""
    text, index = read_text(path), _index(files)
    with naming(path):
        rows, column = max(_candidates(text), key=lambda x: _matches(x[0], x[1], index))
        named = [
            (line, cells)
            for line, cells in rows
            if cells[1:] and _key(cell_at(cells, column)) in index
        ]
        if not named:
            raise FormatError(
                f"No row names a file of the data set, such as {files[0].name}. Write a file and "
                "its label on each line."
            )
        header = [cells for line, cells in rows if line < named[0][0]]
        at = _label_column(header, named, column)
        found: dict[int, Label] = {}
        for line, cells in named:
            name, label = cells[column], Label(cell_at(cells, at), f"{path}, line {line}")
            first, *others = index[_key(name)]
            if others:
                raise FormatError(
                    f"{name!r} on line {line} may be {files[first]} or {files[others[0]]}. "
                    "Write it with its folder."
                )
            if not label.text:
                raise FormatError(f"Line {line} has no label for {name}. Add one.")
            if found.setdefault(first, label).text != label.text:
                raise FormatError(f"Line {line} gives {name} a second label. Remove one.")
        if lacking := [file for number, file in enumerate(files) if number not in found]:
            more = f" and {counted(len(lacking) - 1, 'other file')}" if lacking[1:] else ""
            raise InvalidValueError(
                f"It has no row for {lacking[0]}{more}. Add that, or narrow the pattern."
            )
    matched = {line for line, _ in named}
    spare = [(line, cells) for line, cells in rows if line > named[0][0] and line not in matched]
    notes = [
        f"{path} has {counted(len(spare), 'row')} for files that are not in the data set, such as "
        f"line {line} ({cell_at(cells, column)})."
        for line, cells in spare[:1]
    ]
    return [found[number] for number in range(len(files))], notes


def labels_in_order(path: Path, count: int, is_class: Callable[[str], bool]) -> list[Label]:
    """Return a label for each of an array's `count` rows, skipping any header."""
    text = read_text(path)
    with naming(path):
        tables = (read_rows(text, delimiter) for delimiter in DELIMITERS)
        rows = max(tables, key=lambda x: sum(is_class(cell) for _, cells in x for cell in cells))
        start = next((at for at, (_, cells) in enumerate(rows) if any(map(is_class, cells))), 0)
        header, rows = [cells for _, cells in rows[:start]], rows[start:]
        if len(rows) != count:
            lines = f", on lines {rows[0][0]} to {rows[-1][0]}" if rows[1:] else ""
            raise InvalidValueError(
                f"It has {counted(len(rows), 'row')} of labels{lines}, but the input has "
                f"{count:,}. Write one class on each line: a number, or a name from classes."
            )
        at = _label_column(header, rows, None)
        for line, cells in rows:
            if not cell_at(cells, at):
                raise FormatError(f"Line {line} has no label. Add one.")
    return [Label(cell_at(cells, at), f"{path}, line {line}") for line, cells in rows]


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _index(files: Sequence[Path]) -> dict[str, list[int]]:
    """Return the files that each name may mean: any end of a path, with or without its suffix."""
    index: dict[str, list[int]] = collections.defaultdict(list)
    for number, file in enumerate(files):
        parts = _key(file.absolute().as_posix()).split("/")
        ends = {"/".join(parts[start:]) for start in range(len(parts))}
        for name in ends | {end.removesuffix(file.suffix) for end in ends}:
            index[name].append(number)
    return index


def _candidates(text: str) -> Iterator[tuple[list[Row], int]]:
    """Yield the table under each delimiter, with each column that may name the files."""
    for delimiter in (*DELIMITERS, " "):
        rows = read_rows(text, delimiter)
        for column in range(max((len(cells) for _, cells in rows), default=1)):
            yield rows, column


def _matches(rows: Sequence[Row], column: int, index: dict[str, list[int]]) -> tuple[int, int]:
    """Count the files that a column names. In a tie, names with a suffix beat row numbers."""
    names = {_key(cell_at(cells, column)) for _, cells in rows if cells[1:]} & index.keys()
    return len(names), sum("." in name for name in names)


def _label_column(header: Sequence[list[str]], rows: Sequence[Row], files: int | None) -> int:
    used = sorted({at for _, cells in rows for at, cell in enumerate(cells) if cell} - {files})
    # An empty column with the title label still counts, or row numbers would pass for labels.
    titled = [at for cells in header[-1:] for at, cell in enumerate(cells) if cell]
    empty = [at for at in titled if titled[1:] and at != files and at not in used]
    for columns, cells in itertools.product((used, empty), header):
        titles = [re.sub(r"[\s_-]*(name|id|index)$|s$(?<!ss)", "", x.casefold()) for x in cells]
        for title in _TITLES:
            if at := [at for at in columns if cell_at(titles, at) == title]:
                return at[0]
    if len(used) == 1:
        return used[0]
    if not used:
        raise FormatError(f"Line {rows[0][0]} has no label. Add one.")
    raise FormatError(
        f"Line {rows[0][0]} does not show which of its cells is the label. "
        "Put a header above it, with the title label for that column."
    )
