"""Runs the single commands on one model of a gate, and collects their reasons as they are."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

import mobile_runtime
from bundler.api.compare import compare
from bundler.gate.config import GateConfig
from bundler.gate.versions import Version
from bundler.size.baselines import Earlier
from bundler.size.checking import judge, limits_stripped
from bundler.size.measuring import measure
from bundler.size.records import ModelSize
from bundler.size.rules import Rule
from inflaters.errors import Error
from mobile_runtime.api import error_reasons, interface_reasons
from mobile_runtime.formats import UnsupportedModelError, open_model
from mobile_runtime.support import Progress
from mobile_runtime.verdicts import Reason, reason
from mobile_runtime.wire import Benchmark, Comparison, Verification


@dataclass
class Steps:
    """The steps of a gate for one model. Each returns its result, or None after an error."""

    new: Version
    old: Version | None
    config: GateConfig
    allowed: frozenset[str]
    progress: Progress
    reasons: list[Reason] = field(default_factory=list)

    def verify(self) -> Verification | None:
        if not self.new.has_samples:
            if self.config.data and self.old:  # the data set runs it
                return None
            message = "It has no samples, so it was not run. Add some with `model-bundler add`."
            self.reasons.append(reason("no-samples", message))
            return None
        with self._errors_as("not-run"):
            result = mobile_runtime.verify(self.new.path, samples=self.new.companion, **self._run)
            self.reasons += result.reasons
            return result if result.results else None
        return None

    def measure(self, rules: Sequence[Rule]) -> ModelSize | None:
        """Check the size. A budget without its own baseline uses the gate's."""
        new, old, stripped = self.new, self.old, limits_stripped(rules)
        with self._errors_as("budget-unchecked"):
            size, before = replace(measure(new.path, stripped=stripped), model=new.label), None
            if old:
                earlier = size if new.is_same_model(old) else measure(old.path, stripped=stripped)
                before = Earlier(earlier, old.label)
            rules = [rule if old or rule.against else rule.without_growth() for rule in rules]
            result = judge(size, rules, before, self.allowed, strict=True)
            self.reasons += result.reasons
            return result
        return None

    def check_self_test(self, old: Version) -> None:
        if old.bundle.manifest.self_test and not self.new.bundle.manifest.self_test:
            message = "Its self-test was removed. Add it with `add --self-test`."
            self.reasons.append(reason("method-removed", message))

    def check_interface(self, old: Version) -> None:
        """Compare the interfaces.

        This is for when `compare`, which also does so, gave no result.
        """
        with (
            self._errors_as("unreadable"),
            open_model(old.path) as a,
            open_model(self.new.path) as b,
        ):
            self.reasons += interface_reasons(a, b)

    def compare(self, old: Version, *, timed: bool) -> Comparison | None:
        """Run both on the baseline's samples, so that its answers and tolerances decide."""
        source, config = old if old.has_samples else self.new, self.config
        timing = {"max_slowdown": config.max_slowdown, "limits": config.limits, **config.timing}
        if not timed:  # a data set still runs on these
            timing = {key: value for key, value in timing.items() if key in ("threads", "cpus")}
        with self._errors_as("incomparable", f"It could not be compared with {old.label}. "):
            result = compare(
                str(old.path),
                str(self.new.path),
                samples=str(source.companion or source.path) if source.has_samples else None,
                check=config.checks,
                strict=True,
                timed=timed,
                memory=False,
                **config.data,
                **self._run,
                **timing,
            )
            self.reasons += result.reasons
            return result
        return None

    def benchmark(self) -> Benchmark | None:
        """Time the model alone, for the limits that need no baseline."""
        timing = {key: value for key, value in self.config.timing.items() if key != "measure"}
        try:
            result = mobile_runtime.benchmark(
                self.new.path, samples=self.new.companion, **self._run, **timing
            )
        except Error as error:
            kind = "not-timed" if isinstance(error, UnsupportedModelError) else "not-run"
            self.reasons.append(reason(kind, f"It could not be timed. {error}", "speed"))
            return None
        self.reasons += [*result.reasons, *self.config.limits.bound_reasons(result)]
        return result

    @property
    def _run(self) -> dict[str, Any]:
        return {"progress": self.progress, "allow": self.allowed, **self.config.running}

    @contextlib.contextmanager
    def _errors_as(self, kind: str, context: str = "") -> Iterator[None]:
        try:
            yield
        except Error as error:
            found = error_reasons(error, kind)
            self.reasons += (replace(one, message=context + one.message) for one in found)
