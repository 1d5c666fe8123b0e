"""Comments and annotations stay within GitHub's limits, and no failure is lost to them."""

import re

import pytest

from bundler.reports.formats import render
from tests.support.reports import (
    check,
    comparison,
    gate,
    gated,
    markdown_page,
    reason,
    sized,
    verification,
    workflow_commands,
)

COMMENT = 65_536  # characters
MODELS = [f"app/src/main/assets/models/model_number_{number}.ptl" for number in range(50)]
KINDS = ["wrong-answers", "new-operator", "larger", "slower"]


def model(name, *reasons):
    checks = verification(*(check("ok", f"sample_{number}") for number in range(12)), model=name)
    return gated(*reasons, model=name, verification=checks, size=sized(), comparison=comparison())


def test_a_comment_on_50_models_leads_with_the_verdict_and_the_one_failure():
    failure = reason("slower", "speed", "forward['cat'] takes 1.2 times as long.")
    text = render(gate(*map(model, MODELS[:-1]), model(MODELS[-1], failure)), "markdown")
    assert len(text) <= COMMENT
    page = markdown_page(text).text
    assert page.startswith("❌ FAILED: 1 failed, 49 ok of 50 models")
    assert page.index(f"{MODELS[-1]}: slower: {failure.message}") < page.index(MODELS[0])
    assert [name for name in MODELS if name not in page] == []
    assert text.count("<details>") == text.count("</details>") > 1
    assert "Left out to fit a comment" in page


@pytest.mark.parametrize("filler", ["x", "*", "🐈"])
def test_each_kind_of_failure_of_each_model_is_named_however_much_failed(filler):
    reasons = [reason(kind, message=f"{kind}{n} {filler * 300}") for kind in KINDS for n in (1, 2)]
    text = render(gate(*(gated(*reasons, model=name) for name in MODELS)), "markdown")
    assert len(text.encode()) <= COMMENT
    failures = markdown_page(text).text.partition("\nModels\n")[0]
    listed = re.split("|".join(map(re.escape, MODELS)), failures)[1:]
    assert [all(kind in own for kind in KINDS) for own in listed] == [True] * len(MODELS)


def test_a_failure_after_thousands_of_passing_samples_is_in_the_comment():
    checks = [*(check("ok", number) for number in range(3000)), check("error", "last", "It broke.")]
    text = render(verification(*checks), "markdown")
    assert len(text) <= COMMENT
    assert "forward['last']: error: It broke." in markdown_page(text).text
    assert "more rows." in text


def test_ten_annotations_name_every_failed_model():
    reasons = [reason("slower", message=f"{number} {'x' * 500}") for number in range(20)]
    result = gate(*(gated(*reasons, model=name) for name in MODELS))
    *own, (_, _, rest) = commands = workflow_commands(render(result, "github-annotations"))
    assert len(commands) == 10
    assert max(len(message) for _, _, message in commands) <= 4096
    assert [properties["file"] for _, properties, _ in own] + rest.splitlines() == MODELS


def test_an_annotation_names_its_file_from_the_root_of_the_checkout(tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    log = render(verification(check("error"), model="a,b::c%2C.ptl"), "github-annotations")
    assert log.startswith("::error file=app/a%2Cb%3A%3Ac%252C.ptl,")
