"""The table of recorded and later outputs on which a self-test must agree with `verify`."""

import functools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

import bundler
from bundler.support.samples import Sample
from bundler.targets.draft import Draft
from bundler.targets.table import open_target
from bundler.targets.torchscript.copies import manifest_of
from inflaters.packing import Packer
from mobile_runtime.checks.judge import judge_leaves
from mobile_runtime.checks.recording import Evidence, record_leaves
from mobile_runtime.manifest.model import CheckOptions
from mobile_runtime.wire.leaves import output_leaves
from tests.support.models import defined, script


def noise(*shape, seed=0):
    return torch.from_numpy(
        np.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32))
    )


def whole_numbers(*shape, high=200, dtype=torch.int64):
    return torch.from_numpy(np.random.default_rng(0).integers(0, high, shape)).to(dtype)


def changed(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def shaken(x, share):
    """Add noise whose norm is that share of the norm of the finite values."""
    usual = x.float()[x.float().abs() < 1e3]
    return (x.float() + noise(*x.shape, seed=1) * share * usual.square().mean().sqrt()).to(x.dtype)


def swapped(x, first, second):
    """Swap the scores of the classes at two ranks of the last row."""
    x = x.clone()
    row = x.view(-1, x.shape[-1])[-1]
    a, b = row.argsort(descending=True)[[first, second]]
    row[a], row[b] = row[b].item(), row[a].item()
    return x


def near_leaders(x, gap):
    """Give the last row two leaders that are so far apart."""
    x = x.clone()
    x.view(-1, x.shape[-1])[-1, :2] = torch.tensor([5 + gap, 5])
    return x


@dataclass(frozen=True)
class Case:
    then: torch.Tensor
    passing: list = field(default_factory=list)  # later outputs, beside `then` itself
    failing: list = field(default_factory=list)
    options: CheckOptions = field(default_factory=CheckOptions)
    moved: list = field(default_factory=list)  # the output under each probe

    @functools.cached_property
    def expectation(self):
        evidence = Evidence(probed=[output_leaves(x) for x in self.moved])
        return record_leaves(output_leaves(self.then), self.options, evidence)[0]

    @property
    def later(self):
        """Each later output, and whether it should pass."""
        passing = [(x, True) for x in (self.then, *self.passing)]
        return passing + [(x, False) for x in self.failing]

    def host(self, now):
        return judge_leaves(self.expectation, output_leaves(now))


def _floats(x, *failing, rtol=1e-4, passing=(), **more):
    first = (0,) * x.dim()
    spoilt = [changed(x, first, value) for value in (torch.nan, torch.inf)]
    wrong = [shaken(x, 3 * rtol), x * (1 + 2 * rtol), torch.zeros_like(x), *spoilt, *failing]
    return Case(
        x, [(x * (1 + noise(*x.shape, seed=4) * rtol / 20)).to(x.dtype), *passing], wrong, **more
    )


def _with(*checks, **options):
    return CheckOptions(checks=checks, **options)


def _default_cases():
    logits, tokens = near_leaders(noise(1, 1000), 1.5e-3), near_leaders(noise(1, 70, 90), 1.5e-3)
    tied, pixels = near_leaders(noise(1, 1000), 1e-6), noise(1, 5, 61, 70)
    boxes = noise(1, 300, 6) * torch.tensor([100, 100, 100, 100, 0.01, 0.01])
    scores = (..., slice(4, None))
    few_huge = changed(noise(1, 1500).sign() * (1 + noise(1, 1500).abs()), (0, slice(5, 9)), 800.0)
    few_huge[0, 5:9] += torch.arange(4) * 50
    peak = changed(noise(1, 6000), (0, 77), 9.0)
    return {
        "one number": _floats(torch.tensor(2.5)),
        "few numbers": _floats(noise(2, 5)),
        "no numbers": Case(torch.zeros(0, 4)),
        "zeros": Case(torch.zeros(900), [], [changed(torch.zeros(900), 3, 1e-2)]),
        "logits": _floats(logits, swapped(logits, 0, 1)),
        "tied logits": _floats(tied, passing=[swapped(tied, 0, 1)]),
        "many rows": _floats(tokens, swapped(tokens, 0, 1)),
        "maps": _floats(
            pixels,
            changed(pixels, (0, slice(None), slice(8), slice(8)), pixels[0, :, :8, :8] + 6e-4),
        ),
        "scores beside boxes": _floats(boxes, changed(boxes, scores, boxes[scores] * 1.01)),
        "small beside huge": _floats(
            few_huge,
            torch.where(few_huge.abs() < 50, few_huge * 1.002, few_huge),
            moved=[few_huge * (1 + 1e-6 * noise(1, 1500, seed=seed)) for seed in (2, 3)],
        ),
        "float16": _floats(noise(3, 900).half(), rtol=5e-3),
        "bfloat16 with a peak": _floats(
            peak.bfloat16(), changed(peak, (0, 77), 4.4).bfloat16(), rtol=4e-2
        ),
        "float64": _floats(noise(3000).double()),
        "stored whole": _floats(
            pixels,
            changed(pixels, (0, 1, 2, 3), pixels[0, 1, 2, 3] + 3e-3),
            options=CheckOptions(full=True),
        ),
        "boxes stored whole": _floats(
            boxes, changed(boxes, scores, boxes[scores] * 1.01), options=CheckOptions(full=True)
        ),
        "no tolerance": Case(logits, [], [shaken(logits, 1e-7)], CheckOptions(rtol=0, atol=0)),
    }


def _shifting_cases():
    """Logits that move together under a probe, so that their rows are centred."""
    x = noise(4, 700)
    moved = [x + 0.02 * noise(4, 1, seed=seed) + 1e-5 * noise(4, 700, seed=seed) for seed in (2, 3)]
    passing, failing = [x + 0.01], [shaken(x, 5e-3), x + 1]
    return {
        f"shifting rows{name}": Case(x, passing, failing, CheckOptions(full=full), moved)
        for name, full in (("", False), (" stored whole", True))
    }


def _special_cases():
    cases = {}
    for name, value in {"NaN": torch.nan, "-inf": -torch.inf, "fill": -1e9}.items():
        for size, shape in {"few": (2, 9), "more": (2, 500), "many": (50, 90)}.items():
            plain, place = noise(*shape), (slice(None), slice(4, 7))
            x = changed(plain, place, value)
            failing = [
                plain,
                x.roll(1, 1),
                changed(x, (1, 5), torch.inf),
                changed(x, (1, 8), value),
            ]
            failing += [changed(x, place, -2e9)]
            cases[f"{name} among {size}"] = _floats(x, *failing)
    mask, exact = torch.ones(60, 60).triu(1), CheckOptions(rtol=0, atol=0)
    x = noise(60, 60) - 1e4 * mask
    return cases | {"varying fills, no tolerance": Case(x, [], [x - 1e-3 * mask], exact)}


def _integer_cases():
    cases = {}
    for dtype in (torch.int64, torch.int32, torch.uint8, torch.bool):
        for shape in ((2, 3), (40, 77)):
            x = whole_numbers(*shape, high=2 if dtype == torch.bool else 200, dtype=dtype)
            off = changed(x, (1, 2), ~x[1, 2])
            cases[f"{dtype} {shape}"] = Case(x, [], [off, x.flip(0)])
    huge, few = torch.tensor([2**62, -(2**63)]), whole_numbers(20)
    photo = whole_numbers(3, 40, 50, dtype=torch.uint8)
    return cases | {
        "huge integers": Case(huge, [], [huge + 1]),
        "huge checksum": Case(huge.repeat(99), [], [changed(huge.repeat(99), 0, 2**62 + 1)]),
        "few within atol": Case(few, [few + 2], [changed(few, 3, 300)], CheckOptions(atol=2)),
        "few outliers": Case(
            few, [changed(few, 3, 300)], [changed(few, slice(2), 300)], CheckOptions(outliers=0.05)
        ),
        "photo within atol": Case(
            photo, [photo + 1], [photo + 2, changed(photo, (0, slice(9)), 0)], CheckOptions(atol=1)
        ),
    }


def _task_cases():
    cases = {}
    for size, shape in {"few": (2, 8), "many": (9, 400)}.items():
        x = noise(*shape)
        spoilt, flat = changed(x, (0, int(x[0].argmax())), torch.nan), torch.zeros_like(x)
        masked = changed(x, (slice(None), slice(2)), -torch.inf)
        cases |= {
            f"top1 of {size}": Case(
                x, [x * 3 + 1, swapped(x, 1, 2)], [swapped(x, 0, 1), spoilt, flat], _with("top1")
            ),
            f"topk of {size}": Case(
                x, [swapped(x, 0, 2)], [swapped(x, 0, 3), spoilt], _with("topk:3")
            ),
            f"sqnr of {size}": Case(
                x, [shaken(x, 0.03)], [shaken(x, 0.1), x * 1.06, spoilt, flat], _with("sqnr:25")
            ),
            f"cosine of {size}": Case(
                x,
                [x * 9, shaken(x, 0.08)],
                [shaken(x, 0.3), -x, spoilt, flat],
                _with("cosine:0.99"),
            ),
            f"masked sqnr of {size}": Case(masked, [shaken(masked, 0.03)], [x], _with("sqnr:25")),
            f"two checks of {size}": Case(
                x, [shaken(x, 1e-5)], [shaken(x, 1e-3)], _with("close", "top1")
            ),
        }
    maps = noise(2, 4, 30, 31)
    other = changed(maps, (1, int(maps[1, :, 29, 30].argmin()), 29, 30), 9.0)
    return cases | {"top1 of maps": Case(maps, [maps * 2], [other], _with("top1"))}


@functools.cache
def cases():
    groups = (_default_cases, _shifting_cases, _special_cases, _integer_cases, _task_cases)
    return {name: case for group in groups for name, case in group().items()}


def with_self_test(model, samples, expectations):
    """Return the model with these samples by method, which expect what it need not give."""
    with open_target(model) as (_, target):
        draft = Draft(target, Packer(None))
        for method, rows in samples.items():
            draft.add(method, rows)
        manifest = draft.manifest()
        pairs = zip(manifest.samples().items(), expectations, strict=True)
        held = {key: replace(sample, expectation=x) for (key, sample), x in pairs}
        return target.in_memory(replace(manifest.with_samples(held), self_test=True))


class Found(NamedTuple):
    boxes: torch.Tensor
    count: int
    rest: tuple[
        torch.Tensor | None,
        dict[str, list[torch.Tensor]],
        dict[int, torch.Tensor],
        str,
        list[int],
        float,
        bool,
    ]


class Structured(torch.nn.Module):
    """Returns each kind of value that a self-test can take apart. `fault` spoils one of them."""

    def __init__(self, fault=0):
        super().__init__()
        self.fault = fault

    def forward(self, x, more: bool):
        extra = x > 0 if more != (self.fault == 3) else None
        rows = [x[0], x[1]] if self.fault == 4 else [x[0]]
        word = "dog" if self.fault == 5 else 'a "cat"\n'
        sizes = x.size() + [int(self.fault == 6)]  # noqa: RUF005
        wide = x.double() if self.fault == 7 else x
        flat = x.flatten() if self.fault == 8 else x
        rest = extra, {"it's": rows}, {7: wide, -1: flat}, word, sizes, float(x.sum()), more
        return Found(x + int(self.fault == 1), x.numel() + int(self.fault == 2), rest)


CHANGES = {  # what a method returns when it is recorded and later, and its check
    "writes into its input": ("x.relu()", "x.relu_()", None),
    "writes NaN into its input": ("x.sum()", "x.sum() + x.log_().numel() * 0", None),
    "another quantized type": (
        "torch.quantize_per_tensor(x, 0.1, 64, torch.quint8)",
        "torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)",
        None,
    ),
    "integers for floats": ("x * 100", "(x * 100).long()", "top1"),
    "sparse": ("x.relu().to_sparse()", "x.abs().to_sparse()", None),
    "reshapes its input": ("x.unsqueeze_(0) * 2", "x.unsqueeze_(0) * 3", None),
}


def before_and_after(name):
    """Return a module with a self-test, and the same after one of the `CHANGES`."""
    *results, check = CHANGES[name]
    good, broken = (defined(f"def forward(self, x):\n  return {x}\n") for x in results)
    good = bundler.bundle(good, [(noise(2, 4),)], check=check, self_test=True)
    expectations = [x.expectation for x in manifest_of(good).samples().values()]
    return good, with_self_test(broken, {"forward": [Sample((noise(2, 4),))]}, expectations)


class Shelf(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()
        self.tensors = tensors

    def forward(self, index: int):
        return self.tensors[index]


def shelved(table):
    """Return a module with a sample for each later output, and whether each should pass."""
    rows = [
        (f"{name} {number}", now, passes, case.expectation)
        for name, case in table.items()
        for number, (now, passes) in enumerate(case.later)
    ]
    samples = [Sample((index,), name=row[0]) for index, row in enumerate(rows)]
    model = script(Shelf([row[1] for row in rows]))
    bundled = with_self_test(model, {"forward": samples}, [row[3] for row in rows])
    return bundled, {f"forward[{name!r}]": passes for name, _, passes, _ in rows}
