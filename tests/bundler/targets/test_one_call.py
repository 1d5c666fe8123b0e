"""run_bundled_self_test() of a .pte, on the stock runtime."""

import json
import math

import pytest
import torch
from torch import nn

import bundler
import inflaters
from bundler import Call, Generation, Result, Scenario, Stream
from bundler.targets.executorch import self_test
from bundler.targets.executorch.program import Program
from mobile_runtime.formats import open_model
from tests.support.android.twins import write_twin
from tests.support.commands import run
from tests.support.models import Identity
from tests.support.programs import Function, binding, program, stock
from tests.support.self_tests import cases, with_self_test
from tests.support.sequences import (
    Cached,
    Llama,
    Pipeline,
    Plain,
    Recurrent,
    Smoother,
    language_program,
    smoother_program,
    two_methods,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bundler.BundleWarning")]
ONE_CALL = "run_bundled_self_test"
ROW = (torch.ones(1, 10),)
HELLO = Generation([1, 2, 3, 4, 5], tokens=4)
NOISE = inflaters.randn(1, 95)


def scores(buffer, method=ONE_CALL):
    (result,) = stock(buffer, method)
    assert (result.dtype, result.dim()) == (torch.float32, 1)
    return result.tolist()


def index(buffer):
    return json.loads(stock(buffer, "get_bundled_index")[0])


def test_it_gives_the_verdicts_of_the_table():
    rows = [(x, passes, case.expectation) for case in cases().values() for x, passes in case.later]
    outputs = {f"case{number}": row[0] for number, row in enumerate(rows)}
    bare = program({"forward": (Identity(), (torch.zeros(1),))}, constant_methods=outputs)
    samples = {method: [bundler.Sample(())] for method in outputs}
    bundled = with_self_test(bare, samples, [row[2] for row in rows])
    assert [score <= 1 for score in scores(bundled.buffer)] == [row[1] for row in rows]


def pipeline(scale):
    model = Pipeline(scale)
    methods = {
        "encode": (Function(model.encode, model), (torch.ones(2, 4),)),
        "decode": (Function(model.decode, model), (torch.ones(2, 300),)),
    }
    return program(methods, xnnpack=True)


def growing(scale):
    def forward(x, seen):
        seen = torch.cat([seen, x.sum((1, 2))[:, None]], 1)
        return seen, x.sum(), x * 2, seen[0, :, None] * seen[1, None, :] * scale

    free = {"dynamic_shapes": ((None, {1: torch.export.Dim("length", min=2, max=20)}),)}
    return program({"forward": (Function(forward), (torch.ones(2, 3, 4), torch.ones(2, 2)), free)})


def branching(scale):
    """Two methods with jumps, whose inputs and outputs have no planned memory."""
    from executorch.exir.passes import MemoryPlanningPass

    def forward(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos() * scale, (x,))

    unplanned = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    methods = dict.fromkeys(("forward", "other"), (Function(forward), ROW))
    return program(methods, memory_planning_pass=unplanned)


class Padded(Plain):
    def forward(self, input_ids, attention_mask):
        return Plain.forward(self, input_ids) * attention_mask.sum(1)[:, None, None]


def padded(seed):
    tokens = torch.zeros(1, 12).int()
    return program({"forward": (Padded(seed), (tokens, tokens + 1))})


BOTH_SIGNS = [ROW, (-ROW[0],)]
CHAIN = Scenario(
    [Call("encode", (inflaters.randn(2, 4),)), Call("decode", (Result(0, "features"),))]
)
KINDS = {  # how to make the model; the healthy and the broken argument; samples; scenarios; passes
    "branches": (branching, 1, 1.1, dict.fromkeys(("forward", "other"), BOTH_SIGNS), [], "+-+-"),
    "chain": (pipeline, 1, 1.1, [], [CHAIN], "-"),
    "state inside": (
        lambda calls: smoother_program(Smoother(calls)),
        10**9,
        7,
        BOTH_SIGNS,
        [Stream((NOISE,), chunk=10)],
        "++-",
    ),
    "state fed": (
        lambda decay: program({"forward": (Recurrent(decay), (*ROW, torch.zeros(1, 1)))}),
        0.8,
        0.7,
        [],
        [Stream((NOISE, torch.zeros(1, 1)), chunk=10, state={"hidden": 1})],
        "-",
    ),
    "growing": (
        growing,
        1,
        1.1,
        [],
        [Stream((inflaters.randn(2, 11, 4), torch.ones(2, 2)), chunk=3, axis=1, state={1: 0})],
        "-",
    ),
    "no cache": (lambda seed: language_program(Plain(seed)), 3, 4, [], [HELLO], "-"),
    "cache": (lambda seed: language_program(Cached(seed)), 3, 4, [], [HELLO], "-"),
    "llama": (lambda seed: language_program(Llama(seed), dynamic=False), 3, 4, [], [HELLO], "-"),
    "padded": (padded, 3, 4, [], [HELLO], "-"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_passes_a_healthy_model_each_time_and_fails_its_broken_twin(kind, tmp_path):
    make, healthy, broken, samples, scenarios, passes = KINDS[kind]
    good, twin = tmp_path / "good.pte", tmp_path / "twin.pte"
    bundler.save(bundler.bundle(make(healthy), samples, scenarios=scenarios, self_test=True), good)
    module = binding()._load_for_executorch(str(good))
    for _ in range(2):
        assert [x <= 1 for x in module.run_method(ONE_CALL, [])[0].tolist()] == [True] * len(passes)
    write_twin(make(broken), good, twin)
    assert "".join("+" if x <= 1 else "-" for x in scores(twin.read_bytes())) == passes


def test_it_leaves_the_state_of_forward_alone():
    bundled = bundler.bundle(smoother_program(Smoother()), [ROW], self_test=True)
    module, eager = binding()._load_for_executorch_from_buffer(bundled.buffer), Smoother()
    for _ in range(3):
        torch.testing.assert_close(module.forward(ROW)[0], eager(*ROW))
        assert module.run_method(ONE_CALL, [])[0] <= 1


@pytest.fixture(scope="module")
def classifier():
    torch.manual_seed(0)
    return program({"forward": (nn.Linear(10, 1000), ROW)}, xnnpack=True)


def test_it_adds_at_most_2_kb_to_a_delegated_model(classifier, monkeypatch):
    def bundled():
        return bundler.bundle(classifier, [(inflaters.randn(1, 10),)], self_test=True).buffer

    buffer = bundled()
    assert scores(buffer)[0] <= 1
    monkeypatch.setattr(self_test, "OneCall", lambda *_: None)
    assert 0 < len(buffer) - len(bundled()) <= 2000


def test_what_it_cannot_judge_is_listed_and_has_no_score():
    bare = program({"forward": (Function(lambda x: (x.repeat(90, 1) > 0).long()), ROW)})
    samples = [bundler.Sample(ROW, check="mask:0.9"), bundler.Sample(ROW)]
    buffer = bundler.bundle(bare, samples, self_test=True).buffer
    assert scores(buffer) == [0]
    assert ["mask" in x.get("left_out", "") for x in index(buffer)["samples"]] == [True, False]
    with pytest.raises(inflaters.Error, match="would judge nothing"):
        bundler.bundle(bare, samples[:1], self_test=True)


@pytest.mark.parametrize("body", [lambda x: x[:, 1:] + 0, lambda x: (x + 0, x + 1)])
def test_outputs_of_another_form_fail(body, tmp_path):
    good, twin = tmp_path / "good.pte", tmp_path / "twin.pte"
    bundler.save(
        bundler.bundle(program({"forward": (Identity(), ROW)}), [ROW], self_test=True), good
    )
    write_twin(program({"forward": (Function(body), ROW)}), good, twin)
    assert scores(twin.read_bytes()) == [math.inf]


def test_the_index_has_the_digest_of_the_model(classifier, tmp_path):
    bare = tmp_path / "bare.pte"
    bare.write_bytes(classifier.buffer)
    with open_model(bare) as model:
        digest = str(model.digest)
    assert index(bundler.bundle(classifier, [ROW], self_test=True).buffer)["model"] == digest


def test_extract_writes_a_program_whose_forward_is_the_test(classifier, tmp_path):
    release, bundled, samples, other, test = (
        tmp_path / f"{name}.pte" for name in ("release", "bundled", "samples", "other", "test")
    )
    release.write_bytes(classifier.buffer)
    torch.manual_seed(1)
    other.write_bytes(program({"forward": (nn.Linear(10, 1000), ROW)}).buffer)
    run("add", release, "-i", "randn:1x10", "-o", bundled)
    run("add", release, "-i", "randn:1x10", "--companion", "-o", samples)
    for words, passes in (
        ([bundled], True),
        ([release, "--samples", samples], True),
        ([other, "--samples", samples], False),
    ):
        run("extract", *words, "-o", test)
        assert [x <= 1 for x in scores(test.read_bytes(), "forward")] == [passes]
    assert "no bundled samples" in run("extract", release, "-o", test, status=2).stderr
    for taken in (release, samples, other):
        before = taken.read_bytes()
        run("extract", release, "--samples", samples, "-o", taken, status=2)
        assert taken.read_bytes() == before


class Total(nn.Module):
    """One method adds to a buffer, and the other returns it."""

    def __init__(self, gain):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 10))
        self.gain = gain

    def forward(self, x):
        self.total.add_(x * self.gain)
        return x + 0 if self.gain else self.total + 0


def test_methods_that_share_buffers_do_so_in_it_too(tmp_path):
    from executorch.exir.passes import MemoryPlanningPass

    def sharing(gain):
        planning = MemoryPlanningPass(share_mutable_buffers=True)
        methods = {"forward": (Total(gain), ROW), "read": (Total(0), ROW)}
        return program(methods, memory_planning_pass=planning, emit_mutable_buffer_names=True)

    good, twin = tmp_path / "good.pte", tmp_path / "twin.pte"
    both = [Scenario([Call("forward", ROW), Call("read", ROW)])] * 2
    bundler.save(bundler.bundle(sharing(1), scenarios=both, self_test=True), good)
    write_twin(sharing(3), good, twin)
    assert max(scores(good.read_bytes())) <= 1 < min(scores(twin.read_bytes()))


def test_a_generation_may_have_a_method_for_its_prompt(tmp_path):
    good, bare = tmp_path / "good.pte", two_methods(share=True)
    bundler.save(bundler.bundle(bare, scenarios=[HELLO], self_test=True), good)
    assert "prefill_method" in index(good.read_bytes())["samples"][0]["steps"][0]["generation"]
    assert scores(good.read_bytes())[0] <= 1


def test_a_test_program_finds_weights_that_lie_in_a_ptd(tmp_path):
    model, test = tmp_path / "model.pte", tmp_path / "tests/test.pte"
    bare = program({"forward": (nn.Linear(10, 3), ROW)}, external_constants=True)
    bundler.save(bundler.bundle(bare, [ROW]), model)
    test.parent.mkdir()
    run("extract", model, "-o", test)
    module = binding()._load_for_executorch(str(test), str(test.with_suffix(".ptd")))
    assert module.forward([])[0] <= 1


def test_a_backend_that_goes_by_the_methods_name_keeps_its_checks(classifier):
    renamed = Program(
        classifier.buffer.replace(b"\x0e\0\0\0XnnpackBackend", b"\n\0\0\0QnnBackend\0\0\0\0")
    )
    (output,) = stock(classifier.buffer, "forward", *ROW)
    samples = [bundler.Sample(ROW, expected=output)]
    buffer = bundler.bundle(renamed, samples, expect=None, self_test=True).buffer
    assert ONE_CALL.encode() not in buffer
    assert "QnnBackend" in index(buffer)["samples"][0]["left_out"]
    assert stock(buffer, "check_bundled_output_for_forward_0", output)[0] <= 1
