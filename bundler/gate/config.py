"""Gates as pyproject.toml states them. See docs/gate.md."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from bundler.data.runs import DataOptions
from bundler.size.config import read_tables
from bundler.size.rules import Amounts, Rule, RuleKeys, Text
from bundler.sources.options import Count, Positive, validated
from inflaters.errors import InvalidValueError
from mobile_runtime import RuntimeLimits
from mobile_runtime.checks import parse_checks
from mobile_runtime.host import parse_devices
from mobile_runtime.support import reading, relative_path
from mobile_runtime.verdicts import Limit, parse_allowed

TABLE = "[[tool.model-bundler.gate]]"
GIT = "git:"
T = TypeVar("T")
_Texts = Text | list[Text]
_Seconds = Annotated[float, msgspec.Meta(gt=0, lt=1e9)]
_TIMING_KEYS = ("measure", "threads", "processes", "seconds", "runs", "warmup", "cpus")


class _GateTable(RuleKeys, kw_only=True):
    path: _Texts | None = None
    exclude: _Texts | None = None
    against: Text | None = None
    samples: Text | None = None
    check: _Texts | None = None
    data: Text | None = None
    min_agreement: float | str | None = None
    max_accuracy_drop: float | str | None = None
    max_slowdown: float | str | None = None
    max_p90: Amounts | None = None
    max_memory: Amounts | None = None
    max_load_time: Amounts | None = None
    min_tokens_per_s: Amounts | None = None
    measure: Literal["time", "instructions"] | None = None
    threads: Positive | list[Positive] | None = None
    processes: Positive | None = None
    seconds: _Seconds | None = None
    runs: Positive | None = None
    warmup: Count | None = None
    cpus: list[Count] | None = None
    device: _Texts = "local"
    runner: Text | None = None
    load_library: _Texts | None = None
    timeout: _Seconds | None = None


@dataclass(frozen=True)
class Overrides:
    """What the command line changes in every gate. Its paths start from the working folder."""

    against: str | None = None
    devices: Sequence[str] = ()
    allow: Sequence[str] = ()
    data: str | None = None
    min_agreement: str | None = None
    max_accuracy_drop: str | None = None
    time: bool = False


@dataclass(frozen=True)
class Allowance:
    """Kinds of reason that pass, for every model or for those that match a pattern."""

    kinds: frozenset[str]
    pattern: Path | None = None

    @classmethod
    def parse(cls, text: str, folder: Path) -> "Allowance":
        """Read [MODEL=]KINDS."""
        model, _, kinds = map(str.strip, text.rpartition("="))
        return cls(parse_allowed(kinds), folder / model if model else None)

    def covers(self, model: Path) -> bool:
        if self.pattern is None:
            return True
        path, pattern = (Path(os.path.abspath(x)) for x in (model, self.pattern))
        return path == pattern or path.match(str(pattern))


@dataclass(frozen=True)
class GateConfig:
    where: str  # which table it is, for messages
    folder: Path  # that its paths start from
    patterns: list[str]
    excluded: list[str]
    against: str | Path | None  # a git ref, or a folder or a file
    samples: str | None
    allowances: Sequence[Allowance]
    checks: tuple[str, ...]
    data: Mapping[str, Any]  # the options of `compare` for a data set, if there is one
    rule: Rule  # its own budgets and lists
    max_slowdown: str | None
    limits: RuntimeLimits
    running: Mapping[str, Any]  # options for `verify`, `benchmark` and `compare` alike
    timing: Mapping[str, Any]  # further ones for `compare`
    asks_for_times: bool  # by `--time` or a key such as `seconds`, with or without a limit

    @property
    def limits_speed(self) -> bool:
        return self.max_slowdown is not None or bool(self.limits)

    @property
    def is_timed(self) -> bool:
        return self.limits_speed or self.asks_for_times

    @property
    def limits_loading(self) -> bool:
        """Whether a limit depends on the whole file, and so on its samples too."""
        return any(x.metric in ("max-memory", "max-load-time") for x in self.limits.each)

    def allowed(self, model: Path) -> frozenset[str]:
        return frozenset().union(*(own.kinds for own in self.allowances if own.covers(model)))

    def companion_of(self, model: Path) -> Path | None:
        if self.samples is None:
            return None
        folder = relative_path(model.parent, self.folder).as_posix()
        name = self.samples.replace("{folder}", folder).replace("{stem}", model.stem)
        return Path(os.path.normpath(self.folder / name))


def read_gates(path: Path, overrides: Overrides) -> list[GateConfig]:
    # A mistake on the command line is not to be blamed on the file.
    typed = [Allowance.parse(text, Path()) for text in overrides.allow]
    parse_devices(overrides.devices, None)

    def read(given: dict[str, Any], where: str) -> GateConfig:
        for key, value in given.items():
            if value == [] and key not in ("allow", "backends-allowed", "exclude", "load-library"):
                raise InvalidValueError(f"{key} cannot be []. Give it a value, or leave it out.")
        gate = _gate(validated(given, _GateTable, "a gate"), path.parent, where, overrides)
        return replace(gate, allowances=[*gate.allowances, *typed])

    gates = read_tables(path, "gate", read)
    if not gates:
        raise InvalidValueError(
            f'{path} has no gate. Add one, such as:\n{TABLE}\npath = "models/*.ptl"\n'
            f'against = "{GIT}origin/main"'
        )
    return gates


def _gate(given: _GateTable, folder: Path, where: str, overrides: Overrides) -> GateConfig:
    if given.path is None:
        raise InvalidValueError("It names no model. Give it a path.")
    for pattern in (*_listed(given.path), *_listed(given.exclude)):
        if any("**" in part and part != "**" for part in Path(pattern).parts):
            raise InvalidValueError(
                f"In {pattern}, ** would not reach into folders. Write it alone, as in a/**/*.pte."
            )
    if given.runs and given.seconds:
        raise InvalidValueError("runs takes the place of seconds. Drop one.")
    limits = RuntimeLimits(
        max_p90=given.max_p90,
        max_memory=given.max_memory,
        max_load_time=given.max_load_time,
        min_tokens_per_s=given.min_tokens_per_s,
    )
    is_timed = limits or given.seconds or given.threads not in (None, 1, [1])
    if is_timed and given.measure == "instructions":
        raise InvalidValueError(
            "Counting instructions serves only max-slowdown, on one thread. Put `seconds`, "
            "`threads` and the other limits in a second gate."
        )
    slowdown = given.max_slowdown
    timing = {key: value for key in _TIMING_KEYS if (value := getattr(given, key)) is not None}
    return GateConfig(
        where=where,
        folder=folder,
        patterns=_listed(given.path),
        excluded=[x for name in _listed(given.exclude) for x in (name, f"{name.rstrip('/')}/**")],
        against=_against(overrides.against, Path()) or _against(given.against, folder),
        samples=given.samples,
        allowances=[Allowance.parse(text, folder) for text in _listed(given.allow)],
        checks=parse_checks(given.check),
        data=_data(given, folder, overrides),
        rule=Rule.of(msgspec.structs.replace(given, allow=[]), folder),
        max_slowdown=None if slowdown is None else Limit.parse("max-slowdown", slowdown).text,
        limits=limits,
        running=_running(given, folder, overrides),
        timing=timing,
        asks_for_times=overrides.time or bool(timing),
    )


def _listed(given: T | list[T] | None) -> list[T]:
    return [] if given is None else given if isinstance(given, list) else [given]


def _against(given: str | None, folder: Path) -> str | Path | None:
    if given is None:
        return None
    if not given.removeprefix(GIT).strip():  # as from a variable that was not set
        raise InvalidValueError(
            f"against is {given!r}. Give it a folder, a file, or a ref as in {GIT}origin/main."
        )
    return given.removeprefix(GIT).strip() if given.startswith(GIT) else folder / given


def _data(given: _GateTable, folder: Path, overrides: Overrides) -> dict[str, Any]:
    options: dict[str, Any] = {
        "data": overrides.data or (given.data and folder / given.data),
        "min_agreement": overrides.min_agreement or given.min_agreement,
        "max_accuracy_drop": overrides.max_accuracy_drop or given.max_accuracy_drop,
    }
    if DataOptions.of(**options) is None:
        return {}
    reading(options["data"]).close()  # as a model that has not changed would never show its lack
    return options


def _running(given: _GateTable, folder: Path, overrides: Overrides) -> dict[str, Any]:
    devices = list(overrides.devices) or _listed(given.device)
    runs_natively = devices != ["local"] or not overrides.devices
    runner = folder / given.runner if given.runner and runs_natively else None
    parse_devices(devices, runner)
    libraries = [folder / name for name in _listed(given.load_library)]
    options = {"device": devices, "runner": runner, "load_library": libraries}
    return options | ({"timeout": given.timeout} if given.timeout else {})
