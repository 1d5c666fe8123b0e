"""Damaged files get the right answer or an error of ours."""

import random
import re
import zipfile

import msgspec
import pytest

import bundler
import mobile_runtime
from mobile_runtime.wire.protocol import Ran
from tests.support import parsers
from tests.support.hosts import not_on_windows
from tests.support.parsers import PARSERS
from tests.support.paths import FIXTURES
from tests.support.replies import REQUESTS, real_reply, replayed

BUNDLED = ["exported.ptl", "torchscript.pt", "exported.ff", "exported.pte", "companion.pte"]
REPLIES = ("reply", "session")
replays = not_on_windows("a reply is overheard with sh and tee")


def flipped(data, position, bit):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def damaged(data, generator):
    position = generator.randrange(len(data))
    return (
        data[:position]
        if generator.random() < 0.2
        else flipped(data, position, generator.randrange(8))
    )


def accepts(parse, data):
    try:
        parse(data)
    except bundler.Error:
        return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=replays if x in REPLIES else ()) for x in PARSERS]
)
def test_a_parser_raises_only_our_errors(name):
    parse, seeds = PARSERS[name]
    generator, sound = random.Random(0), seeds()
    found = [path.read_bytes() for path in sorted((FIXTURES.parent / "faults").glob(f"{name}-*"))]
    made = [
        damaged(damaged(seed * 2, generator)[: len(seed)] or b"0", generator)
        for seed in generator.choices(sound, k=60)
    ]
    assert any(accepts(parse, data) for data in sound)  # or a refusal would prove nothing
    assert [data for data in found + made if not accepts(parse, data)]


@pytest.mark.slow
@pytest.mark.parametrize("count", [100, 2000])
@pytest.mark.parametrize("name", BUNDLED)
def test_a_cut_or_a_flipped_bit_gives_the_right_samples_or_an_error(name, count):
    data, generator, refused = (FIXTURES / name).read_bytes(), random.Random(count), 0
    right = parsers.samples_of(FIXTURES / name)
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
        lambda reply: reply.replace(b'"scenario":2', b'"scenario":1'),
        lambda reply: reply.partition(b"\n")[2],
    ],
)
@replays
def test_a_reply_that_leaves_a_sample_out_is_no_pass(spoil):
    reply = real_reply("verify")
    assert replayed("verify", reply).complete
    with pytest.raises(bundler.Error, match="not understood"):
        replayed("verify", spoil(reply))


@replays
def test_a_run_without_times_or_error_does_not_stand_in_for_a_timing():
    ran = msgspec.json.encode(Ran(0, "executorch", [], [], "", None, 0))
    spoilt = re.sub(rb'\{"type":"Timed".*', ran, real_reply("bench"), count=1)
    with pytest.raises(bundler.Error, match="outputs that were not asked for"):
        replayed("bench", spoilt)


@replays
def test_a_reply_with_a_damaged_output_is_no_pass():
    reply = real_reply("verify")
    spoilt = flipped(reply, len(reply) - 1, 0)  # the exponent of the last sample's last float
    statuses = [row.status for row in replayed("verify", spoilt).results]
    assert statuses == ["ok", "ok", "wrong output"]


@pytest.mark.parametrize("asked", REQUESTS)
@replays
def test_a_reply_answers_only_its_own_request(asked):
    assert len(replayed(asked, real_reply(asked)).results) == 3
    for other in REQUESTS.keys() - {asked}:
        with pytest.raises(bundler.Error, match="not understood"):
            replayed(asked, real_reply(other))


@pytest.mark.parametrize("asked", REQUESTS)
@replays
def test_a_reply_that_is_cut_short_anywhere_is_refused(asked):
    reply = real_reply(asked)
    for length in range(0, len(reply), len(reply) // 20):
        with pytest.raises(bundler.Error):
            replayed(asked, reply[:length])
