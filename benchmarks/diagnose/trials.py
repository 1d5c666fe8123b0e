"""Runs `verify`'s checks and a diagnosis on healthy and on faulty files, all in this process."""

import collections
import contextlib
import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch

import bundler
from benchmarks.diagnose import networks
from benchmarks.diagnose.faults import Fault, faults_of
from bundler.diagnosis.examining import Findings, against_reference
from bundler.layers.opening import here, traced
from mobile_runtime.api import MadeCall, checked
from mobile_runtime.formats import open_model
from mobile_runtime.formats.executorch import ProgramInfo
from mobile_runtime.host import InProcess, Job, Subject

REFERENCES = ("module", "float32 file", "last release")


@dataclass(frozen=True)
class Trial:
    network: str
    precision: str
    reference: str
    fault: str  # empty for a healthy pair
    fails_verify: bool = False
    right: bool = False  # the first suspect is the planted one, or a healthy pair has none
    said: str = ""


def _diagnosed(path: Path, reference: Any, samples: list[torch.Tensor]) -> Findings:
    runs = [[MadeCall("forward", (x,), f"forward[{at}]")] for at, x in enumerate(samples)]
    with contextlib.ExitStack() as stack:
        if isinstance(reference, Path):
            reference = stack.enter_context(open_model(reference))
        ours = stack.enter_context(traced(stack.enter_context(open_model(path)), ["forward"], here))
        theirs = stack.enter_context(traced(reference, ["forward"], here, keywords={}))
        return against_reference(ours, theirs, runs)


def _said(found: Findings) -> str:
    return "; ".join(f"{x.index} {x.name}: {x.cause}" for x in found.suspects[:2])


def _reference(kind: str, name: str, precision: str, folder: Path) -> Any:
    if kind == "module":
        return networks.network(name)
    if kind == "exported program":
        return torch.export.export(networks.network(name), (networks.inputs(name)[0],))
    return networks.lowered(name, precision if kind == "last release" else "float32", folder)


def healthy_trials(name: str, precision: str, folder: Path) -> Iterator[Trial]:
    """No file is compared with itself."""
    path, samples = networks.lowered(name, precision, folder), networks.inputs(name, precision)
    for kind in ("module", "exported program", *["float32 file"] * (precision != "float32")):
        found = _diagnosed(path, _reference(kind, name, precision, folder), samples)
        yield Trial(name, precision, kind, "", right=not found.reasons, said=_said(found))


def _fails_verify(path: Path, samples: Path) -> bool:
    with open_model(path) as model, open_model(samples) as source:
        subject = Subject.of(model, source)
        with InProcess().run(Job((subject,)).running(list(subject.manifest.samples()))) as reply:
            return not all(checked("local", subject.manifest, x, "").ok for x in reply.trials)


def _chosen(faults: list[Fault], count: int, seed: str) -> list[Fault]:
    """Take the kinds by turns, each in a random layer."""
    kinds = collections.defaultdict(list)
    for fault in random.Random(seed).sample(faults, len(faults)):
        kinds[fault.kind].append(fault)
    return [x for row in itertools.zip_longest(*kinds.values()) for x in row if x][:count]


def faulty_trials(
    name: str, precision: str, folder: Path, count: int, seed: int
) -> Iterator[Trial]:
    """The samples' outputs are recorded on the healthy file, with the default checks."""
    path, samples = networks.lowered(name, precision, folder), networks.inputs(name, precision)
    bundled, faulty = folder / f"{name}-{precision}-samples.pte", folder / f"{name}-faulty.pte"
    if not bundled.exists():
        bundler.save(bundler.bundle(path, [(x,) for x in samples], limit=None), bundled)
    with open_model(path) as model:
        faults = _chosen(
            list(faults_of(cast(ProgramInfo, model))), count, f"{name} {precision} {seed}"
        )
        kinds = REFERENCES[: 2 if precision == "float32" else 3]
        turn = random.Random(seed).choice
        for fault in faults:
            data, kind = bytearray(path.read_bytes()), turn(kinds)
            fault.edit(data)
            faulty.write_bytes(data)
            if not _fails_verify(faulty, bundled):
                yield Trial(name, precision, kind, fault.kind)
                continue
            found = _diagnosed(faulty, _reference(kind, name, precision, folder), samples)
            right = any(
                x.index == fault.index
                or (x.index in fault.readers and x.cause_kind == "different-operators")
                for x in found.suspects[:1]
            )
            said = f"planted in {fault.index}; {_said(found)}"
            yield Trial(name, precision, kind, fault.kind, True, right, said)
