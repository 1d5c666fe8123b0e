"""Made-up results of every kind, and readers of the reports on them."""

import re
from html.parser import HTMLParser

import numpy as np
from markdown_it import MarkdownIt
from msgspec.structs import replace

from bundler.gate.records import Gate, GatedModel
from bundler.size.checking import judge
from bundler.size.measuring import measure
from bundler.size.rules import Rule
from mobile_runtime import verdicts
from mobile_runtime.api.criteria import Criteria, judged
from mobile_runtime.api.pairs import Runs
from mobile_runtime.verdicts import Limit, Verdict, parse_limits
from mobile_runtime.wire.results import (
    Answers,
    Benchmark,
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


def verification(*checks, model="m.ptl", failures=(), allow=(), **fields):
    reasons = [*(x for row in checks for x in row.reasons), *(x.reason for x in failures)]
    verdict = Verdict.of(reasons, allow)
    judgement = {"ok": verdict.ok, "complete": not reasons, "reasons": verdict.reasons}
    found = Verification(model=model, results=list(checks), **judgement, **COMMON)
    return replace(found, failures=list(failures), **fields)


def benchmark(*rows, model="m.ptl", allow=(), **fields):
    return replace(Benchmark(model=model, results=list(rows), **COMMON), **fields).judged(allow)


def comparison(slowdown=None, *, p90=None, new="m.ptl", answers="same", allow=(), **runs):
    """The new model takes a fifth longer."""
    slowdown = slowdown and Limit.parse("max-slowdown", slowdown)
    criteria = Criteria((), slowdown, parse_limits("max-p90", p90), None, frozenset(allow))
    answered = {("local", "forward", 0): (Answers(status=answers), {})}
    found = Runs([MACHINE], timings=[(OLD, NEW)], answers=answered, **runs)
    return judged("old.ptl", new, found, criteria, "time")


def sized(limit=None, model="m.ptl", allow=()):
    rule = Rule(tuple(parse_limits("max-size", limit)))
    return judge(replace(SIZE, model=model), [rule], None, allow)


def reason(kind, area="answers", message="It went wrong.", allowed=False):
    return replace(verdicts.reason(kind, "", area), message=message, allowed=allowed)


def gated(*reasons, model="m.ptl", **fields):
    ok = all(own.allowed for own in reasons)
    return replace(GatedModel(model=model, state="changed", ok=ok, reasons=list(reasons)), **fields)


def gate(*models):
    return Gate.of("pyproject.toml", list(models), [])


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
