"""The tutorial's own blocks run from an installed wheel, and print what the page shows.

Add `-s` to see each command's whole output, from which the page's is copied.
"""

import os
import re
import subprocess

import pytest

from tests.support.gates import isolate_git
from tests.support.installs import build_wheel, environment, venv_with_torch
from tests.support.paths import ROOT

TUTORIAL = "docs/tutorial.md"
CLONE = "../model-bundler[executorch]"
VERDICT = re.compile(r"^(?:OK|FAILED)\b.*", re.MULTILINE)


def blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def without_numbers(line):
    return " ".join(re.sub(r"[-+]?\d+(\.\d+)?(e[-+]\d+)?", "0", line).split())


def missing_lines(shown, printed):
    """The shown lines that were not printed in that order. Numbers may differ; … is any text."""
    lines, missing = [without_numbers(line) for line in printed.splitlines()], []
    for line in shown.splitlines():
        if line.strip("… "):
            pattern = ".*".join(re.escape(without_numbers(part)) for part in line.split("…"))
            found = [at for at, own in enumerate(lines) if re.fullmatch(pattern, own)]
            if found:
                del lines[: found[0] + 1]
            else:
                missing.append(line)
    return missing


def follow_tutorial(package, folder):
    """Do in `folder` what the page says, but install `package` in place of the clone."""
    tools = venv_with_torch(folder / ".venv")
    variables = environment() | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    variables["PIP_COMPILE"] = "0"  # most of what is installed is never imported
    page, missing = blocks(TUTORIAL), []
    for (language, text), (next_language, next_text) in zip(
        page, [*page[1:], ("", "")], strict=True
    ):
        if language in ("python", "toml"):
            (folder / re.match(r"# (\S+)\n", text)[1]).write_text(text)
        elif language == "sh":
            shown = next_text if next_language == "text" else ""
            words = ["bash", "-ec", text.replace(CLONE, package)]
            done = subprocess.run(words, cwd=folder, env=variables, capture_output=True, text=True)
            print(f"$ {text}{done.stderr}{done.stdout}")
            assert done.returncode == int("FAILED" in shown)
            assert VERDICT.findall(done.stdout) == VERDICT.findall(shown)
            missing += missing_lines(shown, done.stdout)
        else:
            assert language in ("text", "kotlin")
    assert missing == []


@pytest.mark.slow
@pytest.mark.network
def test_the_tutorial_runs_from_the_wheel(tmp_path, monkeypatch):
    package = f"{build_wheel(tmp_path)}[executorch]"
    isolate_git(monkeypatch, tmp_path)
    (tmp_path / "tutorial").mkdir()
    follow_tutorial(package, tmp_path / "tutorial")


def test_only_numbers_and_what_is_left_out_may_differ_from_the_page():
    printed = "model  size\na.pte  -1.5 MB  ok\nb.pte  12 MB  failed\n"
    assert missing_lines("…\na.pte 3 MB ok\nb.pte … failed\n", printed) == []
    assert missing_lines("a.pte 3 MB failed\n", printed) == ["a.pte 3 MB failed"]
    assert missing_lines("b.pte …\na.pte …\n", printed) == ["a.pte …"]


def test_the_readme_shows_a_run_from_the_tutorial():
    *_, code, command, output = blocks("README.md")
    page = blocks(TUTORIAL)
    assert code in page
    assert page[page.index(command) + 1] == output


def test_the_kotlin_is_that_which_the_java_tests_run():
    (kotlin,) = [block for block in blocks(TUTORIAL) if block[0] == "kotlin"]
    assert kotlin in blocks("docs/apps.md")
