"""Damaged files get the right answer or an error of ours."""

import random
import zipfile

import pytest

import bundler
import mobile_runtime
from mobile_runtime.formats.bundles import find_bundle
from tests.support import parsers
from tests.support.parsers import PARSERS
from tests.support.paths import FIXTURES

BUNDLED = ["exported.ptl", "torchscript.pt", "exported.ff", "exported.pte", "companion.pte"]


def flipped(data, position, bit):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def damaged(data, generator):
    position = generator.randrange(len(data))
    return (
        data[:position]
        if generator.random() < 0.2
        else flipped(data, position, generator.randrange(8))
    )


@pytest.mark.parametrize("name", PARSERS)
def test_a_parser_raises_only_our_errors(name):
    parse, seeds = PARSERS[name]
    generator, sound = random.Random(0), seeds()
    found = [path.read_bytes() for path in sorted((FIXTURES.parent / "faults").glob(f"{name}-*"))]
    refused = 0
    for data in [
        *found,
        *(
            damaged(damaged(seed * 2, generator)[: len(seed)] or b"0", generator)
            for seed in generator.choices(sound, k=60)
        ),
    ]:
        try:
            parse(data)
        except bundler.Error:
            refused += 1
    assert refused or name == "reply"  # which has its own test below


@pytest.mark.parametrize("count", [100, pytest.param(2000, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", BUNDLED)
def test_a_cut_or_a_flipped_bit_gives_the_right_samples_or_an_error(name, count):
    data, generator, refused = (FIXTURES / name).read_bytes(), random.Random(count), 0
    right = parsers.samples_of(find_bundle(FIXTURES / name))
    for _ in range(count):
        try:
            assert parsers.container(damaged(data, generator)) == right
        except bundler.Error:
            refused += 1
    assert count / 10 < refused < count


def test_size_gives_no_part_fewer_than_no_bytes():
    with pytest.raises(bundler.Error, match=r"damaged.*parts overlap"):
        bundler.size.measure(FIXTURES.parent / "faults/pte-negative-part")


def test_verify_notices_a_flipped_bit_in_any_record(ptl):
    data = (FIXTURES / "exported.ptl").read_bytes()
    with zipfile.ZipFile(FIXTURES / "exported.ptl") as archive:
        records = archive.infolist()
    assert any("/data/" in record.filename for record in records)
    for record in records:
        name = record.header_offset + 30
        start = name + sum(
            int.from_bytes(data[at : at + 2], "little") for at in (name - 4, name - 2)
        )
        for position in (name, start, start + record.compress_size // 2):
            ptl.write_bytes(flipped(data, position, 1))
            with pytest.raises(bundler.Error, match="damaged"):
                mobile_runtime.verify(ptl)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda reply: reply[: reply.rindex(b'{"type":"Began"')],
        lambda reply: reply[:-3],
        lambda reply: reply.replace(b'"index":2', b'"index":1'),
        lambda reply: reply.partition(b"\n")[2],
    ],
)
def test_a_reply_that_leaves_a_sample_out_is_no_pass(spoil):
    reply = PARSERS["reply"][1]()[0]
    with parsers.replying(reply):
        assert mobile_runtime.verify(FIXTURES / "exported.pte", device="native").complete
    with parsers.replying(spoil(reply)), pytest.raises(bundler.Error, match="not understood"):
        mobile_runtime.verify(FIXTURES / "exported.pte", device="native")
