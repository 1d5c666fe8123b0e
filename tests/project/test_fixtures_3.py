"""A file of format 3 opens whole, and gives the same bits. Never regenerate it."""

import zlib

import pytest

import mobile_runtime
from inflaters import recipes
from mobile_runtime.formats.table import bundle_of
from tests.support.commands import run
from tests.support.paths import FIXTURES
from tests.support.programs import stock

PHOTOS = FIXTURES.with_name("3") / "photos.pte"
CHECKSUMS = [0x173B7E27, 0xE10D5DA3]  # of a photo without loss, and at 38 dB


def on_executorch(path):
    made = (stock(path.read_bytes(), f"get_bundled_input_for_forward_{i}") for i in range(2))
    return [zlib.crc32(x.numpy().tobytes()) for (x,) in made]


def test_every_loop_gives_the_stored_bits():
    manifest = bundle_of(PHOTOS).manifest
    tensors = [x for sample in manifest.samples().values() for x in sample.tensors()]
    assert manifest.version == 3
    assert {step.op for x in tensors for step in recipes.steps(x.values)} >= recipes.LOOPS
    assert [zlib.crc32(x.regenerate().array.tobytes()) for x in tensors] == CHECKSUMS
    assert on_executorch(PHOTOS) == CHECKSUMS
    assert max(stock(PHOTOS.read_bytes(), "run_bundled_self_test")[0]) <= 1


@pytest.mark.slow
def test_it_takes_another_sample_and_loses_them_all(tmp_path):
    more, bare = tmp_path / "more.pte", tmp_path / "bare.pte"
    run("add", PHOTOS, "-i", "randn:1x3x160x160", "-o", more)
    assert on_executorch(more) == CHECKSUMS
    assert [row.status for row in mobile_runtime.verify(more).results] == ["ok"] * 3
    run("strip", more, "-o", bare)
    run("strip", PHOTOS, "-o", tmp_path / "original.pte")
    assert bare.read_bytes() == (tmp_path / "original.pte").read_bytes()
