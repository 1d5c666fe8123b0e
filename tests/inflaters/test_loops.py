"""The primitives that loop, and the encodings made of them, on NumPy and on ExecuTorch."""

import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bundler
import inflaters
from bundler.targets.executorch.evaluator import code_bytes
from inflaters import prediction, rans
from inflaters import recipes as r
from inflaters.costs import Costs
from inflaters.dtypes import as_dtype
from inflaters.encodings import entropy
from inflaters.evaluator import evaluate
from inflaters.search import Cascade, search
from mobile_runtime.formats.table import bundle_of, model_in
from samples.common import normalised, photo
from tests.support import inputs
from tests.support.commands import run
from tests.support.models import Identity, script
from tests.support.primitives import LOOP_CASES, as_template, code
from tests.support.programs import Function, binding, program, stock, taking
from tests.support.saving import regenerate
from tests.support.values import facts

SAMPLE = "get_bundled_input_for_forward_"
COSTS = Costs(False, {op: code_bytes(op) for op in r.Op})
INNER = Cascade.start(COSTS)


def bundled(*values, like=None, **options):
    rows = [(value,) for value in values]
    bare = taking(photo() if like is None else like)
    return bundler.bundle(bare, rows, limit=None, **{"expect": None} | options).buffer


def stored(buffer):
    samples = model_in(buffer, "m").bundle.manifest.methods[0].samples
    return [tensor for sample in samples for tensor in sample.tensors()]


def check_on_executorch(recipes, expected):
    """A second call finds the arena as the first one left it."""
    tensors = [torch.from_numpy(np.array(x)) for x in expected]
    row = tuple(map(as_template, recipes))
    buffer = bundler.bundle(taking(*tensors), [row], expect=None, limit=None).buffer
    loaded = binding()._load_program_from_buffer(buffer)
    method = loaded.load_method(f"{SAMPLE}0")
    assert facts(method.call([])) == facts(method.call([])) == facts(tensors)


@pytest.mark.parametrize("name", LOOP_CASES)
def test_numpy_gives_the_values_worked_out_by_hand(name):
    recipe, expected = LOOP_CASES[name]
    assert evaluate(recipe).tolist() == expected


@pytest.mark.slow
def test_executorch_gives_the_values_worked_out_by_hand():
    cases = LOOP_CASES.values()
    check_on_executorch([x for x, _ in cases], [np.array(y, x.dtype) for x, y in cases])


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 1500), st.integers(1, 300), st.floats(0.001, 1))
def test_any_symbols_decode_to_themselves(seed, size, alphabet, skew):
    numbers = np.random.default_rng(seed)
    symbols = (numbers.geometric(skew, size) - 1) % alphabet
    following = numbers.integers(rans.CONTEXTS, size=(rans.CONTEXTS, alphabet))
    coded = rans.encode(symbols, following, int(numbers.integers(rans.least_lanes(size), size + 1)))
    assert rans.decode(coded, size).tolist() == symbols.tolist()


def test_a_code_is_close_to_the_entropy():
    symbols = np.random.default_rng(0).choice(3, 90_000, p=[0.9, 0.05, 0.05])
    coded = rans.encode(symbols, np.zeros((rans.CONTEXTS, 3), int), 76)
    assert coded.words.nbytes < 1.01 * symbols.size * 0.569 / 8


def test_prediction_is_that_of_jpeg_ls():
    pixels = np.random.default_rng(0).integers(-40, 40, (2, 7, 5, 3)).astype(np.int8)
    padded = np.pad(pixels.astype(int), [(0, 0), (1, 0), (1, 0), (0, 0)])
    left, above, corner = padded[:, 1:, :-1], padded[:, :-1, 1:], padded[:, :-1, :-1]
    errors = pixels - np.median([left, above, left + above - corner], axis=0).astype(np.int8)
    assert np.array_equal(prediction.residuals(pixels), errors)
    assert np.array_equal(prediction.restored(errors), pixels)


@pytest.mark.slow
def test_odd_shapes_and_extreme_values_give_the_same_bits_on_executorch():
    numbers, recipes, expected = np.random.default_rng(0), [], []
    for shape in [(1, 1, 1, 1), (1, 2, 1, 1), (1, 1, 16, 2), (3, 37, 19, 1), (2, 5, 71, 3)]:
        expected.append(numbers.integers(-128, 128, shape).astype(np.int8))
        recipes.append(r.unpredict(r.read(prediction.residuals(expected[-1]))))
    for dtype, scale in [("uint8", 0.1), ("int8", 15), ("int16", 0), ("int16", 40)]:
        expected.append(numbers.laplace(0, scale, (97, 101)).astype(int).astype(dtype))
        expected[-1][0, :2] = np.iinfo(dtype).min, np.iinfo(dtype).max
        recipes.append(entropy.encode(expected[-1], INNER).recipe)
    for share in (0, 0.0003, 0.25):
        values = numbers.integers(-99, 99, 20_011) * (numbers.random(20_011) < share)
        values[-1], values[9000] = share > 0.1, -rans.RUN
        expected.append(values.astype(np.int16))
        recipes.append(entropy.encode_runs(expected[-1], 50, INNER).recipe)
    assert all(map(np.array_equal, map(evaluate, recipes), expected))
    check_on_executorch(recipes, expected)


def test_values_that_would_be_taken_for_runs_get_no_runs():
    values = np.zeros(9000, np.int16)
    values[99] = rans.RUN
    assert entropy.encode_runs(values, 1, INNER) is None


def damaged(position, values):
    parts = list(code([5, 6, 7], [1024], [2**15]))
    parts[position] = r.read(values, parts[position].dtype)
    return parts


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: r.decode(*damaged(0, [1024 * 8] * 9), shape=(3,)), "fill its table"),
        (lambda: r.decode(*damaged(0, [-8, 8, *[2048 * 8] * 7]), shape=(3,)), "fill its table"),
        (lambda: r.decode(*damaged(1, [5]), shape=(3,)), "one symbol for each entry"),
        (lambda: r.decode(*damaged(2, [0]), shape=(3,)), "more words"),
        (lambda: r.decode(*damaged(2, []), shape=(3,)), "filled inputs"),
        (lambda: r.decode(*damaged(3, [-1]), shape=(3,)), "states of 32768"),
        (lambda: r.decode(*damaged(3, [2**15]), shape=(10**9,)), "number of lanes"),
        (lambda: r.decode_runs(*damaged(3, [2**15]), shape=(8,), steps=3, summed=1), "add up"),
        (lambda: r.decode_runs(*damaged(3, [2**15]), shape=(8,), steps=5, summed=1), "of steps"),
        (lambda: r.decode_runs(*damaged(3, [2**15]), shape=(8,), steps=3, summed=9), "of sums"),
        (lambda: r.unpredict(r.read(np.zeros((1, 99, 2, 1), np.int8))), "thin strip"),
        (lambda: r.unpredict(r.read(np.zeros((1, 1, 99, 1), np.int8))), "thin strip"),
    ],
)
def test_a_damaged_code_is_refused(make, cause):
    with pytest.raises(bundler.Error, match=cause):
        evaluate(make())


def test_repeats_that_deflate_finds_keep_the_download_small():
    numbers = np.random.default_rng(0)
    phrases = numbers.laplace(0, 6, (20, 200)).astype(np.int8)
    repeating, fresh = phrases[numbers.integers(20, size=300)], numbers.laplace(0, 6, 60_000)
    for values, loops in ((repeating.reshape(-1), False), (fresh.astype(np.int8), True)):
        assert r.has_loops(search(values, as_dtype("int8"), COSTS).recipe) == loops


def pixels():
    return torch.from_numpy(np.array(inputs.pictures(128)["coffee"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        pixels,
        lambda: photo()[..., :201, :215].contiguous(),
        lambda: torch.cat([photo(), photo("coffee")]).half(),
        lambda: photo()[0, 1].contiguous(),
    ],
)
def test_images_of_every_layout_are_exact_and_lossy_ones_equal_those_of_lite(make):
    x = make()
    lossy = [inflaters.image(x), inflaters.image(x, 50)]
    buffer = bundled(x, *lossy, like=x)
    assert all(tensor.has_loops for tensor in stored(buffer))
    assert model_in(buffer, "m").container.sample_memory("forward", 0) <= 5 * x.nbytes
    expected = [x, *(regenerate(value, limit=None) for value in lossy)]
    assert facts([stock(buffer, f"{SAMPLE}{index}")[0] for index in range(3)]) == facts(expected)


def test_a_normalization_is_stored_as_its_mean_and_std():
    mean, std = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)  # CLIP's
    levels = np.random.default_rng(0).integers(31, 222, (3, 40, 40)).astype(np.float32)
    x = (levels / 255 - np.float32(mean)[:, None, None]) / np.float32(std)[:, None, None]
    found = search(x, as_dtype("float32"), COSTS)
    assert evaluate(found.recipe).tobytes() == x.tobytes()
    assert COSTS.payload(found.recipe) < x.size + 100
    x[x == x.max()] += 1e-6  # which no formula gives
    assert evaluate(search(x, as_dtype("float32"), COSTS).recipe).tobytes() == x.tobytes()


@pytest.mark.slow
def test_what_photos_add_to_a_program():
    """Without loops, one photo took 85,349 and 26,892 bytes, or 76,256 and 16,320 deflated."""
    photos = [normalised(x) for x in inputs.pictures().values()]
    bare = taking(photo()).buffer
    lossless, lossy = bundled(photos[1]), bundled(inflaters.image(photos[1]))
    five = bundled(*map(inflaters.image, photos[:5]))
    assert len(lossless) - len(bare) < 75_500
    assert len(zlib.compress(lossless)) < 70_000
    assert len(lossy) - len(bare) < 20_400
    assert len(zlib.compress(lossy)) < 15_100
    assert len(five) - len(bare) < 101_000
    payload = sum(map(len, {blob for x in stored(five) for blob in r.blobs(x.values)}))
    assert len(five) - len(bare) - payload < 9200 + 4 * 1200  # they share their instructions
    for buffer in (lossless, lossy):
        assert model_in(buffer, "m").container.sample_memory("forward", 0) < 2.27 * photo().nbytes


@pytest.mark.slow
def test_photos_of_different_sizes_share_the_self_tests_instructions():
    sizes = {"dynamic_shapes": (({2: torch.export.Dim("height", min=8, max=224)},),)}
    bare = program({"forward": (Function(lambda x: x[:, :, -2:, -9:] * 2), (photo(),), sizes)})
    crops = [photo(), photo("coffee")[:, :, :190].contiguous()]
    rows = [(store(x),) for store in (inflaters.exact, inflaters.image) for x in crops]
    buffer = bundler.bundle(bare, rows, limit=None, self_test=True).buffer
    assert all(tensor.has_loops for tensor in stored(buffer))
    assert stock(buffer, "run_bundled_self_test")[0].tolist() == [0] * 4
    for index, tensor in enumerate(stored(buffer)):
        (made,) = stock(buffer, f"{SAMPLE}{index}")
        assert made.numpy().tobytes() == evaluate(tensor.values).tobytes()


@pytest.fixture(scope="module")
def photos():
    return [photo(), inflaters.image(photo()), inflaters.image(photo("coffee")), photo("coffee")]


@pytest.mark.slow
def test_photos_pass_the_self_test_twice(photos):
    bare = program({"forward": (Function(lambda x: x[:, :, ::50, ::50] * 2), (photo(),))})
    buffer = bundler.bundle(bare, [(x,) for x in photos], limit=None, self_test=True).buffer
    assert all(tensor.has_loops for tensor in stored(buffer))
    loaded = binding()._load_program_from_buffer(buffer)
    method = loaded.load_method("run_bundled_self_test")
    assert [method.call([])[0].tolist() for _ in range(2)] == [[0] * 4] * 2


@pytest.mark.slow
@pytest.mark.usefixtures("inside")
def test_photos_move_to_a_lite_file_and_to_a_build_without_the_kernels(photos, tmp_path):
    buffer = bundled(*photos[:2])
    (tmp_path / "m.pte").write_bytes(buffer)
    expected = facts([stock(buffer, f"{SAMPLE}{index}")[0] for index in range(2)])
    bundler.save(script(Identity()), "m.ptl")
    run("add", "m.ptl", "--from", "m.pte", "--record", "-o", "moved.ptl")
    assert bundle_of("moved.ptl").manifest.version < 3
    made = torch.jit.load("moved.ptl").get_all_bundled_inputs()
    assert facts([x for (x,) in made]) == expected

    size = bundler.size.measure("m.pte")
    assert "aten::index_put_" in size.sample_operators
    others = {*size.operators, *size.sample_operators} - {"aten::index_put_"}
    (tmp_path / "ops.yaml").write_text(str(sorted(others)))
    run("add", "m.pte", "--expect", "none", "--ops-allowed", "ops.yaml", "-o", "few.pte")
    assert set(bundler.size.measure("few.pte").sample_operators) <= others
    few = (tmp_path / "few.pte").read_bytes()
    assert facts([stock(few, f"{SAMPLE}{index}")[0] for index in range(2)]) == expected
