"""Writes a report as plain text, with the verdict on the last line."""

import re
from collections.abc import Iterator

from bundler.reports.layout import FAILING, Table, View, overview
from bundler.reports.problems import BRIEF, problem_lines
from bundler.support.text import printable, table

# GitHub's runner obeys a line of a log that starts with "::", or has "##[" anywhere.
_COMMAND = re.compile(r"^( *:):|(##)\[", re.MULTILINE)


def as_text(view: View) -> str:
    if view.sections:
        blocks = [_body(section) for section in view.sections if section.essential != []]
        tables = [line for part in view.tables for line in (*_table_lines(part), "")][:-1]
        tables = tables or _table_lines(overview(view.sections))[1:]
        closing = [*tables, *view.remarks, *_problems(view)]
        text = "\n\n".join(filter(None, [*blocks, "\n".join(map(printable, closing))]))
    else:
        text = _body(view)
    return escape_github_commands(
        "\n".join(filter(None, [text, view.advice, printable(view.verdict)]))
    )


def escape_github_commands(text: str) -> str:
    """Escape what the log of a GitHub workflow would take for a command."""
    return _COMMAND.sub(lambda m: f"{m[0][:-1]}\\x{ord(m[0][-1]):x}", text)


def _body(view: View) -> str:
    tables = view.essential or view.tables
    blocks = [printable(view.headline), *("\n".join(_table_lines(part)) for part in tables)]
    lines = ["\n\n".join(filter(None, blocks)), *map(printable, view.remarks)]
    return "\n".join(filter(None, lines))


def _table_lines(part: Table) -> list[str]:
    right = ",".join(
        name for name, numeric in zip(part.header, part.numeric, strict=True) if numeric
    )
    return [printable(part.title), *(table(part.header, part.rows, right) if part.rows else [])]


def _problems(view: View) -> Iterator[str]:
    for word, outcomes in (("Warning", ("partial",)), ("Failed", FAILING)):
        for model in view.models:
            for line in problem_lines(model.cases_that(*outcomes), BRIEF):
                yield f"{word}: {model.title}: {line}"
