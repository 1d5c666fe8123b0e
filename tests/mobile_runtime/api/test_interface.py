"""What `inspect` tells of a model's interface, and which changes to it stop every command."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch import nn

import bundler
from mobile_runtime.api import interface_reasons
from mobile_runtime.formats import open_model
from tests.support.commands import python, run
from tests.support.gates import configure, gate, stopped
from tests.support.models import defined, script
from tests.support.paths import FIXTURES
from tests.support.programs import Function, program

pytestmark = pytest.mark.usefixtures("inside")
X = torch.linspace(-1, 1, 12).reshape(3, 4)
IMAGE = torch.linspace(-1, 1, 24).reshape(1, 3, 2, 4)


class Total(nn.Module):
    def __init__(self, keep=1.0):
        super().__init__()
        self.keep = keep
        self.register_buffer("total", torch.zeros(3, 4))

    def forward(self, x):
        return self.total.mul_(self.keep).add_(x) + 0


class Forgetful(Total):
    def forward(self, x):
        return self.total + x


class Labelled(nn.Module):
    def __init__(self, names):
        super().__init__()
        self.names = names

    def forward(self, x):
        return x * 2

    @torch.jit.export
    def labels(self) -> list[str]:
        return self.names


class Shouting(Labelled):
    @torch.jit.export
    def labels(self) -> list[str]:
        return [name.upper() for name in self.names]


class Scored(NamedTuple):
    boxes: torch.Tensor
    scores: torch.Tensor


class Swapped(NamedTuple):
    scores: torch.Tensor
    boxes: torch.Tensor


class Detector(nn.Module):
    def forward(self, x):
        return Scored(x, x)


class SwappedDetector(nn.Module):
    def forward(self, x):
        return Swapped(x, x)


class Double(nn.Module):
    def forward(self, x):
        return x * 2


def lite(model, *, extra=None, sample=(X,)):
    def write(path):
        made = defined(model) if isinstance(model, str) else script(model)
        bundler.save(bundler.bundle(made, [sample]), f"{path}.ptl", extra_files=extra)
        return f"{path}.ptl"

    return write


def exported(shape):
    def write(path):
        made = bundler.export(Double(), [bundler.InputSpec(shape)])
        bundler.save(bundler.bundle(made, [(X,)]), f"{path}.ptl")
        return f"{path}.ptl"

    return write


def pte(model=None, *, rows=None, example=(X,), sample=None, more=(), **options):
    @functools.cache
    def made():
        module = model if isinstance(model, nn.Module) else Function(model) if model else Double()
        dynamic = {"dynamic_shapes": ({0: torch.export.Dim("n", max=rows)},)} if rows else {}
        methods = {"forward": (module, example, dynamic)} | dict.fromkeys(more, (Double(), (X,)))
        return bundler.bundle(program(methods, **options), [sample or example])

    def write(path):
        bundler.save(made(), f"{path}.pte")
        return f"{path}.pte"

    return write


def stating(**values):
    return pte(constant_methods=values)


def source(arguments="x", result="x * 2", more=""):
    return f"def forward(self, {arguments}):\n  return {result}\n{more}"


PLAIN, CONFIG, EMBED = pte(), {"config.json": '{"mean": 0.5}'}, "def embed(self, x):\n  return x\n"
BY_KEY = pte(lambda x: {"boxes": x, "scores": x * 1})
CHANGED, REMOVED, EXTRA = "method-changed", "method-removed", "extra-file-changed"
# The old model, the new one, the kind of reason, and words that say what changed.
BREAKING = {
    "a dict's outputs change places": (
        BY_KEY,
        pte(lambda x: {"scores": x * 1, "boxes": x}),
        CHANGED,
        "output['boxes'] from 0 to 1, output['scores'] from 1 to 0",
    ),
    "a dict's inputs change places": (
        pte(lambda d: d["a"] - d["b"], example=({"a": X, "b": X * 2},)),
        pte(lambda d: d["a"] - d["b"], example=({"b": X * 2, "a": X},)),
        CHANGED,
        "['a'] from 0 to 1",
    ),
    "a dynamic size is fixed": (pte(rows=8), PLAIN, CHANGED, "a dynamic size became fixed"),
    "a bound shrinks": (pte(rows=8), pte(rows=4), CHANGED, "[8,4] at most, and is float32[4,4] at"),
    "an input's memory format": (
        pte(torch.sum, example=(IMAGE,)),
        pte(torch.sum, example=(IMAGE.contiguous(memory_format=torch.channels_last),)),
        CHANGED,
        "channels_last: its memory format changed",
    ),
    "an output's dtype": (PLAIN, pte(lambda x: (x * 2).double()), CHANGED, "is float64[3,4]"),
    "a further output": (PLAIN, pte(lambda x: (x * 2, x + 1)), CHANGED, "had 1 output, and has 2"),
    "a program's labels": (
        stating(labels=["cat", "dog"]),
        stating(labels=["dog", "cat"]),
        CHANGED,
        'labels()[0] was "cat", and is "dog"',
    ),
    "an end token": (stating(get_eos_id=2), stating(get_eos_id=7), CHANGED, "was 2, and is 7"),
    "a constant tensor": (
        stating(mean=torch.tensor([0.5])),
        stating(mean=torch.tensor([0.25])),
        CHANGED,
        "was 0.5, and is 0.25",
    ),
    "a shorter context": (
        stating(get_max_context_len=64),
        stating(get_max_context_len=32),
        CHANGED,
        "was 64, and is 32",
    ),
    "a program's method is gone": (pte(more=["embed"]), PLAIN, REMOVED, "embed was removed"),
    "a program loses its state": (pte(Total()), pte(Forgetful()), CHANGED, "carried state"),
    "a program gains state": (pte(Forgetful()), pte(Total()), CHANGED, "and now does"),
    "a program's state decays": (pte(Total()), pte(Total(0.5)), "changed-answers", "second"),
    "arguments change places": (
        lite(source("x, mask", "x * mask"), sample=(X, X)),
        lite(source("mask, x", "x * mask"), sample=(X, X)),
        CHANGED,
        "x from 0 to 1, mask from 1 to 0",
    ),
    "a named tuple's fields change places": (
        lite(Detector()),
        lite(SwappedDetector()),
        CHANGED,
        "output.boxes from 0 to 1",
    ),
    "a default": (
        lite(source("x, scale: float = 1.0")),
        lite(source("x, scale: float = 255.0")),
        CHANGED,
        "was float = 1., and is float = 255.: its default changed",
    ),
    "a list for a tuple": (
        lite(source(result="x, x")),
        lite(source(result="[x, x]")),
        CHANGED,
        "returned Tuple[Tensor, Tensor], and returns List[Tensor]",
    ),
    "a free size is fixed": (exported([None, 4]), exported([3, 4]), CHANGED, "became fixed"),
    "labels": (
        lite(Labelled(["cat", "dog"])),
        lite(Labelled(["cat", "owl"])),
        CHANGED,
        'labels()[1] was "dog", and is "owl"',
    ),
    "computed labels": (
        lite(Shouting(["cat", "dog"])),
        lite(Shouting(["dog", "cat"])),
        CHANGED,
        "labels() returns something else",
    ),
    "an extra file changes": (
        lite(source(), extra=CONFIG),
        lite(source(), extra={"config.json": '{"mean": 127}'}),
        EXTRA,
        "config.json has other contents",
    ),
    "an extra file is gone": (lite(source(), extra=CONFIG), lite(source()), EXTRA, "is gone"),
    "a method is gone": (lite(source(more=EMBED)), lite(source()), REMOVED, "embed was removed"),
    "it loses its state": (lite(Total()), lite(Forgetful()), CHANGED, "carried state"),
    "its state decays": (lite(Total()), lite(Total(0.5)), "changed-answers", "second"),
}
HARMLESS = {
    "a wider bound": (pte(rows=4), pte(rows=8)),
    "a fixed size becomes dynamic": (PLAIN, pte(rows=8)),
    "a program gains a method": (PLAIN, pte(more=["embed"])),
    "a program gains a constant": (stating(a=float("nan")), stating(a=float("nan"), b=2)),
    "a longer context": (stating(get_max_context_len=32), stating(get_max_context_len=64)),
    "a further method": (lite(source()), lite(source(more=EMBED))),
    "a private method is gone": (lite(source(more=EMBED.replace("em", "_"))), lite(source())),
    "a further extra file": (lite(source()), lite(source(), extra=CONFIG)),
    "a renamed argument": (lite(source()), lite(source("y", "y * 2"))),
    "a dict, read by key": (
        lite(source(result="{'a': x, 'b': x * 2}")),
        lite(source(result="{'b': x * 2, 'a': x}")),
    ),
    "a size becomes free": (exported([3, 4]), exported([None, 4])),
    "the same labels, stored": (lite(Shouting(["cat"])), lite(Labelled(["CAT"]))),
}
QUICK = {"a dict's outputs change places", "computed labels", "a further extra file"}
BRIEFLY = "--processes", 1, "--runs", 1


def cases(table):
    return [
        pytest.param(*case, id=name, marks=[] if name in QUICK else [pytest.mark.slow])
        for name, case in table.items()
    ]


def reasons_of(*words, status):
    return json.loads(run(*words, "--json", status=status).stdout)["reasons"]


def commands(old, new):
    """Write both models, and return the command lines that judge the change."""
    old, new = old("old"), new("new")
    configure(path=new, against=old, processes=1, runs=1)
    carry = "add", new, "--replace", "--from", old, "-o", f"carried{Path(new).suffix}"
    return [("gate",), ("compare", old, new, "--samples", old, "--strict", *BRIEFLY), carry]


@pytest.mark.parametrize(("old", "new", "kind", "words"), cases(BREAKING))
def test_a_change_that_can_break_a_caller_is_stopped_and_named(old, new, kind, words):
    for command in commands(old, new):
        found = reasons_of(*command, status=1)
        assert [x for x in found if x["kind"] == kind and words in x["message"]], (command, found)
    assert not list(Path().glob("carried*"))


@pytest.mark.parametrize(("old", "new"), cases(HARMLESS))
def test_a_harmless_change_passes(old, new):
    for command in commands(old, new):
        assert reasons_of(*command, status=0) == []


@pytest.mark.slow
def test_a_dicts_inputs_are_followed_into_a_program_that_has_no_names_for_them():
    def made(first, second):
        return program(
            {"forward": (Function(lambda d: d["a"] - d["b"]), ({first: X, second: -X},))}
        )

    bundler.save(bundler.bundle(made("a", "b"), [({"a": X, "b": X},)]), "old.pte")
    Path("new.pte").write_bytes(made("b", "a").buffer)
    said = run("add", "new.pte", "--from", "old.pte", "-o", "out.pte", status=1).stderr
    assert "The inputs of forward changed places" in said


def test_allowing_a_retrain_does_not_allow_other_labels():
    old, new = lite(Labelled(["cat", "dog"]))("old"), lite(Labelled(["dog", "cat"]))("new")
    configure(path=new, against=old, allow=["changed-answers"])
    assert stopped(gate(status=1)) == {new: {"method-changed"}}
    carry = "add", new, "--replace", "--from", old, "--record", "-o", "out.ptl"
    run(*carry, status=1)
    run(*carry, "--allow", "method-changed")


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("x, a: int = 1", "x, a: int = 1, b: int = 0", False),
        ("x, a: int = 1", "x, a: int", True),
        ("x", "x, a: int", True),
        ("x, a: int = 1", "x", True),
        ("x, a: int", "x, a: Optional[int]", False),
        ("x, a: Optional[int]", "x, a: int", True),
    ],
)
def test_every_old_call_must_still_be_valid(old, new, breaks):
    bundler.save(defined(source(old)), "old.ptl")
    bundler.save(defined(source(new)), "new.ptl")
    with open_model("old.ptl") as before, open_model("new.ptl") as after:
        assert [x.kind for x in interface_reasons(before, after)] == [CHANGED] * breaks


def interface(path):
    return json.loads(run("inspect", path, "--json").stdout)["interface"]


def test_a_program_without_samples_shows_what_it_expects():
    class Model(Total):
        def forward(self, x, *, scale):
            return {"sum": super().forward(x[:3]) * scale, "ids": x.argmax(1)}

    rows = {"x": {0: torch.export.Dim("n", min=4, max=9)}, "scale": None}
    options = {"kwargs": {"scale": 2}, "dynamic_shapes": rows}
    stated = {"get_max_context_len": 64, "get_bos_id": 1, "get_eos_ids": [2, 7]}
    made = program({"forward": (Model(), (torch.ones(5, 4),), options)}, constant_methods=stated)
    Path("m.pte").write_bytes(made.buffer)
    lines = [" ".join(line.split()) for line in run("inspect", "m.pte").stdout.splitlines()]
    start = lines.index("Method forward")
    assert lines[start + 1 : start + 6] == [
        "input 0 arg0 float32[9,4] at most",
        "input 1 scale int, always 2",
        "output 0 output['sum'] float32[3,4]",
        "output 1 output['ids'] int64[9] at most",
        "state buffer 0 float32[3,4]",
    ]
    assert "get_eos_ids() = [2, 7]" in lines
    assert interface("m.pte")["language_model"] == {
        "context_length": 64,
        "start_tokens": [1],
        "end_tokens": [2, 7],
    }
    assert "cat.jpg" not in run("add", "m.pte").stdout


@pytest.mark.parametrize("freeze", [False, True])
def test_a_script_shows_its_constants_and_extra_files(freeze):
    model = script(Labelled(["cat", "猫"]))
    model = torch.jit.freeze(model, ["labels"]) if freeze else model
    bundler.save(model, "m.ptl", extra_files=CONFIG)
    found = interface("m.ptl")
    assert {x["name"]: x.get("value") for x in found["methods"]} == {
        "forward": None,
        "labels": ["cat", "猫"],
    }
    assert [(x["name"], x["bytes"]) for x in found["extra_files"]] == [("config.json", 13)]


def test_an_interface_is_read_without_torch():
    paths = [str(FIXTURES / f"exported.{suffix}") for suffix in ("pte", "ptl", "ff")]
    code = f"""if True:
        import sys
        from bundler.cli import main
        for path in {paths}:
            main(["inspect", path], standalone_mode=False)
        assert "torch" not in sys.modules
    """
    done = python("-c", code)
    assert (done.returncode, done.stdout.count("Method forward")) == (0, 3), done.stderr
    assert "Method forward, on XnnpackBackend" in done.stdout


@pytest.mark.parametrize(
    ("layer", "is_image"),
    [
        (nn.Conv2d(3, 2, 3), True),
        (nn.Linear(5, 2), False),
        (nn.Embedding(7, 2), False),
        (nn.Conv1d(2, 2, 3), False),
    ],
)
def test_the_starter_spec_fits_the_first_layer(layer, is_image):
    bundler.save(script(layer), "m.ptl")
    Path("s.toml").write_text(text := run("add", "m.ptl").stdout)
    assert ("cat.jpg" in text, "224x224" in text) == (is_image, is_image)
    run("add", "m.ptl", "--spec", "s.toml", "-o", "out.ptl")
