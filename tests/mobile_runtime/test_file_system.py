"""Writing respects links, permissions and owners."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from mobile_runtime.support import replacing
from tests.support.adding import refused
from tests.support.commands import run
from tests.support.hosts import not_on_windows
from tests.support.paths import FIXTURES, ROOT

pytestmark = [pytest.mark.usefixtures("inside"), not_on_windows("it has no modes or owners")]


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize(("blob", "access"), [("shared", 0o444), ("3fa9c1d2" * 8, 0o644)])
def test_a_file_in_a_cache_is_not_replaced_through_a_link(blob, access):
    shutil.copy(FIXTURES / "exported.ptl", blob)
    os.chmod(blob, access)
    os.symlink(blob, "model.ptl")
    message = refused("strip", "model.ptl", "-o", "model.ptl")
    assert message.startswith("Error: Cannot write model.ptl: it is a link")
    assert Path(blob).read_bytes() == (FIXTURES / "exported.ptl").read_bytes()
    run("strip", "model.ptl", "-o", "other.ptl")


def test_a_private_file_has_a_private_draft_and_keeps_its_mode():
    Path("old").write_text("old")
    os.chmod("old", 0o640)
    os.utime("old", (0, 0))
    with replacing("old") as file:
        assert mode(file.name) == 0o600
    assert mode("old") == 0o640
    assert os.stat("old").st_mtime > 0


@pytest.mark.parametrize("name", ["1/exported.ptl", "2-digest/split.pte"])
def test_what_is_made_from_a_private_model_is_private(name):
    source = ROOT / "tests/fixtures" / name
    for file in (source, *source.parent.glob("*.ptd")):
        os.chmod(shutil.copy(file, "."), 0o600)
    run("strip", source.name, "-o", "out/")
    run("extract", source.name, "-o", "out/samples")
    assert {mode(path) for path in Path("out").rglob("*") if path.is_file()} == {0o600}


@pytest.mark.root
def test_the_owner_is_kept():
    Path("old").write_text("old")
    os.chown("old", 1234, 5678)
    with replacing("old") as file:
        file.write(b"new")
    assert (os.stat("old").st_uid, os.stat("old").st_gid) == (1234, 5678)
