"""No command loses what the file in its output's place holds, or what another adds to it."""

import contextlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

import bundler
from mobile_runtime.formats import bundle_of, is_companion
from mobile_runtime.support import locked
from tests.support.commands import run
from tests.support.models import Identity, script
from tests.support.paths import FIXTURES


@pytest.fixture(autouse=True)
def _beside_a_model(inside):
    bundler.save(script(Identity()), "bare.ptl")


def add(name, output, *flags, model="bare.ptl", value="ones:2", status=0):
    words = ("-i", value, "--name", name, "--expect", "none", "-o", output)
    return run("add", model, *words, *flags, status=status).stderr


def names(path):
    return [name for _, name in bundle_of(path).manifest.by_label()]


@pytest.fixture
def rival(monkeypatch):
    """Starts another writer of a file, which finishes only once somebody waits for it."""
    acquire = FileLock.acquire

    def start(path, result):
        writer.enter_context(locked(path))

        def waiting(lock, **options):
            if options.get("blocking", True):
                os.replace(result, path)
                writer.close()
            return acquire(lock, **options)

        monkeypatch.setattr(FileLock, "acquire", waiting)

    with contextlib.ExitStack() as writer:
        yield start


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("add m.ptl -i ones:2 --name dog --expect none -o m.ptl", ["cat", "dog"]),
        ("verify m.ptl --record", ["cat"]),
        ("strip m.ptl -o m.ptl", []),
    ],
)
def test_a_command_starts_from_what_another_was_writing(rival, command, expected):
    add("old", "m.ptl")
    add("cat", "new.ptl")
    rival("m.ptl", "new.ptl")
    run(*command.split())
    assert names("m.ptl") == expected
    assert sorted(os.listdir()) == ["bare.ptl", "m.ptl"]


def test_saving_a_file_in_place_starts_from_what_another_was_writing(rival):
    add("old", "m.ptl")
    add("cat", "new.ptl")
    rival("m.ptl", "new.ptl")
    bundler.save("m.ptl", "m.ptl")
    assert names("m.ptl") == ["cat"]


def test_a_command_says_why_it_waits(rival):
    add("cat", "new.ptl")
    rival("m.ptl", "new.ptl")
    assert "Waiting for another command to write m.ptl" in add("dog", "m.ptl")


def test_a_baseline_keeps_what_another_was_writing(rival):
    shutil.copy("bare.ptl", "other.ptl")
    run("size", "other.ptl", "--save-baseline", "new.json")
    rival("sizes.json", "new.json")
    run("size", "bare.ptl", "--save-baseline", "sizes.json")
    assert list(json.loads(Path("sizes.json").read_text())["models"]) == ["bare.ptl", "other.ptl"]


def test_many_writers_lose_nothing_and_leave_nothing():
    count = Path("count")
    count.write_text("0")

    def increment(_):
        with locked(count):
            count.write_text(str(int(count.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(200)))
    assert count.read_text() == "200"
    assert sorted(os.listdir()) == ["bare.ptl", "count"]


def test_the_lock_of_a_killed_command_stops_nobody_and_goes():
    Path(".m.ptl.lock").touch()
    assert "Waiting" not in add("cat", "m.ptl")
    assert sorted(os.listdir()) == ["bare.ptl", "m.ptl"]


def test_a_lock_does_not_create_a_mistyped_folder():
    assert "its folder does not exist" in add("cat", "typo/m.ptl", status=2)
    assert os.listdir() == ["bare.ptl"]


@pytest.mark.parametrize(
    "command",
    [
        "add bare.ptl -i ones:2 -o companion.ptl",
        "add bare.ptl --from companion.ptl -o companion.ptl",
        "strip bare.ptl -o companion.ptl",
        "export torch.nn:ReLU -i Nx3 -o companion.ptl",
        "convert bare.ptl -o companion.pte",
    ],
)
def test_a_whole_model_does_not_replace_a_companion(command):
    output = command.split()[-1]
    shutil.copy(FIXTURES / output, output)
    assert f"{output} is a companion file" in run(*command.split(), status=2).stderr
    assert Path(output).read_bytes() == (FIXTURES / output).read_bytes()


@pytest.mark.parametrize(("model", "suffix"), [("lite.ptl", ".ptl"), ("exported.pte", ".pte")])
def test_save_replaces_a_companion_only_with_another(model, suffix):
    companion, output = FIXTURES / f"companion{suffix}", Path(f"c{suffix}")
    shutil.copy(companion, output)
    with pytest.raises(bundler.Error, match="is a companion file"):
        bundler.save(FIXTURES / model, output)
    assert output.read_bytes() == companion.read_bytes()
    bundler.save(companion, output)
    assert is_companion(output)


def test_both_remedies_for_a_companion_in_the_way_work():
    add("cat", "c.ptl", "--companion")
    assert "--companion --from c.ptl to add to it, or --replace" in add("dog", "c.ptl", status=2)
    add("dog", "c.ptl", "--companion", "--from", "c.ptl")
    assert names("c.ptl") == ["cat", "dog"]
    add("owl", "c.ptl", "--replace")
    assert not is_companion("c.ptl")


def test_only_samples_that_are_gone_are_named():
    add("cat", "m.ptl")
    assert "replaced" not in add("cat", "m.ptl")
    assert "would drop: forward['cat']." in add("cat", "m.ptl", value="zeros:2", status=1)
    assert "lost: forward['cat']." in run("strip", "bare.ptl", "-o", "m.ptl", status=2).stderr
