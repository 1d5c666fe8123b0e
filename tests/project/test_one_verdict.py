"""One table of cases gives the same kinds of reason through `gate` and the single commands."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
from torch import nn

import bundler
import inflaters
from mobile_runtime.verdicts import KINDS
from tests.support.archives import calling
from tests.support.commands import run
from tests.support.gates import SAMPLES, ClampedScorer, Scorer, save, table
from tests.support.models import defined
from tests.support.programs import program

pytestmark = pytest.mark.usefixtures("inside")
OLD, NEW = "old.ptl", "new.ptl"
BRIEFLY = "--processes", 2, "--runs", 4
VERIFY, SIZE = ("verify", NEW), ("size", NEW, "--against", OLD)
COMPARE = "compare", OLD, NEW, *BRIEFLY
ADD = "add", NEW, "--replace", "--from", OLD, "-o", "out.ptl"
AS_THE_GATE = *COMPARE, "--samples", OLD, "--strict"


def saving(module=None, **options):
    return lambda path: save(path, module and module(), **options)


def both(module, **options):
    """The two differ only in a note, so the gate compares them."""
    return {"old": saving(module, **options), "new": saving(module, note="again", **options)}


def not_a_number():
    model = Scorer()
    model.weight.data.fill_(float("nan"))
    return model


def training(path):
    model = torch.jit.script(nn.BatchNorm1d(4))
    bundler.save(bundler.bundle(model, [(inflaters.randn(3, 4),)], allow="training-mode"), path)


def failing_its_own_samples(path):
    save(path, samples={})
    wrong = [bundler.Sample((x,), name=k, expected=torch.ones(1, 64)) for k, x in SAMPLES.items()]
    bundler.save(bundler.bundle(path, wrong, expect=None), path)


def lacking_an_operator(path):
    Path(path).write_bytes(calling("acme::blur"))
    run("add", path, "-i", "ones:2", "--expect", "none", "-o", path)


def with_methods(*names):
    source = "".join(f"def {name}(self, x):\n  return x\n" for name in ("forward", *names))
    return lambda path: bundler.save(bundler.bundle(defined(source), [(torch.ones(2),)]), path)


class Random(nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x)


@dataclass(frozen=True)
class Case:
    kinds: set
    commands: list  # each of which gives just those kinds
    old: object = field(default=saving())
    new: object = field(default=saving(note="changed"))
    keys: dict = field(default_factory=dict)  # of the gate
    error: bool = False  # whether a single command has no result, and so ends with 2


CASES = {
    "healthy": Case(
        set(),
        [VERIFY, AS_THE_GATE, (*SIZE, "--max-growth", "2,5%"), ADD],
        keys={"max_growth": "2,5%"},
    ),
    "other answers": Case(
        {"changed-answers"},
        [(*COMPARE, "--max-memory", "9GB"), (*COMPARE, "--check", "sqnr:25"), ADD],
        new=saving(lambda: Scorer(1)),
    ),
    "it fails its own samples": Case(
        {"wrong-answers"}, [VERIFY], old=failing_its_own_samples, new=failing_its_own_samples
    ),
    "no recorded outputs": Case({"partly-checked"}, [VERIFY], **both(Scorer, expect=None)),
    "random answers": Case(
        {"partly-checked", "not-compared"}, [[VERIFY, AS_THE_GATE]], **both(Random)
    ),
    "all NaN": Case(
        {"nan-output"},
        [VERIFY, ADD],
        old=saving(not_a_number, allow="nan-output"),
        new=lambda path: shutil.copy(OLD, path),
    ),
    "training mode": Case({"training-mode"}, [VERIFY, ADD], old=training, new=training),
    "a sample is dropped": Case(
        {"sample-removed"},
        [(*COMPARE, "--strict"), ("add", NEW, "--self-test", "-o", OLD)],
        new=saving(samples={"noise": SAMPLES["noise"]}),
    ),
    "a sample has other inputs": Case(
        {"sample-changed"},
        [(*COMPARE, "--strict"), ("add", NEW, "--self-test", "-o", OLD)],
        new=saving(samples=SAMPLES | {"ones": inflaters.zeros(1, 64)}),
    ),
    "a method is removed": Case(
        {"method-removed"}, [AS_THE_GATE, ADD], old=with_methods("embed"), new=with_methods()
    ),
    "larger": Case(
        {"larger"},
        [(*SIZE, "--max-growth", "2,5%")],
        new=saving(lambda: Scorer(padding=torch.zeros(30_000))),
        keys={"max_growth": "2,5%"},
    ),
    "a larger download": Case(
        {"larger"},
        [(*SIZE, "--max-growth", "2%")],
        new=saving(lambda: Scorer(padding=torch.randn(20_000))),
        keys={"max_growth": "2%"},
    ),
    "over budget": Case({"over-budget"}, [(*SIZE, "--max-size", "1KB")], keys={"max_size": "1KB"}),
    "a budget that cannot fail": Case(
        {"partly-checked"}, [(*SIZE, "--max-size", "102%")], keys={"max_size": "102%"}
    ),
    "a misspelled ban": Case(
        {"partly-checked"},
        [(*SIZE, "--max-size", "weights/pading=0")],
        keys={"max_size": "weights/pading=0"},
    ),
    "a ban that holds": Case(
        set(), [(*SIZE, "--max-size", "extra/notes=0")], keys={"max_size": "extra/notes=0"}
    ),
    "a part that it lacks": Case(
        {"budget-unchecked"},
        [(*SIZE, "--max-size", "wieghts=1MB")],
        keys={"max_size": "wieghts=1MB"},
        error=True,
    ),
    "a new operator": Case({"new-operator"}, [(*SIZE, "--strict")], new=saving(ClampedScorer)),
    "an operator that is not listed": Case(
        {"not-listed"}, [(*SIZE, "--ops-allowed", "ops.yaml")], keys={"ops_allowed": "ops.yaml"}
    ),
    "slower": Case(
        {"slower"},
        [("compare", OLD, NEW, "--max-slowdown", "2,5%", "--processes", 6, "--runs", 6)],
        new=saving(lambda: Scorer(rounds=3000)),
        keys={"max_slowdown": "2,5%", "processes": 6, "runs": 6},
    ),
    "over a bound": Case(
        {"over-limit"}, [(*COMPARE, "--max-p90", "0.01us")], keys={"max_p90": "0.01us"}
    ),
    "a limit that nothing measures": Case(
        {"not-compared"}, [(*COMPARE, "--min-tokens-per-s", 9)], keys={"min_tokens_per_s": 9}
    ),
    "against itself": Case(
        {"no-reference"},
        [("compare", NEW, NEW, "--strict", *BRIEFLY), (*SIZE[:3], NEW, "--max-growth", "1%")],
        keys={"against": NEW},
    ),
    "no samples": Case({"no-samples"}, [VERIFY], **both(Scorer, samples={}), error=True),
    "an operator that the device lacks": Case(
        {"unsupported"}, [VERIFY], old=lacking_an_operator, new=lacking_an_operator, error=True
    ),
    "damaged": Case(
        {"unreadable"},
        [VERIFY, SIZE, AS_THE_GATE],
        new=lambda path: Path(path).write_bytes(Path(OLD).read_bytes()[:900]),
        error=True,
    ),
}
QUICK = ("healthy", "other answers", "all NaN", "a misspelled ban", "damaged")


def verdict(*words):
    """Return the exit status, and whether each kind of reason was allowed."""
    done = run(*words, "--json", status=None)
    report = json.loads(done.stdout)
    assert report.get("ok", True) == (done.exit_code == 0)
    return done.exit_code, {one["kind"]: one["allowed"] for one in report["reasons"]}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bundler.BundleWarning")
@pytest.mark.parametrize(
    "case",
    [pytest.param(x, id=k, marks=[] if k in QUICK else pytest.mark.slow) for k, x in CASES.items()],
)
def test_the_gate_and_the_single_commands_agree(case):
    case.old(OLD)
    case.new(NEW)
    Path("ops.yaml").write_text("- aten::relu")
    keys = {"path": NEW, "against": OLD, "processes": 2, "runs": 4} | case.keys
    Path("gate.toml").write_text(table(**keys))
    gate, stopped = ("gate", "--config", "gate.toml"), dict.fromkeys(case.kinds, False)
    assert verdict(*gate) == (int(bool(case.kinds)), stopped)
    groups = [x if isinstance(x, list) else [x] for x in case.commands]
    for group in groups:  # a group's commands each give their part of the gate's reasons
        statuses, found = zip(*(verdict(*command) for command in group), strict=True)
        assert set(statuses) == {2 if case.error else int(bool(case.kinds))}, group
        assert {kind: x for own in found for kind, x in own.items()} == stopped, group

    if case.kinds and all(KINDS[kind].allowable for kind in case.kinds):
        for command in (gate, *(command for group in groups for command in group)):
            status, found = verdict(*command, "--allow", ",".join(case.kinds))
            assert (status, set(found.values())) == (0, {True}), command


def test_a_comparison_without_a_limit_is_a_report():
    save(OLD)
    save(NEW, Scorer(1))
    text = run(*COMPARE).stdout
    assert "answers differ on 2 of 2" in text
    assert not {"OK:", "FAILED:"} & set(text.split())


def test_same_beside_another_top_class_names_the_check():
    for path, scores in ((OLD, [[1.0, 0.999, 0.0]]), (NEW, [[0.999, 1.0, 0.0]])):
        model = defined(f"def forward(self, x):\n  return x * torch.tensor({scores})\n")
        bundler.save(bundler.bundle(model, [(torch.ones(1, 3),)]), path)
    lines = run(*COMPARE, "--check", "sqnr:25").stdout.splitlines()
    assert "answers pass sqnr:25 on 1 of 1 sample, top-1 kept on 0 of 1" in lines[0]
    assert [line for line in lines if line.endswith("0%  same by sqnr:25")]


def test_no_baseline_is_saved_after_a_failure():
    save(OLD)
    run("size", OLD, "--save-baseline", "sizes.json")
    saved = Path("sizes.json").read_bytes()
    save(OLD, Scorer(padding=torch.zeros(30_000)))
    for _ in range(2):
        words = "--against", "sizes.json", "--max-growth", "2%", "--save-baseline", "sizes.json"
        assert "was not written" in run("size", OLD, *words, status=1).stderr
    assert Path("sizes.json").read_bytes() == saved


@pytest.mark.slow
def test_growth_counts_a_ptd_in_size_as_in_the_gate():
    for folder, rows in (("old", 8), ("new", 80)):
        layers = nn.Sequential(nn.Linear(64, rows), nn.Linear(rows, 1))
        made = program({"forward": (layers, (torch.ones(1, 64),))}, external_constants=True)
        Path(folder).mkdir()
        bundler.save(made, f"{folder}/m.pte")
    Path("gate.toml").write_text(table(path="new/m.pte", against="old", max_growth="10KB"))
    gate = "gate", "--config", "gate.toml", "--allow", "no-samples"
    size = "size", "new/m.pte", "--against", "old/m.pte", "--max-growth", "10KB"
    assert verdict(*gate) == (1, {"larger": False, "no-samples": True})
    assert verdict(*size) == (1, {"larger": False})


@pytest.mark.slow
def test_the_stripped_file_grows_with_the_model_and_not_with_its_samples():
    save(OLD)
    run("size", OLD, "--save-baseline", "sizes.json")
    save(NEW, samples=SAMPLES | {"photo": torch.randn(15, 64)}, self_test=True)
    for baseline in (OLD, "sizes.json"):
        run("size", NEW, "--against", baseline, "--max-growth", "1KB", status=1)
        run("size", NEW, "--against", baseline, "--max-growth", "stripped=100")
    run("strip", NEW, "-o", "m.ptl")
    assert bundler.size.measure(NEW, stripped=True).stripped == Path("m.ptl").stat().st_size
    save(NEW, Scorer(padding=torch.zeros(21_000)))
    Path("gate.toml").write_text(table(path=NEW, against=OLD, max_growth="stripped=1KB", runs=1))
    assert verdict("gate", "--config", "gate.toml") == (1, {"larger": False})


@pytest.mark.slow
def test_a_change_can_be_allowed_for_one_model():
    for name in "ab":
        save(f"old/{name}.ptl")
        save(f"models/{name}.ptl", Scorer(1))
    keys = {"path": "models/*.ptl", "against": "old", "processes": 1, "runs": 1}
    Path("pyproject.toml").write_text(table(**keys, allow=["models/a.ptl=changed-answers"]))
    report = json.loads(run("gate", "--json", "--allow", "c.ptl=larger", status=1).stdout)
    assert [model["ok"] for model in report["models"]] == [True, False]
    assert "`allow` names c.ptl, which is none of these models." in report["notes"]
    run("gate", "--allow", "./models/b*=changed-answers")
