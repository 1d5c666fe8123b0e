"""Writes a report as Markdown that fits a GitHub comment: verdict, failures, then what fits."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bundler.reports.layout import FAILING, Mark, Table, View, leading_tables
from bundler.reports.problems import ROOMS, Room, problem_lines
from bundler.support.text import printable
from mobile_runtime.support import counted
from mobile_runtime.verdicts import Outcome

# GitHub takes 65,536 characters. Counting bytes is stricter, and the rest is for a bot's additions.
MOST_BYTES = 60_000
_FOR_FAILURES, _FOR_WARNINGS = 36_000, 8_000
_FEWER_ROWS = (200, 50, 10)
_ICONS: dict[Outcome, str] = {"error": "❌", "failed": "❌", "partial": "⚠️", "passed": "✅"}
_MARKUP = re.compile(r"[\\`*_{}\[\]<>&|#@~$!]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_BLOCK_START = re.compile(r"^(?:[-+](?=[- ])|\d+[.)](?= ))")  # of a list or a rule
# GitHub finds mentions, issues and emoji even in entities, but not across a zero-width space.
_SHORTHAND = re.compile(r"@(?=\w)|#(?=\d)|\bGH-(?=\d)|(?<![\w:]):(?=[\w+-]+:)", re.IGNORECASE)
_ZERO_WIDTH = "\u200b"


def as_markdown(view: View) -> str:
    blocks = [f"### {_with_icon(view.lead, view.outcome)}"]
    if view.verdict and view.headline:
        blocks.append(escaped(view.headline))
    blocks += _problems(view, "Failures", FAILING, ROOMS, _FOR_FAILURES)
    blocks += [escaped(view.advice)] if view.advice else []
    blocks += _problems(view, "Warnings", ("partial",), ROOMS[1:], _FOR_WARNINGS)
    room = MOST_BYTES - _bytes(blocks) - _bytes([_left_out(len(view.sections) + len(view.tables))])
    left_out = 0
    for choices in _optional_blocks(view):
        block = next((text for text in choices if _bytes([text]) <= room), None)
        if block is None:
            left_out += 1
        elif block:
            blocks.append(block)
            room -= _bytes([block])
    return "\n\n".join([*blocks, _left_out(left_out)] if left_out else blocks)


def escaped(text: object) -> str:
    """Return text that Markdown and GitHub show as it is, with no markup or mention."""
    hidden = _SHORTHAND.sub(lambda m: m[0] + _ZERO_WIDTH, printable(text))
    marked = _BLOCK_START.sub(_last_as_entity, _MARKUP.sub(_last_as_entity, hidden))
    return re.sub(r"^ +", lambda m: "&nbsp;" * len(m[0]), marked).replace(_ZERO_WIDTH, "&#8203;")


def _last_as_entity(found: re.Match[str]) -> str:
    return f"{found[0][:-1]}&#{ord(found[0][-1])};"


def _bytes(blocks: Sequence[str]) -> int:
    return sum(len(f"{block}\n\n".encode()) for block in blocks)


def _left_out(count: int) -> str:
    return f"Left out to fit a comment: {counted(count, 'part')}. The HTML report has them all."


def _problems(
    view: View, title: str, outcomes: Sequence[Outcome], rooms: Sequence[Room], most: int
) -> list[str]:
    """List the cases with these outcomes, in as much detail as fits in `most` bytes.

    Every model is named, even if that takes more.
    """

    def lines(room: Room) -> Iterator[str]:
        for model in view.models:
            own = [escaped(line) for line in problem_lines(model.cases_that(*outcomes), room)]
            if not view.sections:
                yield from (f"- {line}" for line in own)
            elif len(own) == 1:
                yield f"- **{escaped(model.title.strip())}**: {own[0]}"
            elif own:
                yield f"- **{escaped(model.title.strip())}**"
                yield from (f"  - {line}" for line in own)

    for room in rooms:
        listed = "\n".join(lines(room))
        if _bytes([listed]) <= most:
            break
    return [f"**{title}**", listed] if listed else []


def _optional_blocks(view: View) -> Iterator[Iterator[str]]:
    """Yield the optional blocks, most important first, each in versions from long to short."""
    tables = leading_tables(view) if view.sections else view.tables
    for part in tables:
        yield (_table(part, rows) for rows in (len(part.rows), *_FEWER_ROWS))
    yield (_remarks(view, count) for count in (len(view.remarks), *_FEWER_ROWS))
    for section in view.ranked_sections:
        if section.tables:
            yield (_section(section, rows) for rows in _FEWER_ROWS[1:])


def _section(view: View, rows: int) -> str:
    blocks = [_table(replace(part, folded=False), rows) for part in view.tables]
    body = "\n\n".join(filter(None, [*blocks, _remarks(view, rows)]))
    return _folded(_with_icon(view.subject, view.outcome), body)


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _remarks(view: View, most: int) -> str:
    remarks = view.other_remarks
    more = [f"And {len(remarks) - most:,} more."] if remarks[most:] else []
    return "\n".join(f"- {escaped(remark)}" for remark in [*remarks[:most], *more])


def _with_icon(text: str, outcome: Outcome) -> str:
    return f"{_ICONS[outcome]} {escaped(text)}" if outcome in _ICONS else escaped(text)


def _cell(cell: object) -> str:
    """Format a cell. Passing cells get no icon, so that failures stand out."""
    if isinstance(cell, Mark) and cell.outcome != "passed":
        return _with_icon(cell.text, cell.outcome)
    return escaped(cell)


def _table(part: Table, most: int) -> str:
    rule = ["--:" if numeric else "---" for numeric in part.numeric]
    cells = [[_cell(cell) for cell in row] for row in part.rows[:most]]
    lines = [f"| {' | '.join(row)} |" for row in (part.header, rule, *cells)] if cells else []
    if part.rows[most:]:
        lines += ["", f"And {counted(len(part.rows) - most, 'more row')}."]
    title, body = escaped(part.title.strip()), "\n".join(lines)
    return _folded(title, body) if part.folded else f"**{title}**\n\n{body}".rstrip()
