"""A name or a message is text in every format, whatever it would mean there."""

import csv
import io
import re

import pytest
from junitparser import JUnitXml

from bundler.reports.formats import render
from inflaters.errors import InvalidValueError
from mobile_runtime.wire.results import Batch
from tests.support.reports import (
    Page,
    check,
    gate,
    gated,
    markdown_page,
    reason,
    verification,
    workflow_commands,
)
from tests.support.text import NAME

TEXTS = {  # with how a report shows each
    NAME: NAME.replace("\n", "\\n"),
    "\0\x1b[31m\ufffe\udcff\u202e]]>&amp;": "\\x00\\x1b[31m\\ufffe\\udcff\\u202e]]>&amp;",
    "::error::100%0A%25,a=b\r::warning::x": "::error::100%0A%25,a=b\\r::warning::x",
    **{
        text: text
        for text in (
            "a ##[error]b",
            "@octocat @org/team #12 GH-3 :tada: a@b.example www.b.example",
            "1. one",
            "- [ ] ~~a~~ `b` $c$ ![d](e) \\",
            "+cmd|' /C calc'!A0",
            "</details><h1>",
        )
    },
}
OWN_TAGS = {"h3", "p", "strong", "ul", "li", "details", "summary"}
OWN_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


def results(text):
    one = verification(check("error", text, text), model=text, notes=[text])
    several = Batch.of([one, verification(check("ok"))], [])
    return [one, several, gate(gated(reason("slower", message=text), model=text))]


def test_json_refuses_a_file_name_that_is_not_unicode():
    with pytest.raises(InvalidValueError, match=r"name 'caf\\udce9.ptl'.* Rename it"):
        verification(check("ok"), model="caf\udce9.ptl").to_json()


@pytest.mark.parametrize(("text", "shown"), TEXTS.items(), ids=range(len(TEXTS)))
def test_text_stays_text(text, shown):
    for result in results(text):
        page = markdown_page(render(result, "markdown"))
        assert page.tags <= OWN_TAGS
        assert shown in page.text.replace("\u200b", "")
        assert not re.search(r"@\w|#\d|GH-\d|:tada:", page.text)  # which GitHub would then link

        page = render(result, "html")
        assert shown in Page(page).text
        assert (page.count("<h1>"), page.count("<script")) == (1, 0)

        suite = next(iter(JUnitXml.fromstring(render(result, "junit").encode())))
        assert suite.name == shown
        assert next(iter(suite)).result[0].message.endswith(shown)

        ((level, properties, message),) = workflow_commands(render(result, "github-annotations"))
        assert (level, properties["title"]) == ("error", f"FAILED: {shown}")
        assert message.endswith(shown)
        assert workflow_commands(render(result, "table")) == []

        rows = list(csv.reader(io.StringIO(render(result, "csv"), newline="")))
        assert rows[1][-2].removeprefix("'") == text
        assert [cell for row in rows for cell in row if re.match(r"[-+=@]", cell)] == []
