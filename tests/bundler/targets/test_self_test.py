"""`--self-test`: what a file gains, and what its own methods then say on the stock runtimes."""

import json
import math
import subprocess

import pytest
import torch
from torch import nn
from torch.jit.mobile import _load_for_lite_interpreter

import bundler
import inflaters
import mobile_runtime
from bundler.api.add import Addition, add
from bundler.sources.spec import CheckSettings
from bundler.targets.table import open_target
from mobile_runtime.formats import open_model
from mobile_runtime.support import silent
from tests.support.commands import run
from tests.support.models import Counter, defined, script
from tests.support.paths import FIXTURES
from tests.support.programs import Function, decoded, program, stock
from tests.support.self_tests import CHANGES, Structured, before_and_after, noise

NOISE = [(inflaters.randn(1, 8),)]


def scores(path):
    return _load_for_lite_interpreter(path).run_method("run_bundled_self_test")


def score(path, method="forward", index=0):
    """Make the three calls that an app makes."""
    buffer = path.read_bytes()
    outputs = stock(buffer, method, *stock(buffer, f"get_bundled_input_for_{method}_{index}"))
    return stock(buffer, f"check_bundled_output_for_{method}_{index}", *outputs)[0].item()


def linear(classes, fault=0.0):
    layer = nn.Linear(8, classes)
    layer.weight.data, layer.bias.data = noise(classes, 8), torch.full([classes], fault)
    return layer.eval()


def twin(good, bare, output):
    """Give a model the samples and outputs of another, as if it had changed after `add`."""
    other = output.with_stem("bare")
    if output.suffix == ".pte":
        other.write_bytes(bare.buffer)
    else:
        bundler.save(bare, other)
    with open_model(good) as old, open_model(other) as model:
        add(Addition(model, str(output), (), old.bundle, CheckSettings(), run=False), silent)
    return output


@pytest.fixture(scope="module")
def structured(tmp_path_factory):
    path = tmp_path_factory.mktemp("structured") / "good.ptl"
    samples = [bundler.Sample((inflaters.randn(2, 3), x), name=f"ü'{x}") for x in (True, False)]
    bundler.save(bundler.bundle(script(Structured()), samples, self_test=True), path)
    return path


def test_each_sample_has_a_score_under_its_name(structured):
    assert scores(structured) == {'forward["ü\'True"]': 0, 'forward["ü\'False"]': 0}
    assert torch.jit.load(structured).run_bundled_self_test() == scores(structured)
    index = json.loads(_load_for_lite_interpreter(structured).run_method("get_bundled_index"))
    assert [sample["name"] for sample in index["samples"]] == ["ü'True", "ü'False"]


@pytest.mark.parametrize("fault", range(1, 9))
def test_a_fault_in_any_part_of_a_result_fails(structured, fault, ptl):
    assert min(scores(twin(structured, script(Structured(fault)), ptl)).values()) > 1


@pytest.mark.slow
def test_it_is_kept_until_it_is_dropped_and_strip_removes_it(ptl):
    bundler.save(script(linear(5)), ptl)
    bare = ptl.read_bytes()
    run("add", ptl, "-i", "randn:1x8", "-o", ptl)
    plain = ptl.read_bytes()
    assert "self-test" not in run("inspect", ptl).stdout
    assert ", with a self-test: " in run("add", ptl, "--self-test", "-o", ptl).stdout
    assert "It has a self-test." in run("inspect", ptl).stdout
    assert scores(ptl) == {"forward[0]": 0}
    assert (
        "self-test" not in run("add", ptl, "--no-self-test", "-o", ptl.with_stem("dropped")).stdout
    )
    assert ptl.with_stem("dropped").read_bytes() == plain
    run("add", ptl, "-i", "ones:1x8", "-o", ptl)
    run("verify", ptl, "--record")
    assert scores(ptl) == {"forward[0]": 0, "forward[1]": 0}
    run("strip", ptl, "-o", ptl)
    assert ptl.read_bytes() == bare


@pytest.mark.parametrize(
    ("body", "options", "reason"),
    [
        ("return x.repeat(90, 9)", {"expect": None}, "holds no expected outputs"),
        ("return torch.rand_like(x)", {}, "random"),
        ("return (x.repeat(90, 1) > 0).long()", {"check": "mask:0.9"}, "has the check mask"),
        ("return (x.repeat(900, 1) > 0).long()", {"outliers": 0.1}, "counts the outliers"),
        ("return torch.complex(x, x)", {}, "of the type complex64"),
        ("return x.add_(1).clone()", {}, "writes into an input"),
        ("return x.double() * 1e170", {"check": "sqnr:30"}, "too extreme"),
        ("return x.double() * 1e-170", {"check": "sqnr:30"}, "too extreme"),
        ("return x.double() * 1e170", {"check": "cosine:0.9"}, "too extreme"),
        ("return x.double() * 1e-170", {}, "too extreme"),
        ("return x * 1e-38", {}, "too small"),
        ("return x / x.abs().max() * 3e38", {}, "too large"),
        ("return torch.jit.annotate(List[Any], [x, 1])", {}, "of the type Any"),
    ],
)
@pytest.mark.filterwarnings("ignore::bundler.BundleWarning")
def test_what_only_the_host_can_judge_is_named_and_is_no_self_test(body, options, reason):
    model = defined(f"def forward(self, x):\n  {body}\n")
    with pytest.raises(inflaters.Error, match=rf"judge nothing.*\n  forward\[0\].*{reason}"):
        bundler.bundle(model, NOISE, self_test=True, **options)


def test_a_method_that_lite_cannot_call_is_named_and_the_others_are_judged(ptl):
    model = defined("def forward(s, x):\n  return x * 2\ndef other(self, x):\n  return x * 3\n")
    with pytest.warns(bundler.BundleWarning, match=r"forward\[0\].*is not named self"):
        bundler.save(bundler.bundle(model, {"forward": NOISE, "other": NOISE}, self_test=True), ptl)
    assert scores(ptl) == {"other[0]": 0.0}


@pytest.mark.slow
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_that_verify_fails_does_not_pass(name, ptl):
    good, broken = before_and_after(name)
    for module, passes in ((good, True), (broken, False)):
        bundler.save(module, ptl)
        assert mobile_runtime.verify(ptl).ok == passes
        assert (scores(ptl)["forward[0]"] <= 1) == passes
        assert (module.run_bundled_self_test()["forward[0]"] <= 1) == passes


def test_inputs_of_any_kind_that_stay_as_they_are_pass(ptl):
    x = noise(2, 4)
    inputs = [x.log(), x[:0], x[:, ::2], x > 0, x.half(), x.bfloat16(), x.to(torch.cfloat)]
    inputs += [x.to(torch.uint16), torch.quantize_per_tensor(x, 0.1, 3, torch.qint8)]
    inputs += [torch.quantize_per_channel(x, torch.ones(2), torch.arange(2), 0, torch.qint8)]
    samples = [(inflaters.exact(x),) for x in inputs]
    model = defined("def forward(self, x):\n  return x.numel()\n")
    bundler.save(bundler.bundle(model, samples, self_test=True), ptl)
    assert list(scores(ptl).values()) == [0] * len(inputs)


def test_outputs_of_format_1_are_named_with_a_remedy_that_works(ptl):
    done = run("add", FIXTURES / "exported.ptl", "--self-test", "-o", ptl, status=2)
    assert "`add --record` renews it" in done.stderr
    run("add", FIXTURES / "exported.ptl", "--self-test", "--record", "-o", ptl)
    assert max(scores(ptl).values()) <= 1


@pytest.mark.filterwarnings("ignore::bundler.BundleWarning")
def test_only_one_sample_may_change_a_lite_models_state(ptl):
    chain = bundler.Scenario([bundler.Call("forward", (torch.ones(2),))] * 2, name="twice")
    samples = [(torch.ones(2),), (torch.ones(2) * 2,)]
    with pytest.warns(bundler.BundleWarning, match=r"forward\[0\] changes the model's state"):
        bundled = bundler.bundle(script(Counter()), samples, scenarios=[chain], self_test=True)
    bundler.save(bundled, ptl)
    assert scores(ptl) == {"forward[0]": 0.0}
    index = json.loads(_load_for_lite_interpreter(ptl).run_method("get_bundled_index"))
    assert ["left_out" in sample for sample in index["samples"]] == [False, True, True]


@pytest.mark.filterwarnings("ignore::bundler.BundleWarning")
def test_each_sample_starts_from_the_saved_state_whatever_self_is_called(ptl):
    class Tally(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = torch.zeros(2)

        def forward(own, x):
            return own.total.add_(x).clone()

    bundler.save(bundler.bundle(script(Tally()), [(torch.ones(2),)] * 2), ptl)
    assert [row.status for row in mobile_runtime.verify(ptl).results] == ["ok", "ok"]
    with open_target(ptl) as (_, target):
        assert target.changes_state("forward")


OWN_NAMES = [
    "get_bundled_index",
    "get_bundled_index_size",
    "run_bundled_self_test",
    "run_bundled_self_test_v2",
    "check_bundled_output_for_forward_0",
    "check_bundled_output_for_display",
    "get_bundled_input_for_display",
    "get_all_bundled_inputs_sorted",
    "get_num_bundled_inputs_left",
    "run_on_bundled_input",
    "_bundled_custom_table",
]


def with_methods(names, path):
    """Save a model whose further methods each return 7."""
    if path.suffix == ".pte":
        methods = {"forward": (linear(5), (torch.ones(1, 8),))}
        path.write_bytes(program(methods, constant_methods=dict.fromkeys(names, 7)).buffer)
    else:
        source = "".join(f"def {name}(self):\n  return 7\n" for name in names)
        bundler.save(defined(f"def forward(self, x):\n  return x + 1\n{source}"), path)
    return path.read_bytes()


def result_of(path, name):
    if path.suffix == ".pte":
        return stock(path.read_bytes(), name)[0]
    return _load_for_lite_interpreter(path).run_method(name)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".ptl", ".pte"])
@pytest.mark.parametrize("flags", [(), ("--self-test",)])
def test_a_models_own_methods_outlast_add_and_strip(suffix, flags, tmp_path):
    path = tmp_path / f"model{suffix}"
    names = [x for x in OWN_NAMES if not (flags and x.endswith(("_index", "_test", "_0")))]
    bare = with_methods(names, path)
    for words in (["add", path, "-i", "ones:1x8", *flags], ["add", path, "-i", "randn:1x8"]):
        run(*words, "-o", path)
        assert [result_of(path, name) for name in names] == [7] * len(names)
    with open_model(path) as model:
        assert {*model.signatures} == {"forward", *names}
    for _ in range(2):
        run("strip", path, "-o", path)
        assert path.read_bytes() == bare


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "name"),
    [
        (".ptl", "get_bundled_index"),
        (".ptl", "run_bundled_self_test"),
        (".pte", "get_bundled_index"),
        (".pte", "run_bundled_self_test"),
        (".pte", "check_bundled_output_for_forward_0"),
        (".pte", "get_bundled_input_for_forward_0"),
    ],
)
def test_a_name_that_the_model_uses_is_not_taken_from_it(suffix, name, tmp_path):
    path = tmp_path / f"model{suffix}"
    bare = with_methods([name], path)
    done = run("add", path, "-i", "ones:1x8", "--self-test", "-o", path, status=2)
    assert f"has its own {name}," in done.stderr
    assert path.read_bytes() == bare


@pytest.mark.parametrize(
    "name",
    [
        "get_all_bundled_inputs",
        "get_all_bundled_inputs_for_forward",
        "get_bundled_input_for_forward",
        "get_bundled_inputs_functions_and_info",
        "get_num_bundled_inputs",
    ],
)
def test_an_accessor_that_was_written_by_hand_goes_only_when_asked(name, ptl):
    bare, add = with_methods([name], ptl), ("add", ptl, "-i", "ones:1x8", "--expect", "none")
    assert f"from its own {name}." in run(*add, "-o", ptl, status=2).stderr
    run(*add, "--companion", "-o", ptl.with_stem("samples"))
    assert ptl.read_bytes() == bare
    run(*add, "--replace", "-o", ptl)
    assert result_of(ptl, "get_num_bundled_inputs") == 1


def test_strip_finds_a_self_test_that_was_frozen(structured, ptl):
    frozen = torch.jit.freeze(torch.jit.load(structured), ["run_bundled_self_test"])
    frozen._save_for_lite_interpreter(str(ptl))
    run("strip", ptl, "-o", ptl)
    assert not _load_for_lite_interpreter(ptl).find_method("run_bundled_self_test")


def test_a_lite_companion_is_refused(ptl):
    bundler.save(script(linear(5)), ptl)
    output = ptl.with_stem("samples")
    done = run("add", ptl, "-i", "ones:1x8", "--companion", "--self-test", "-o", output, status=2)
    assert "Leave out --self-test or --companion" in done.stderr
    assert not output.exists()


def several(fault=0.0):
    """A program with a free size, whose outputs are of several kinds and memory formats."""

    def forward(x):
        maps = (x * 2 + fault).to(memory_format=torch.channels_last)
        return {"maps": maps, "half": x.half(), "mask": x > 0, "rows": x.shape[0]}

    options = {"dynamic_shapes": (({0: torch.export.Dim("batch", max=4)},),)}
    return program({"forward": (Function(forward), (torch.zeros(2, 3, 20, 21),), options)})


@pytest.fixture(scope="module")
def pte(tmp_path_factory):
    path = tmp_path_factory.mktemp("several") / "good.pte"
    samples = [(inflaters.randn(size, 3, 20, 21),) for size in (1, 3)]
    with pytest.warns(
        bundler.BundleWarning, match="Kotlin and Java cannot time .* a tensor of bool"
    ):
        bundler.save(bundler.bundle(several(), samples, self_test=True), path)
    return path


@pytest.fixture(scope="module")
def broken_pte(pte):
    return twin(pte, several(0.1), pte.with_stem("broken"))


def test_weights_that_java_cannot_load_get_a_warning():
    bare = program({"forward": (nn.Linear(8, 2), (torch.zeros(1, 8),))}, external_constants=True)
    with pytest.warns(bundler.BundleWarning, match="Java library cannot load .* in a .ptd"):
        bundler.bundle(bare, NOISE, self_test=True)


def test_a_pte_checks_the_outputs_that_its_method_gave(pte, broken_pte):
    assert max(score(pte, index=index) for index in (0, 1)) <= 1
    assert min(score(broken_pte, index=index) for index in (0, 1)) > 1
    healthy, broken = (stock(x.read_bytes(), "run_bundled_self_test")[0] for x in (pte, broken_pte))
    assert (healthy <= 1).tolist() == (broken > 1).tolist() == [True, True]


def test_a_pte_refuses_outputs_of_another_size(pte):
    outputs = stock(pte.read_bytes(), "forward", torch.zeros(2, 3, 20, 21))
    with pytest.raises(RuntimeError):
        stock(pte.read_bytes(), "check_bundled_output_for_forward_0", *outputs)


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "most"), [(".ptl", 4000), (".pte", 8000)])
@pytest.mark.parametrize("classes", [10, 1000])
def test_one_sample_of_a_classifier_adds_little(suffix, most, classes, tmp_path):
    model, path = linear(classes), tmp_path / f"model{suffix}"
    bare = script(model) if suffix == ".ptl" else program({"forward": (model, (torch.ones(1, 8),))})
    bundler.save(bundler.bundle(bare, NOISE), path)
    before = path.stat().st_size
    run("add", path, "--self-test", "-o", path)
    assert 0 < path.stat().st_size - before <= most


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 500_000), (1, 21, 150, 160)])
def test_a_large_output_takes_at_most_8_bytes_for_each_element(shape):
    bare = program({"forward": (Function(torch.sin), (torch.zeros(shape),))})
    buffer = bundler.bundle(bare, [(inflaters.randn(*shape),)], self_test=True).buffer
    plans = {plan.name: plan for plan in decoded(buffer).program.execution_plan}
    arenas = plans["check_bundled_output_for_forward_0"].non_const_buffer_sizes
    assert 4 <= sum(arenas) / math.prod(shape) <= 8


def alone(runner, path):
    done = subprocess.run([runner, "--model", path, "--verify"], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.compiler
def test_the_runner_passes_a_model_only_if_every_sample_does(
    runner, structured, pte, broken_pte, ptl
):
    for good, broken in (
        (structured, twin(structured, script(Structured(1)), ptl)),
        (pte, broken_pte),
    ):
        status, text = alone(runner, good)
        assert "OK: 2 of 2 passed" in text
        assert status == 0
        status, text = alone(runner, broken)
        assert "forward[1]: wrong output" in text
        assert status == 1


@pytest.mark.compiler
@pytest.mark.filterwarnings("ignore::bundler.BundleWarning")
def test_the_runner_counts_no_gap_as_a_pass(runner, pte, ptl, tmp_path):
    chain = bundler.Scenario([bundler.Call("forward", (torch.ones(1, 8),))])
    labels = Function(lambda x: (x.repeat(90, 1) > 0).long())
    bare, path = program({"forward": (labels, (torch.ones(1, 8),))}), tmp_path / "chain.pte"
    samples = [bundler.Sample(NOISE[0]), bundler.Sample(NOISE[0], check="mask:0.9")]
    bundler.save(bundler.bundle(bare, samples, scenarios=[chain], self_test=True), path)
    status, text = alone(runner, path)
    assert "PARTLY CHECKED: 2 of 3" in text
    assert status == 1
    for name in ("self_test.pte", "self_test.ptl"):
        assert "OK: 2 of 2" in alone(runner, FIXTURES.with_name("5828111") / name)[1]
    bundler.save(bundler.bundle(script(linear(5)), NOISE), ptl)
    status, text = alone(runner, ptl)
    assert "add --self-test" in text
    assert status == 2
