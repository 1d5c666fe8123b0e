"""The names of a model's classes, from a text file or from JSON such as a config.json."""

import collections
import contextlib
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bundler.data.tables import DELIMITERS, Row, cell_at, read_rows
from bundler.sources.text import naming, read_json, read_text
from inflaters.errors import FormatError, InvalidValueError
from mobile_runtime.support import choices

_NUMBERED = re.compile(
    r"""["']?(\d{1,9})(?:\.0+)?["']?(?:\s*[:,;\t|=]\s*|[.)]?\s+)(.+)""", re.ASCII
)
_SYNSET = re.compile(r"(n\d{8})[\s,;:]+(.+)")  # as in "n01440764 tench, Tinca tinca"
_NUMBER_LAST = re.compile(r"""(.+?)\s*[:,;\t|=]\s*["']?(\d{1,9})["']?""", re.ASCII)
# A whole number, also as spreadsheets and numpy.savetxt write one. 1.000 may be a thousand.
_NUMBER = re.compile(
    r"\d{1,9}(\.\d*e[-+]?\d{1,2}|e[-+]?\d{1,2}|[.,]0{1,2})?", re.ASCII | re.IGNORECASE
)
_NAME_TITLES = ("display name", "class name", "label name", "name", "label", "class", "category")


class Classes:
    """Finds a class by its number, by its name, or by a comma-separated synonym in its name."""

    def __init__(self, lines: Sequence[str] = (), source: str = "") -> None:
        self.source, self.names = source, list[str]()
        self._exact: dict[str, list[int]] = collections.defaultdict(list)
        self._loose: dict[str, list[int]] = collections.defaultdict(list)
        for number, line in enumerate(lines):
            synset = _SYNSET.fullmatch(line)
            name = synset[2] if synset else line
            synonyms = [x.strip() for x in name.split(",") if x.strip()] or [name]
            self.names.append(synonyms[0])
            self._exact[line].append(number)
            for word in {_folded(x) for x in (name, *synonyms, *([synset[1]] if synset else ()))}:
                self._loose[word].append(number)
        self._named_by_numbers = any(map(is_number, lines))

    def number(self, label: int | str) -> int:
        if isinstance(label, str):
            found = self._exact.get(label) or self._loose.get(_folded(label), [])
            if len(found) > 1:
                raise InvalidValueError(
                    f"The label {label!r} matches the classes {found[0]} and {found[1]} of "
                    f"{self.source}. Give them different names, or use numbers."
                )
            if found:
                return found[0]
            # Where the names are numbers, "1" may be class 0, so it is never read as an index.
            if not is_number(label.strip()) or self._named_by_numbers:
                raise InvalidValueError(self._unknown(label))
            label = _as_number(label)
        if self.names and not 0 <= label < len(self.names):
            raise InvalidValueError(
                f"The label is {label}, but {self.source} has the classes 0 to "
                f"{len(self.names) - 1}. Number the labels from 0."
            )
        return label

    def has(self, label: str) -> bool:
        return is_number(label) or _folded(label) in self._loose

    def _unknown(self, label: str) -> str:
        if self.names:
            return (
                f"The label {label!r} is not a class of {self.source}. {choices(label, self.names)}"
            )
        return (
            f"The label {label!r} is not a class number. For names, list the model's classes in a "
            'file, and put classes = "classes.txt" at the top of the spec.'
        )


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label)) and float(label.replace(",", ".")).is_integer()


def _as_number(label: str) -> int:
    return int(float(label.replace(",", ".")))


def read_classes(path: Path) -> Classes:
    text = read_text(path).strip().rstrip("\x1a")
    with naming(path):
        if text.startswith("```"):
            raise FormatError("It is inside a Markdown code fence. Remove the lines with ```.")
        # A Python dict with bare numbers as keys, as ImageNet's names often come, is read by line.
        is_json = re.match(r'\{\s*["}/]|\[', text) or path.suffix.lower() == ".json"
        lines = _from_json(read_json(text)) if is_json else _from_text(text)
        if len(lines) < 2:
            raise FormatError("It names fewer than two classes. Put each on a line of its own.")
    return Classes(lines, str(path))


def _from_json(value: Any) -> list[str]:
    if isinstance(value, dict) and "id2label" in value:
        value = value["id2label"]
    if isinstance(value, dict):
        if all(type(number) is int for number in value.values()):  # as label2id is
            value = {str(number): name for name, number in value.items()}
        wanted = [str(number) for number in range(len(value))]
        value = [value[key] for key in wanted] if set(value) == set(wanted) else None
    if isinstance(value, list):  # an entry may be [synset, name]
        value = [" ".join(map(str, x)) if isinstance(x, list) else x for x in value]
    if not isinstance(value, list) or not all(isinstance(x, str | int) for x in value):
        raise FormatError(
            "It has no list of class names, and no id2label with the keys 0, 1, 2 and so on. "
            "Name the model's config.json, or a text file with a class on each line."
        )
    return [str(name) for name in value]


def _from_text(text: str) -> list[str]:
    tables = []
    for delimiter in DELIMITERS:
        with contextlib.suppress(FormatError):  # a plain list need not be valid CSV
            tables.append(read_rows(text, delimiter))
    return next(filter(None, map(_from_table, tables)), None) or _from_lines(text)


def _from_table(rows: Sequence[Row]) -> list[str]:
    """Return the names in a table with a header and a column of class numbers. Otherwise none."""
    start = next((at for at, (_, cells) in enumerate(rows) if any(map(is_number, cells))), 0)
    header, rows = rows[start - 1][1] if start else [], rows[start:]
    titles = {at: _folded(title) for at, title in enumerate(header) if title}
    if len(titles) < 2 or any(any(cells[len(header) :]) for _, cells in rows):
        return []
    orders = {at: _order([cell_at(cells, at) for _, cells in rows]) for at in range(len(header))}
    others = {title: at for at, title in titles.items() if not orders[at]}
    # A column without a title may be pandas' row numbers, so one with a title comes first.
    found = {orders[at] for at in titles if orders[at]} or set(filter(None, orders.values()))
    if not found or not others:
        return []
    column = next((others[title] for title in _NAME_TITLES if title in others), None)
    if len(found) > 1 or (column is None and len(others) > 1):
        raise FormatError(
            f"Its columns are {', '.join(filter(None, header))}. Keep one column of class "
            "numbers, and give the column of class names the title name."
        )
    column = min(others.values()) if column is None else column
    for line, cells in rows:
        if not cell_at(cells, column):
            raise FormatError(f"Line {line} has no class name. Add one.")
    return [rows[at][1][column] for at in found.pop()]


def _order(column: Sequence[str]) -> tuple[int, ...]:
    """Return the rows in class order, if the column has each number once, from 0 or from 1."""
    rows = {_as_number(cell): at for at, cell in enumerate(column) if is_number(cell)}
    wanted = range(0 not in rows, (0 not in rows) + len(column))
    return tuple(rows[x] for x in wanted) if rows.keys() == set(wanted) else ()


def _from_lines(text: str) -> list[str]:
    text = text[1:-1] if text.startswith("{") and text.endswith("}") else text
    lines = [line for raw in text.split("\n") if (line := raw.strip().strip(",;\t").strip())]
    lines = _numbered(lines, _NUMBERED, 1, 2) or _numbered(lines, _NUMBER_LAST, 2, 1) or lines
    return [_unquoted(line) for line in lines]


def _numbered(lines: Sequence[str], form: re.Pattern[str], number: int, name: int) -> list[str]:
    """Return the names in order, if the lines below any header count from 0 or 1 in this form."""
    matches = [form.fullmatch(line) for line in lines]
    start = next((at for at, found in enumerate(matches) if found), 0)
    names = {int(found[number]): found[name] for found in matches[start:] if found}
    first = min(names, default=0)
    complete = first <= 1 and sorted(names) == list(range(first, first + len(lines) - start))
    return [names[x] for x in sorted(names)] if complete and len(names) > max(start, 1) else []


def _unquoted(name: str) -> str:
    quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "\"'"
    return name[1:-1].replace('""', '"').strip() if quoted else name


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
