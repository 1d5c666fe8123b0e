"""The lossless search: each kind of data is found, is exact, and costs what it should."""

import math
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bundler
import inflaters
from inflaters import recipes
from inflaters.costs import Costs
from inflaters.dtypes import as_dtype
from inflaters.evaluator import evaluate
from inflaters.search import search
from samples.common import normalised, photo, speech
from tests.support import inputs
from tests.support.exactness import check_everywhere
from tests.support.kinds import KINDS, pad, walk
from tests.support.models import Identity, Net, script
from tests.support.payloads import payload
from tests.support.saving import growth, manifest_of, regenerate, saved, stock
from tests.support.values import facts

IDENTITY = script(Identity())


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_data_is_found(kind):
    make, words, most = KINDS[kind]
    bundled = check_everywhere(IDENTITY, [make()])
    assert words in manifest_of(bundled).methods[0].samples[0].tensors()[0].words
    assert payload(bundled) <= most


@st.composite
def structured_arrays(draw):
    generator = np.random.default_rng(draw(st.integers(0, 999)))
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 9, 16, 40]), min_size=1, max_size=3))
    x = generator.integers(0, draw(st.sampled_from([2, 7, 200, 2**20, 2**62])), shape)
    axis = draw(st.integers(0, len(shape) - 1))
    changes = {
        "sum": lambda x: x.cumsum(axis),
        "ramp": lambda x: np.arange(x.size).reshape(x.shape),
        "tile": lambda x: np.concatenate([x] * 3, axis),
        "stretch": lambda x: x.repeat(2, axis),
        "pad": lambda x: np.pad(x, (0, 5)),
        "thin": lambda x: x * (generator.random(x.shape) < 0.05),
        "sort": lambda x: np.sort(x, axis),
        "shift": lambda x: x - 100,
        "scale": lambda x: x / 255,
        "huge": lambda x: x * 1e36,
        "tiny": lambda x: x * 1e-44,
        "odd": lambda x: np.where(
            x == x.flat[0], draw(st.sampled_from([np.nan, -np.inf, -0.0])), x
        ),
    }
    with np.errstate(all="ignore"):
        for name in draw(st.lists(st.sampled_from(sorted(changes)), max_size=3)):
            x = changes[name](x)
        floats = ["float16", "float32", "float64", "complex64"]
        others = ["bool", "uint8", "int8", "int16", "uint16", "int32", "int64"]
        return x.astype(draw(st.sampled_from(floats + others * (x.dtype.kind != "f"))))


@pytest.mark.slow
@settings(max_examples=600)
@given(structured_arrays(), st.booleans())
def test_the_search_never_needs_its_safety_net(array, compressed):
    found = search(array, as_dtype(array.dtype), Costs(compressed))
    assert found.recipe.shape == array.shape
    assert evaluate(found.recipe).tobytes() == array.tobytes()


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(structured_arrays(), min_size=6, max_size=6), st.booleans())
def test_what_the_search_finds_runs_everywhere(arrays, compressed):
    check_everywhere(IDENTITY, [torch.from_numpy(x) for x in arrays], compressed=compressed)


def test_what_a_window_misses_in_a_large_array_is_kept():
    for x in (walk(600_000) / 32768, torch.randint(4, (600_000,)).float()):
        x[12] = math.pi
        found = search(x.numpy(), as_dtype("float32"), Costs())
        assert evaluate(found.recipe).tobytes() == x.numpy().tobytes()


@pytest.mark.slow
def test_photos_are_8_times_smaller_than_raw_and_smaller_than_png():
    pictures = inputs.pictures().values()
    ours = sum(growth(IDENTITY, [(normalised(p),)], limit=None) for p in pictures)
    assert ours < len(pictures) * 602_112 / 8
    assert ours < sum(len(inputs.encoded(p, "PNG", optimize=True)) for p in pictures)


@pytest.mark.tools
def test_speech_is_smaller_than_deflated():
    sound = speech()
    deflated = len(zlib.compress(sound.numpy().tobytes(), 9))
    assert growth(IDENTITY, [(sound,)], limit=None) < min(sound.nbytes / 2.2, deflated)


def test_a_padded_spectrogram():
    features = pad(torch.randn(1, 80, 102), (0, 2898), value=-0.6)
    assert growth(IDENTITY, [(features,)], limit=None) < features.nbytes / 20


@pytest.mark.parametrize("length", [8, 64, 120])
def test_tokens_mask_and_positions(length):
    ids = pad(torch.randint(1000, 30_000, (1, length)), (0, 128 - length))
    rows = [(ids,), ((ids > 0).long(),), (torch.arange(128)[None],)]
    assert payload(bundler.bundle(IDENTITY, rows)) < 300


@pytest.mark.parametrize("count", [100, 1_000_000])
def test_incompressible_floats_cost_hardly_more_than_raw(count):
    assert growth(IDENTITY, [(inputs.random_bits(count),)], limit=None) < 4 * count * 1.01 + 5000


def test_without_a_deflating_container_bits_are_packed():
    labels = torch.randint(7, (90_000,))
    assert (
        growth(IDENTITY, [(labels,)], stock, limit=None, compressed=False) < 90_000 * 3.1 / 8 + 3000
    )


@pytest.mark.slow
def test_code_is_added_only_where_it_pays():
    def words(count):
        rows = [(torch.arange(i, i + 20),) for i in range(count)]
        return manifest_of(bundler.bundle(IDENTITY, rows)).methods[0].samples[0].tensors()[0].words

    assert (words(1), words(200)) == ("raw", "ramp")


@pytest.mark.slow
@pytest.mark.parametrize("store", [inflaters.exact, inflaters.image])
def test_equal_photos_are_stored_once_across_methods(store):
    model, rows = script(Net()), [(store(photo()),) for _ in range(3)]
    once = growth(model, {"forward": rows[:1]})
    assert growth(model, {"forward": rows[:2], "embed": rows[2:]}) < once + 1500


def test_the_search_is_deterministic():
    first, second = (saved(bundler.bundle(IDENTITY, [(photo(),)], limit=None)) for _ in range(2))
    assert first == second


@pytest.mark.slow
def test_the_refusal_quotes_each_remedys_measured_size():
    with pytest.raises(bundler.Error) as caught:
        bundler.bundle(IDENTITY, [(photo(),)])
    lines = str(caught.value).splitlines()[1:]
    for line, store in zip(lines, (inflaters.exact, inflaters.image, inflaters.like), strict=True):
        size = payload(bundler.bundle(IDENTITY, [(store(photo()),)]))
        assert f"inflaters.{store.__name__}(x)" in line
        assert line.endswith(f"{size / 1000:.1f} kB" if size > 999 else f" {size} B")


def squares(array):
    root = recipes.iota(array.size)
    return recipes.multiply(root, root) if array.flat[-1] == (array.size - 1) ** 2 else None


def test_a_users_inflater_can_be_passed_or_registered(monkeypatch):
    x, other = torch.arange(9999) ** 2, torch.arange(50)
    passed = bundler.bundle(IDENTITY, [(x,), (other,)], inflaters=[squares])
    assert facts(passed.get_all_bundled_inputs()) == facts([(x,), (other,)])
    assert manifest_of(passed).methods[0].samples[0].tensors()[0].words == "squares"
    monkeypatch.setattr("inflaters.plugins._REGISTERED", [])
    assert inflaters.register(squares) is squares
    assert saved(bundler.bundle(IDENTITY, [(x,), (other,)])) == saved(passed)


@pytest.mark.parametrize(
    ("inflater", "words"),
    [
        (lambda array: recipes.iota(array.size), "gives other bits"),
        (lambda array: recipes.iota(3), "for 3 int64, not 9 int64"),
        (lambda array: array, "returned a ndarray"),
        (lambda array: array.fill(0), "failed .ValueError.*read-only"),
    ],
)
def test_a_faulty_inflater_is_named(inflater, words):
    with pytest.raises(bundler.Error, match=rf"forward\[0\].x: The inflater <lambda> .*{words}"):
        regenerate(torch.ones(9).long(), inflaters=[inflater])
