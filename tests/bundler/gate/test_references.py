"""Each model is held to its own earlier self. These have no samples, so nothing is run."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.commands import run
from tests.support.gates import commit, configure, gate, git, said, stopped
from tests.support.hosts import not_on_windows

needs_links = not_on_windows("symbolic links need a privilege")


def lenient(**keys):
    configure(**{"allow": ["no-samples", "new"], **keys})


def states(*arguments, status=0):
    return {name: row["state"] for name, row in gate(*arguments, status=status).items()}


@pytest.fixture
def repository(put):
    git("init", "-q")
    put("models/a.ptl", bare=True)
    put("models/b.ptl", 1, bare=True)
    lenient()
    commit()


@pytest.fixture
def with_lfs(put):
    git("init", "-q")
    git("lfs", "install")
    git("lfs", "track", "*.ptl")
    put("models/a.ptl", bare=True)
    put("models/b.ptl", 1, bare=True)
    lenient(against="git:origin/main")
    commit()
    git("switch", "-qc", "change")
    put("models/a.ptl", 2, bare=True)
    commit()


def clone(project, monkeypatch, *options):
    git("clone", "-q", *options, project.as_uri(), project.parent / "clone")
    monkeypatch.chdir(project.parent / "clone")


def test_new_deleted_renamed_and_unreadable_models_are_rows_beside_the_others(repository, put):
    for name, seed in (("gone", 2), ("broken", 0)):
        put(f"models/{name}.ptl", seed, bare=True)
    configure(allow="no-samples")
    commit()
    git("mv", "models/b.ptl", "models/moved.ptl")
    git("rm", "-q", "models/gone.ptl")
    put("models/added.ptl", 3, bare=True)
    Path("models/broken.ptl").write_bytes(Path("models/a.ptl").read_bytes()[:-900])
    rows = gate(status=1)
    assert {Path(name).stem: row["state"] for name, row in rows.items()} == {
        "a": "unchanged",
        "added": "new",
        "broken": "unknown",
        "gone": "deleted",
        "moved": "renamed",
    }
    assert rows["models/moved.ptl"]["against"] == "main:models/b.ptl"
    assert stopped(rows) == {
        "models/added.ptl": {"new"},
        "models/broken.ptl": {"unreadable"},
        "models/gone.ptl": {"deleted"},
    }
    assert stopped(gate("--allow", "new,deleted", status=1)).keys() == {"models/broken.ptl"}


def test_a_model_is_followed_when_its_gate_is_renamed_with_it(repository):
    git("mv", "models/b.ptl", "models/c.ptl")
    lenient(path="models/c.ptl")
    assert states() == {"models/c.ptl": "renamed"}


def test_a_model_is_followed_into_another_folder(repository, put):
    Path("models/b.ptl").unlink()
    put("camera/b.ptl", 2, bare=True)
    lenient(path=["models/a.ptl", "camera/*.ptl"])
    assert gate(status=0)["camera/b.ptl"]["against"] == "main:models/b.ptl"


def test_a_project_in_a_subfolder_is_gated_from_anywhere(put, project, monkeypatch):
    git("init", "-q")
    folder = project / "apps" / "[猫] 'app'"
    for name in ("models/a.ptl", "models/deep/b.ptl", "../shared/c.ptl"):
        put(folder / name, bare=True)
    monkeypatch.chdir(folder)
    lenient(path=["models/**/*.ptl", "../shared/*.ptl"])
    commit()
    put("../shared/c.ptl", 1, bare=True)
    Path("models/deep/b.ptl").unlink()
    expected = ["changed", "unchanged", "deleted"]
    assert list(states(status=1).values()) == expected
    monkeypatch.setenv("GIT_DIR", str(project / ".git"))  # as in a hook
    absolute = states("--config", folder / "pyproject.toml", status=1)
    assert sorted(absolute.values()) == sorted(expected)
    monkeypatch.chdir("models")
    assert sorted(states(status=1).values()) == sorted(expected)


@needs_links
def test_a_link_is_held_to_what_it_led_to_then(repository):
    os.symlink("a.ptl", "models/current.ptl")
    commit()
    assert states()["models/current.ptl"] == "unchanged"
    os.remove("models/current.ptl")
    os.symlink("b.ptl", "models/current.ptl")
    assert states()["models/current.ptl"] == "changed"


@needs_links
def test_a_linked_folder_is_held_to_where_it_led_then(repository, put):
    for name, seed in (("v1/net", 0), ("v1/gone", 2), ("v2/net", 1), ("v2/added", 3)):
        put(f"models/{name}.ptl", seed, bare=True)
    os.symlink("v1", "models/current")
    lenient(path="models/current/*.ptl", allow=["no-samples", "new", "deleted"])
    commit()
    os.remove("models/current")
    os.symlink("v2", "models/current")
    found = {Path(name).stem: state for name, state in states().items()}
    assert found == {"net": "changed", "gone": "deleted", "added": "new"}


@needs_links
@pytest.mark.parametrize("ignored", ["cache", "models/c.ptl"])
def test_a_link_that_no_commit_can_follow_does_not_pass_as_new_for_ever(ignored, repository, put):
    Path(".gitignore").write_text(ignored)
    put("cache/c.ptl", bare=True)
    os.symlink("../cache/c.ptl", "models/c.ptl")
    commit()
    assert stopped(gate(status=1)) == {"models/c.ptl": {"no-reference"}}


def test_a_model_that_git_ignores_does_not_pass_as_new_for_ever(repository, put):
    Path(".gitignore").write_text("built.ptl\n")
    put("models/built.ptl", bare=True)
    rows = gate(status=1)
    assert stopped(rows) == {"models/built.ptl": {"no-reference"}}
    assert "git ignores it" in said(rows["models/built.ptl"])


def test_an_earlier_self_that_is_damaged_is_named_by_its_commit(repository, put):
    Path("models/a.ptl").write_text("<html>")
    commit()
    put("models/a.ptl", bare=True)
    rows = gate(status=1)
    assert stopped(rows) == {"models/a.ptl": {"no-reference"}}
    assert "main:models/a.ptl is a web page" in said(rows["models/a.ptl"])


def test_comparing_with_the_commit_that_is_checked_out_is_pointed_out(repository):
    assert "main is checked out" in run("gate").stdout
    git("switch", "-qc", "change")
    commit()
    assert "is checked out" not in run("gate").stdout


@pytest.mark.parametrize("ref", ["mian", "--all", "main:models", "HEAD~9"])
def test_a_missing_ref_is_an_error(ref, repository):
    assert f"has no commit {ref}" in run("gate", f"--against=git:{ref}", status=2).stderr


def test_a_ref_outside_a_repository_is_an_error(put):
    put("models/a.ptl", bare=True)
    lenient()
    assert "needs a git repository" in run("gate", status=2).stderr


def fetch_as_told(message):
    git(*shlex.split(re.search(r"`git (fetch.*?)`", message)[1]))


def test_a_shallow_clone_is_told_how_to_fetch_the_ref(repository, put, project, monkeypatch):
    git("switch", "-qc", "change")
    put("models/a.ptl", 2, bare=True)
    commit()
    clone(project, monkeypatch, "--depth=1")
    for ref in ("git:origin/main", "git:HEAD~1"):
        fetch_as_told(run("gate", "--against", ref, status=2).stderr)
        assert states("--against", ref) == {"models/a.ptl": "changed", "models/b.ptl": "unchanged"}


@pytest.mark.tools
def test_an_earlier_self_is_downloaded_from_lfs(with_lfs, project, monkeypatch):
    clone(project, monkeypatch, "--depth=1")
    fetch_as_told(run("gate", status=2).stderr)
    assert git("show", "origin/main:models/a.ptl").startswith("version https://git-lfs")
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    git("config", "lfs.fetchexclude", "*")
    assert states() == {"models/a.ptl": "changed", "models/b.ptl": "unchanged"}
    assert git("status", "--porcelain") == ""


@pytest.mark.tools
def test_pointers_in_place_of_models_fail_even_where_they_are_equal(with_lfs, project, monkeypatch):
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    clone(project, monkeypatch)
    rows = gate(status=1)
    assert stopped(rows) == {"models/a.ptl": {"unreadable"}, "models/b.ptl": {"unreadable"}}
    assert "git lfs pull" in said(rows["models/b.ptl"])
    git("lfs", "pull")
    gate(status=0)


@pytest.mark.tools
def test_a_lost_lfs_object_fails_only_the_model_that_changed(with_lfs, project, monkeypatch):
    clone(project, monkeypatch)
    for store in (project / ".git/lfs/objects", ".git/lfs/objects"):
        shutil.rmtree(store)
    rows = gate(status=1)
    assert stopped(rows) == {"models/a.ptl": {"no-reference"}}
    assert "origin/main:models/a.ptl is in Git LFS" in said(rows["models/a.ptl"])


@pytest.mark.parametrize("inner", ["", "models/"])
def test_a_folder_holds_the_models_or_a_copy_of_the_project(inner, put):
    for name, seed in (("a", 0), ("b", 1), ("gone", 2)):
        put(f"../released/{inner}{name}.ptl", seed, bare=True)
    put("models/a.ptl", bare=True)
    put("models/b.ptl", bare=True)
    lenient(against="../released")
    expected = {"models/a.ptl": "unchanged", "models/b.ptl": "changed"}
    assert states(status=1) == expected | {"models/gone.ptl": "deleted"}


@pytest.mark.parametrize("against", [".", "models", "models/a.ptl", "link", "links", "empty", None])
@needs_links
def test_a_gate_that_has_no_other_model_to_compare_with_fails(against, put):
    put("models/a.ptl", bare=True)
    os.symlink("models", "link")
    for name in ("empty", "links"):
        os.mkdir(name)
    os.symlink("../models/a.ptl", "links/a.ptl")
    lenient(against=against)
    assert stopped(gate(status=1)) == {"models/a.ptl": {"no-reference"}}


def test_every_gate_that_names_a_model_has_a_row(repository, put):
    put("float.ptl", 1, bare=True)
    text = Path("pyproject.toml").read_text()
    Path("pyproject.toml").write_text(text + text.replace("git:main", "float.ptl"))
    rows = json.loads(run("gate", "--json").stdout)["models"]
    assert [(x["against"], x["state"]) for x in rows if x["model"] == "models/a.ptl"] == [
        ("main:models/a.ptl", "unchanged"),
        ("float.ptl", "changed"),
    ]
