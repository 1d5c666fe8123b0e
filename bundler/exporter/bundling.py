"""Gives an exported model its samples and scenarios, with the eager model's answers."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from bundler.api.draft_run import DraftRun
from bundler.exporter import input_specs as input_specs
from bundler.exporter.answers import Reference
from bundler.exporter.methods import ExportedMethod
from bundler.exporter.options import Host, Options, Result
from bundler.support.expected import expected_leaves
from bundler.support.scenarios import as_scenarios
from bundler.targets.draft import Draft
from bundler.targets.table import open_target
from inflaters.errors import CheckError, InvalidValueError
from inflaters.packing import Packer
from mobile_runtime.api import SampleFailedError
from mobile_runtime.host import InProcess, Job, OnDevice
from mobile_runtime.verdicts import VerdictError


class NeededError(InvalidValueError):
    """The user asked to drop an input that an output needs."""


class MismatchError(CheckError):
    """The export fails, or gives other answers than the eager model."""


@dataclass(frozen=True)
class Export:
    original: torch.nn.Module
    methods: Sequence[ExportedMethod]
    constants: Mapping[str, Any]
    options: Options
    host: Host

    def prunes(self, method: ExportedMethod) -> bool:
        return self.options.prune and method.choice is not None

    def kept(self, method: ExportedMethod, names: list[str], needed: set[str]) -> list[str]:
        drop = self.options.drop
        for name in needed.intersection(drop):
            raise NeededError(
                f"{method.name} cannot do without its input {name!r}: an output may depend on it. "
                "Keep it, or choose outputs that do not."
            )
        return [n for n in names if n in needed or not (self.prunes(method) or n in drop)]

    @contextlib.contextmanager
    def bundled(
        self, model: Any, names: Mapping[str, Sequence[str]]
    ) -> Iterator[tuple[Result, Job | None]]:
        """Add the samples. Yield the result, and a job for its file if that can run here."""
        options, host = self.options, self.host
        host.progress("Checking the samples against the eager model")
        with open_target(model) as (kind, target):
            draft = Draft(target, Packer(options.limit, compressed=target.deflates))
        given = {}
        for method in self.methods:
            kept = [i for i, name in enumerate(method.names) if name in names[method.name]]
            specs = input_specs.stored(
                [method.input_specs[i] for i in kept], [method.names[i] for i in kept]
            )
            draft.input_specs[method.name] = tuple(
                replace(spec, values=()) if method.inferred else spec for spec in specs
            )
            samples = [replace(s, args=[s.args[i] for i in kept]) for s in method.samples]
            draft.add(
                method.name, samples, check_options=[options.checks(s.check) for s in samples]
            )
            for index, sample in enumerate(samples):
                if sample.expected is not None:
                    given[method.name, index] = expected_leaves(
                        sample.expected, method.place(index)
                    )
        scenarios = [(x, x.check) for x in as_scenarios(options.scenarios)]
        for scenario, check in (*scenarios, *host.scenarios(draft)):
            draft.add_scenario(scenario, options.checks(check))
        executor = InProcess() if target.runs_in_process else OnDevice()
        run = DraftRun(kind.suffixes[0], "The export", host.libraries, host.timeout)
        with run.job(target, draft.manifest()) as job:
            with _as_mismatch():
                reference = Reference(self.original, self.methods, given)
                answers = reference.record(executor, job, options.allowed)
            done = target.in_memory(replace(answers.manifest, self_test=options.self_test))
            notes = [*target.notes, *answers.notes]
            yield Result(done, notes, answers.reasons), job if answers.ran else None


@contextlib.contextmanager
def _as_mismatch() -> Iterator[None]:
    try:
        yield
    except SampleFailedError as error:
        raise MismatchError(
            f"The export fails where the eager model does not. {error.failure}"
        ) from error
    except VerdictError:
        raise
    except CheckError as error:
        raise MismatchError(
            f"The export gives other answers than the eager model. {error}"
        ) from error
