"""The sample app's workflow, run here as GitHub would run it."""

import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.commands import module, run
from tests.support.gates import commit, git
from tests.support.paths import ROOT
from tests.support.workflows import actionlint

APP = ROOT / "samples/app"
WORKFLOW = APP / ".github/workflows/gate.yml"


@pytest.mark.tools
def test_the_workflow_passes_actionlint():
    assert actionlint(WORKFLOW) == ""


def test_the_workflow_needs_nothing_that_a_fork_is_denied():
    workflow = yaml.safe_load(WORKFLOW.read_text())
    assert list(workflow[True]) == ["pull_request"]  # YAML reads `on` as true
    assert workflow["permissions"] == {"contents": "read"}
    assert "secrets." not in WORKFLOW.read_text()


@pytest.mark.tools
def test_the_workflow_passes_a_harmless_pull_request_and_stops_a_wider_model(project, monkeypatch):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]["steps"]
    (line,) = (step["run"] for step in steps if step.get("run", "").startswith("model-bundler"))

    def pull_request(name, status):
        commit()
        git("switch", "-qc", f"merged-{name}", "main")
        git("merge", "--no-ff", "-m", "Merge", "change")
        clone = project.parent / name
        git("clone", f"--depth={steps[0]['with']['fetch-depth']}", project.as_uri(), clone)
        git("switch", "-q", "change")
        with monkeypatch.context() as job:
            job.chdir(clone)
            job.setenv("GITHUB_STEP_SUMMARY", "summary.md")
            shown = run(*shlex.split(line.replace("$ALLOW", ""))[1:], status=status).output
            assert all(Path(name).is_file() for name in steps[-1]["with"]["path"].split())
            return shown, Path("summary.md").read_text()

    shutil.copytree(APP, ".", dirs_exist_ok=True)
    git("init", "-q")
    git("lfs", "install")
    assert module("build_models").returncode == 0
    commit()
    assert "keywords.ptl" in git("lfs", "ls-files")
    git("switch", "-qc", "change")
    assert "unchanged" in pull_request("harmless", status=0)[1]

    assert module("build_models", 40).returncode == 0
    shown, summary = pull_request("wider", status=1)
    assert "::error file=models/keywords.ptl" in shown
    assert "larger: The file grew by" in summary
