"""Made-up results of every kind, and readers of the reports on them."""

import re
from html.parser import HTMLParser

import numpy as np
from markdown_it import MarkdownIt
from msgspec.structs import replace

from bundler.gate.records import Gate, GatedModel, Reason
from bundler.size.budgets import Budget
from bundler.size.checking import judge
from bundler.size.weighing import measure
from mobile_runtime.stats.ratios import judge_times
from mobile_runtime.support import Amount
from mobile_runtime.wire.results import (
    Answers,
    Benchmark,
    Comparison,
    DeviceFailure,
    Machine,
    SampleCheck,
    Verification,
)
from tests.support.paths import FIXTURES
from tests.support.timings import noisy, timing

MACHINE = Machine(
    device="local",
    product=None,
    cpu="c",
    runtime="r",
    governor="g",
    temperature_c=41.0,
    battery_percent=80,
)
COMMON = {"machines": [MACHINE], "failures": [], "notes": []}
UNPLUGGED = [DeviceFailure(device="adb:pixel", message="adb:pixel is offline.")]
OLD, NEW = (timing(noisy(np.random.default_rng(0)) * factor) for factor in (1, 1.2))
SIZE = measure(FIXTURES / "lite.ptl")


def check(status, sample=0, detail=""):
    place = {"device": "local", "method": "forward", "sample": sample, "index": 0}
    return SampleCheck(**place, status=status, detail=detail)


def verification(*checks, model="m.ptl", **fields):
    ok, complete = all(row.ok for row in checks), all(row.status == "ok" for row in checks)
    found = Verification(model=model, ok=ok, complete=complete, results=list(checks), **COMMON)
    return replace(found, **fields)


def benchmark(*rows, model="m.ptl", **fields):
    return replace(Benchmark(model=model, results=list(rows), **COMMON), **fields)


def comparison(*findings, new="m.ptl", answers="same", **fields):
    """The new model takes a fifth longer."""
    limit = fields.pop("max_slowdown", None)
    row = judge_times(OLD, NEW, 1, limit, interleaved=True)
    row = replace(row, answers=Answers(status=answers), findings=list(findings))
    sides = {"old": "old.ptl", "new": new, "interleaved": True, "max_slowdown": limit}
    return replace(Comparison(**sides, ok=True, results=[row], **COMMON), **fields)


def sized(limit=None, model="m.ptl"):
    budgets = [Budget("total", max_size=Amount.parse(limit))] if limit else []
    return judge(replace(SIZE, model=model), budgets)


def reason(kind, area="answers", message="It went wrong.", allowed=False):
    return Reason(kind=kind, area=area, message=message, allowed=allowed)


def gated(*reasons, model="m.ptl", **fields):
    ok = all(own.allowed for own in reasons)
    return replace(GatedModel(model=model, state="changed", ok=ok, reasons=list(reasons)), **fields)


def gate(*models):
    return Gate(ok=all(model.ok for model in models), config="pyproject.toml", models=list(models))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def markdown_page(text):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))


def workflow_commands(log):
    """Read a log by the rules of GitHub's runner, as (command, properties, message)."""

    def unescaped(text, characters):
        for character in characters:
            text = text.replace(f"%{ord(character):02X}", character)
        return text

    commands = []
    for line in re.split(r"[\r\n]", log):
        if found := re.fullmatch(r"\s*::([\w-]+)(?: (.*?))?::(.*)", line):
            pairs = (pair.partition("=") for pair in (found[2] or "").split(",") if pair)
            properties = {key: unescaped(value, "\r\n:,%") for key, _, value in pairs}
            commands.append((found[1], properties, unescaped(found[3], "\r\n%")))
        elif found := re.search(r"##\[([\w-]+)[^]]*](.*)", line):
            commands.append((found[1], {}, found[2]))
    return commands
