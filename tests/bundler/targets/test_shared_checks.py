"""Samples of a .pte share their checks and their instructions, but never each other's answers."""

import functools
import zlib
from dataclasses import replace

import pytest
import torch
from torch import nn

import bundler
import inflaters
from bundler import Call, Sample, Scenario
from bundler.targets.executorch import self_test, templates
from bundler.targets.table import open_target
from mobile_runtime.formats.table import model_in
from samples.common import photo
from tests.support.models import Identity
from tests.support.programs import Function, binding, decoded, program, stock
from tests.support.self_tests import Case, cases, noise, shaken, swapped, with_self_test

pytestmark = pytest.mark.filterwarnings("ignore::bundler.BundleWarning")
ONE_CALL = "run_bundled_self_test"
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")
ROW = (torch.ones(1, 10),)


def one_call(buffer):
    """Return whether each sample passes. A second call finds what the first has left behind."""
    checked = binding().Verification.InternalConsistency
    method = binding()._load_program_from_buffer(buffer, False, 0, checked).load_method(ONE_CALL)
    first, second = (method.call([])[0].tolist() for _ in range(2))
    assert str(first) == str(second)
    return [score <= 1 for score in first]


def one_at_a_time(buffer, count):
    def passes(index):
        outputs = stock(buffer, "forward", *stock(buffer, f"get_bundled_input_for_forward_{index}"))
        return bool(stock(buffer, f"check_bundled_output_for_forward_{index}", *outputs)[0] <= 1)

    return list(map(passes, range(count)))


def rewritten(bare, manifest):
    with open_target(bare) as (_, target):
        return target.in_memory(manifest).buffer


def manifest_of(bare, samples, **more):
    return model_in(
        bundler.bundle(bare, samples, self_test=True, **more).buffer, "m"
    ).bundle.manifest


def with_answer(manifest, key, source):
    """Make one sample expect what another gives."""
    samples = manifest.samples()
    wrong = replace(samples[key], expectation=samples[source].expectation)
    return manifest.with_samples(samples | {key: wrong})


@functools.cache
def classifier(xnnpack=True):
    torch.manual_seed(0)
    return program({"forward": (nn.Linear(10, 1000), ROW)}, xnnpack=xnnpack)


def noises(count, *shape):
    return [(inflaters.randn(*shape or (1, 10), seed=seed),) for seed in range(count)]


def varying_rows():
    free = {"dynamic_shapes": (({0: torch.export.Dim("rows", min=2, max=9)},),)}
    return program({"forward": (Function(torch.sin), (torch.ones(3, 300),), free)})


def pooling():
    model = nn.Sequential(nn.AvgPool2d(24), nn.Flatten(), nn.Linear(48, 1000))
    return program({"forward": (model, (photo(size=96),))})


def deep():
    """Its method is too long to be repeated, or to take other indices."""
    layers = [x for _ in range(4) for x in (nn.Linear(10, 10), nn.Tanh())]
    return program({"forward": (nn.Sequential(*layers, nn.Linear(10, 1000)), ROW)})


MODELS = {
    "noise": lambda: (classifier(), noises(7)),
    "too few for a table": lambda: (classifier(), noises(3)),
    "stored inputs": lambda: (classifier(), [(noise(1, 10, seed=x),) for x in range(5)]),
    "mixed inputs and checks": lambda: (
        classifier(),
        [
            Sample(row if n % 3 else (noise(1, 10, seed=n),), check=["close", "sqnr:40"][n % 2])
            for n, row in enumerate(noises(10))
        ],
    ),
    "photos": lambda: (pooling(), [(inflaters.image(photo(x, 96)),) for x in PHOTOS]),
    "a long method": lambda: (deep(), noises(5)),
    "other shapes": lambda: (
        varying_rows(),
        [(inflaters.randn(rows, 300, seed=n),) for n, rows in enumerate([2, 3, 3, 9, 3, 2, 3, 3])],
    ),
}


@functools.cache
def recorded(name):
    bare, samples = MODELS[name]()
    return bare, manifest_of(bare, samples)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("as_if_many", [False, True])
def test_only_the_sample_with_a_wrong_answer_fails(name, as_if_many, monkeypatch):
    if as_if_many:
        monkeypatch.setattr(templates, "_MOST_POOLED", 0)
    bare, manifest = recorded(name)
    count = len(manifest.samples())
    assert one_call(rewritten(bare, manifest)) == [True] * count
    for wrong, source in ((1, 2), (count - 1, count - 2), (count - 1, 1)):
        buffer = rewritten(bare, with_answer(manifest, ("forward", wrong), ("forward", source)))
        expected = [index != wrong for index in range(count)]
        assert one_call(buffer) == one_at_a_time(buffer, count) == expected


@pytest.mark.slow
def test_scores_keep_the_order_of_the_index_though_scenarios_run_last():
    bare = program(dict.fromkeys(("forward", "other"), (nn.Linear(10, 1000), ROW)))
    rows = noises(7)
    scenario = Scenario([Call("forward", row) for row in rows[4:]])
    manifest = manifest_of(bare, {"forward": rows[:2], "other": rows[2:4]}, scenarios=[scenario])
    keys = manifest.runnable()
    assert [bool(manifest.steps(key)) for key in keys] == [False, False, True, False, False]
    for wrong in (keys[1], keys[3], keys[4]):
        buffer = rewritten(bare, with_answer(manifest, wrong, keys[0]))
        assert one_call(buffer) == [key != wrong for key in keys]


def relative(case, steps):
    """Return a case of the same form, whose output has another size and other top classes."""

    def moved(x):
        x = x.roll(steps, -1) if x.dim() else x
        return x * 1.3**steps if x.is_floating_point() else x

    return Case(moved(case.then), options=case.options, moved=list(map(moved, case.moved)))


@pytest.mark.slow
def test_each_kind_of_check_gives_the_verdicts_of_the_table_from_the_last_row():
    table = list(cases().values())
    outputs = {f"case{number}": case.then for number, case in enumerate(table)}
    bare = program({"forward": (Identity(), (torch.zeros(1),))}, constant_methods=outputs)
    expectations = [
        x.expectation for case in table for x in (*(relative(case, n) for n in (1, 2, 3)), case)
    ]
    buffer = with_self_test(bare, {x: [Sample(())] * 4 for x in outputs}, expectations).buffer
    loaded = binding()._load_program_from_buffer(buffer)
    plans = decoded(buffer).program.execution_plan
    from_rows = [x for x in plans if x.name.startswith("check_") and len(x.chains) > 1]
    assert len(from_rows) > 2 * len(table)
    for number, (name, case) in enumerate(cases().items()):
        method = loaded.load_method(f"check_bundled_output_for_case{number}_3")
        verdicts = [bool(method.call([now])[0] <= 1) for now, _ in case.later]
        assert verdicts == [passes for _, passes in case.later], name


@pytest.mark.slow
def test_a_row_gives_the_score_that_a_check_of_its_own_does():
    logits = [noise(1, 1000, seed=seed) * 3.0**seed for seed in range(4)]
    logits[1][0, :2] = logits[1].max() + torch.tensor([1, 1 + 1e-6])  # nearly tied
    bare = program({"forward": (Identity(), (logits[0],))})

    def scores(outputs, index):
        samples, x = {"forward": [Sample((noise(1, 1000),))] * len(outputs)}, outputs[index]
        buffer = with_self_test(bare, samples, [Case(x).expectation for x in outputs]).buffer
        later = [x, shaken(x, 5e-5), shaken(x, 2e-4), swapped(x, 0, 1), swapped(x, 4, 5)]
        return [
            stock(buffer, f"check_bundled_output_for_forward_{index}", z)[0].item() for z in later
        ]

    for index, x in enumerate(logits):
        assert scores(logits, index) == pytest.approx(scores([x], 0), rel=1e-6, abs=2e-3)


@pytest.mark.slow
def test_each_further_sample_with_1000_scores_adds_at_most_600_bytes():
    manifest = manifest_of(classifier(), noises(30))

    def added(count):
        (method,) = manifest.methods
        fewer = replace(manifest, methods=(replace(method, samples=method.samples[:count]),))
        tested, plain = (
            rewritten(classifier(), replace(fewer, self_test=x)) for x in (True, False)
        )
        return len(tested) - len(plain), len(zlib.compress(tested)) - len(zlib.compress(plain))

    (few, few_deflated), (many, many_deflated) = added(5), added(30)
    assert (many - few) / 25 <= 600
    assert (many_deflated - few_deflated) / 25 <= 450
    assert few <= 12_000


@pytest.mark.slow
def test_the_one_call_adds_at_most_2_kb_with_a_photo_at_38_db(monkeypatch):
    """Its check is the longest that ResNet-18 gets, for scores that rounding moves together."""
    model = nn.Sequential(nn.AvgPool2d(56), nn.Flatten(), nn.Linear(48, 1000))
    bare, x = program({"forward": (model, (photo(),))}, xnnpack=True), noise(1, 1000)
    answer = Case(x, moved=[x + 0.02, x - 0.01]).expectation

    def size():
        samples = {"forward": [Sample((inflaters.image(photo()),))]}
        return len(with_self_test(bare, samples, [answer]).buffer)

    whole = size()
    monkeypatch.setattr(self_test, "OneCall", lambda *_: None)
    assert 0 < whole - size() <= 2000
