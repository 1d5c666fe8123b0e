"""Holds a report as tables and remarks, and writes it as plain text or escaped Markdown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from bundler.support.text import printable, table

_TEXT_COLUMNS = (
    "method",
    "sample",
    "check",
    "verdict",
    "operator",
    "part",
    "change",
    "budget",
    "answers",
)


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: list[tuple[object, ...]]
    folded: bool = False  # where the format can, it shows only the title at first

    @property
    def numeric(self) -> list[bool]:
        return [name not in _TEXT_COLUMNS for name in self.header]


@dataclass(frozen=True)
class View:
    tables: list[Table]
    remarks: list[str] = field(default_factory=list)
    verdict: str = ""
    headline: str = ""

    def as_text(self) -> str:
        blocks = [printable(self.headline)] if self.headline else []
        for part in self.tables:
            right = ",".join(name for name in part.header if name not in _TEXT_COLUMNS)
            lines = table(part.header, part.rows, right) if part.rows else []
            blocks.append("\n".join([printable(part.title), *lines]))
        closing = [printable(line) for line in (*self.remarks, self.verdict) if line]
        return "\n".join(["\n\n".join(blocks), *closing])

    def as_markdown(self) -> str:
        blocks = [f"### {_escaped(self.verdict)}" if self.verdict else "", _escaped(self.headline)]
        blocks += ["\n".join(_markdown_table(part)).rstrip() for part in self.tables]
        blocks += ["\n".join(f"- {_escaped(remark)}" for remark in self.remarks)]
        return "\n\n".join(filter(None, blocks))


def _escaped(text: object) -> str:
    # As entities, which nothing reads as markup, a mention or a link.
    return re.sub(
        r"[\\`*_{}\[\]<>&|#@~$!]|:(?=\S)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", printable(text)
    )


def _markdown_table(part: Table) -> Iterator[str]:
    title = _escaped(part.title)
    yield f"<details><summary>{title}</summary>\n" if part.folded else f"**{title}**\n"
    rule = ["--:" if numeric else "---" for numeric in part.numeric]
    cells = [[_escaped(cell) for cell in row] for row in part.rows]
    for row in (part.header, rule, *cells) if cells else ():
        yield f"| {' | '.join(row)} |"
    if part.folded:
        yield "\n</details>"
