"""`model-bundler java` writes the library into a module, and loses no one's edits."""

from pathlib import Path

import pytest

from tests.support.commands import run

pytestmark = pytest.mark.usefixtures("inside")
LIBRARY = Path("app/src/main/java/modelbundler")
TEST = Path("app/src/androidTest/java/modelbundler/BundledModelsTest.java")


@pytest.fixture(autouse=True)
def _module(inside):
    Path("app/src/main").mkdir(parents=True)


def test_the_library_goes_into_main_and_only_the_test_needs_junit():
    assert str(LIBRARY) in run("java", "app").stdout
    assert "org.junit" in TEST.read_text()
    assert "class SelfTest" in (LIBRARY / "SelfTest.java").read_text()
    assert not any("junit" in file.read_text() for file in LIBRARY.iterdir())


def test_an_edited_file_is_replaced_only_by_force():
    run("java", "app")
    original = TEST.read_text()
    TEST.write_text("edited")
    (LIBRARY / "Step.java").unlink()
    assert "--force" in run("java", "app", status=2).stderr
    assert TEST.read_text() == "edited"
    assert not (LIBRARY / "Step.java").exists()
    run("java", "app", "--force")
    assert TEST.read_text() == original


def test_a_checkout_with_other_line_endings_is_no_edit():
    run("java", "app")
    checked_out = TEST.read_bytes().replace(b"\n", b"\r\n")
    TEST.write_bytes(checked_out)
    run("java", "app")
    assert TEST.read_bytes() == checked_out


@pytest.mark.parametrize("folder", [".", "absent", "a file"])
def test_what_is_no_module_is_refused(folder):
    Path("a file").touch()
    assert "such as app." in run("java", folder, status=2).stderr
    assert not list(Path().rglob("*.java"))
