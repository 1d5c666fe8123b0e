"""A program that was written against a release keeps working."""

import collections
import json

from tests import surface
from tests.support.commands import run
from tests.support.paths import FIXTURES, ROOT


def test_no_public_name_argument_flag_or_field_disappears():
    released = {
        line
        for file in FIXTURES.parent.glob("*/surface.txt")
        for line in file.read_text().splitlines()
    }
    assert len(released) > 500
    assert sorted(released - set(surface.lines())) == []


def test_no_argument_that_was_released_gains_a_required_neighbour():
    released, now = set((FIXTURES / "surface.txt").read_text().splitlines()), set(surface.lines())
    new = {
        line for line in now - released if line.endswith(")") and line.partition("(")[0] in released
    }
    assert [line for line in new if f"{line} is optional" not in now] == []


def test_the_index_of_extracted_samples_keeps_its_fields(tmp_path):
    run("extract", FIXTURES / "exported.ptl", "--sample", "known", "-o", tmp_path)
    index = json.loads((tmp_path / "samples.json").read_text())
    (sample,) = index["samples"]
    assert {"method", "index", "name", "note", "arguments"} <= set(sample)
    assert {"path", "type", "shape", "strides", "file"} <= set(sample["arguments"][0])


def test_a_flag_is_used_alike_in_every_command():
    uses = collections.defaultdict(set)
    for _, command in surface.commands():
        for option in command.params:
            for flag in option.opts:
                # A run has several reports, where other commands write one model.
                repeats = option.multiple and option.metavar != "[FORMAT=]FILE"
                uses[flag].add(
                    (max(option.opts, key=len), getattr(option, "is_flag", False), repeats)
                )
    assert {flag: kinds for flag, kinds in uses.items() if len(kinds) > 1} == {}


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == surface.reference()
