"""Tables of numbers as spreadsheets save them. Ambiguous ones are refused."""

import csv
import io
import re
from typing import Literal

from bundler.sources.numbers import as_array
from bundler.sources.options import Context, Count, TensorOptions
from inflaters.dtypes import Array
from inflaters.errors import FormatError

_DELIMITERS = {"semicolon": ";", "tab": "\t", "bar": "|", "comma": ",", "space": " "}
_INTEGER = re.compile(r"[-+]?[0-9]{1,99}")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf(inity)?)", re.I)
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_MARKED = re.compile(r"[-+]?[0-9]+([.,'\s][0-9]+)+")  # digits with separators of any kind
_CELL_ERROR = r"#(?:[A-Z]+[!?]|DIV/0!|N/A)"
_COMMENT = re.compile(rf"\s*(?!{_CELL_ERROR})#")
_NUMBER_LIKE = re.compile(rf"\W*\d[\W\d]*(?:[eE][-+]?\d+)?|{_CELL_ERROR}|(?i:n/?a|null|none)|-")
_HOLDS_A_NUMBER = re.compile(r"(?<![\w.])\d")
Row = tuple[int, list[str]]  # a line number, and the cells on that line


class TableOptions(TensorOptions, kw_only=True):
    delimiter: Literal["comma", "semicolon", "tab", "bar", "space"] | None = None
    decimal: Literal["point", "comma"] | None = None
    skip_rows: Count | None = None
    skip_columns: Count = 0


def read_table(text: str, options: TableOptions, context: Context, name: str) -> Array:
    # A typeset minus; a legacy encoding's no-break space, which decoding escaped; DOS's end mark.
    lines = text.replace("\u2212", "-").replace("\\xa0", "\xa0").rstrip("\x1a").split("\n")
    skipped = options.skip_rows or 0
    lines = ["" if i < skipped or _COMMENT.match(line) else line for i, line in enumerate(lines)]
    delimiter = _delimiter(lines, options)
    rows = _rows(lines, delimiter, options.skip_columns)
    first = next((i for i, (_, cells) in enumerate(rows) if _is_data(cells)), None)
    if first is None:
        raise FormatError(
            "It has no row of numbers, and is not an image, audio or tensor file. "
            "If its first columns hold labels, set skip_columns=."
        )
    titles, rows = rows[:first], rows[first:]
    if options.skip_rows is None:
        _check_for_labels(titles, rows)
    if (
        titles
        and len(rows[0][1]) == 1
        and not options.skip_rows
        and _HOLDS_A_NUMBER.search(titles[-1][1][0])
    ):
        rows.insert(0, titles.pop())  # in a single column, that may be a damaged first value
    if len(rows[0][1]) == 1 and rows[-1][0] - rows[0][0] >= len(rows):
        context.note(f"{name}: blank lines between its values were skipped.")
    if titles:
        context.note(f"{name}: the numbers start on line {rows[0][0]}; the text above was skipped.")
    header = [row for row in titles[-1:] if len(row[1]) == len(rows[0][1])]
    rows = _without_empty_columns(header + rows)[len(header) :]  # a titled column is not empty
    comma = _decimal_comma(rows, delimiter, options)
    for line, cells in rows:
        if len(cells) != len(rows[0][1]):
            raise FormatError(
                f"Line {line} has {len(cells)} values, but line {rows[0][0]} has "
                f"{len(rows[0][1])}. Make them equal, or leave out titles with skip_rows=."
            )
    return as_array([[_number(cell, line, comma) for cell in cells] for line, cells in rows])


def _delimiter(lines: list[str], options: TableOptions) -> str:
    if options.delimiter:
        return _DELIMITERS[options.delimiter]
    # Look only at lines without words, as a title may contain any delimiter.
    data = [line for line in lines if re.search("[0-9]", line)]
    data = [line for line in data if not re.search(r"[^\W\d]{2}", line)] or data
    bare = re.sub(r'"[^"\n]*"', "0", "\n".join(line.strip(" ") for line in data))
    found = next((mark for mark in _DELIMITERS.values() if mark in bare), ";")
    if found == "," and options.decimal == "comma":
        return " "
    if found == "," and all(
        re.fullmatch(r"[-+]?[0-9]+(,[0-9]+)?([eE][-+]?[0-9]+)?", line) for line in bare.split("\n")
    ):
        raise FormatError(
            f"{next(line for line in data if ',' in line)!r} may be one number with a decimal "
            "comma, or two numbers. Set decimal=comma or delimiter=comma."
        )
    return found


def _rows(lines: list[str], delimiter: str, skip_columns: int) -> list[Row]:
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row[skip_columns:]]) for row in reader]
    except csv.Error as error:
        raise FormatError(f"Line {reader.line_num} is not CSV ({error}). Fix it.") from error
    return [row for row in rows if any(row[1]) or lines[row[0] - 1] == '""']  # pandas' lone NaN


def _is_data(cells: list[str]) -> bool:
    """Return whether a row has any number, so that a damaged row is not taken for a title."""
    return any(_FLOAT.fullmatch(cell) or _NUMBER_LIKE.fullmatch(cell) for cell in cells)


def _check_for_labels(titles: list[Row], rows: list[Row]) -> None:
    """Refuse what may be pandas' numbering of columns or rows, which looks like data."""
    line, first = rows[0]
    labels = first[1:] if not first[0] else first
    if len(rows) > 1 and len(labels) > 1 and labels == [str(i) for i in range(len(labels))]:
        raise FormatError(
            f"Line {line} counts from 0, so it may be a header. Set skip_rows={line} if it is "
            f"(and skip_columns=1 if the rows are numbered too), or skip_rows={line - 1} if not."
        )
    if (
        titles
        and len(titles[-1][1]) == len(first)
        and not titles[-1][1][0]
        and first[0] in ("0", "1")
    ):
        raise FormatError(
            "Its first column has no title, so it may be row numbers. "
            f"Set skip_rows={line - 1}, and skip_columns=1 if it is."
        )


def _without_empty_columns(rows: list[Row]) -> list[Row]:
    """Drop the empty columns at the left and right edges, but not those in between."""
    used = [i for _, cells in rows for i, cell in enumerate(cells) if cell]
    start, stop = min(used), max(used) + 1
    return [(line, cells[start:stop]) for line, cells in rows]


def _decimal_comma(rows: list[Row], delimiter: str, options: TableOptions) -> bool:
    if options.decimal:
        return options.decimal == "comma"
    marked = [(line, cell) for line, cells in rows for cell in cells if "," in cell or "." in cell]
    commas = [cell for _, cell in marked if "," in cell]
    clear = [cell for _, cell in marked if not _GROUPED.fullmatch(cell)]
    if marked and not clear and (commas or delimiter == ";"):
        line, cell = marked[0]
        raise FormatError(
            f"{cell!r} on line {line} may be a fraction or thousands. Set "
            f"decimal={'comma' if ',' in cell else 'point'} for a fraction, or remove it."
        )
    return bool(commas) and len(commas) == len(marked)


def _number(cell: str, line: int, comma: bool) -> int | float:
    if _INTEGER.fullmatch(cell):
        return int(cell)
    plain = cell.translate(str.maketrans(",.", ".,")) if comma else cell
    if _FLOAT.fullmatch(plain):
        return float(plain)
    if _MARKED.fullmatch(cell):
        raise FormatError(
            f"Line {line} has {cell!r}. Write all numbers with the same decimal mark, and without "
            "thousands separators. If these are several numbers, set delimiter=."
        )
    raise FormatError(
        f"Line {line} has {repr(cell) if cell else 'an empty cell'}, where a number should be. "
        "Write plain numbers. To skip labels in the first rows or columns, set skip_rows= or "
        "skip_columns=; delete any other column of text."
    )
