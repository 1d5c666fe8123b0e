"""Splits a CSV file of labels or classes into rows and cells."""

import csv
import io
from collections.abc import Sequence

from inflaters.errors import FormatError

DELIMITERS = ",;\t|"
Row = tuple[int, list[str]]  # a line number, and the cells on that line


def read_rows(text: str, delimiter: str) -> list[Row]:
    """Return the rows that are not blank."""
    reader = csv.reader(
        io.StringIO(text.rstrip("\x1a")), delimiter=delimiter, skipinitialspace=True
    )
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise FormatError(f"Line {reader.line_num} is not CSV ({error}). Fix it.") from error
    return [row for row in rows if any(row[1])]


def cell_at(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""
