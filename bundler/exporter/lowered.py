"""Makes a .pte stage by stage, and checks each stage against the eager model."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from bundler.exporter import agreement, free_sizes
from bundler.exporter.bundling import Export, MismatchError
from bundler.exporter.cases import Case, Cases, Run, worst_of
from bundler.exporter.data_sets import examples, open_data
from bundler.exporter.folding import eval_copy, fold
from bundler.exporter.methods import ExportedMethod
from bundler.exporter.options import Result
from bundler.exporter.programs import Exported, graph_runner, keeping_buffers, lowered
from bundler.exporter.quantizing import HEADROOM, MOST_CALIBRATED, Quantized, halved
from bundler.layers.effects import layer_effects
from bundler.targets.executorch.program import Program
from inflaters.errors import CheckError, Error, InvalidValueError
from inflaters.units import format_tensor
from mobile_runtime.api import SampleFailedError
from mobile_runtime.checks import parse_checks
from mobile_runtime.formats import model_in
from mobile_runtime.host import CallError, Job, OnDevice, Session
from mobile_runtime.manifest import CheckOptions
from mobile_runtime.support import counted
from mobile_runtime.wire import Leaf, output_leaves, walk

_SAME_GRAPH_RTOL = 1e-3  # between the eager model and torch.export's graph of it
_QUANTIZED_KERNELS = (
    "Your app needs ExecuTorch's quantized kernels for this file. In Python, "
    "`import executorch.kernels.quantized`."
)
_ROUNDED_RTOL = 0.3  # between a quantized graph and the runtime, which rounds in other places


@dataclass
class _Part:
    """One method on its way through the stages."""

    method: ExportedMethod
    exported: Exported
    names: list[str]  # of the arguments that it keeps
    cases: Cases
    ends: list[Case]  # noise at the ends of its free sizes, where no stored sample has that
    probes: list[Case]  # noise at other sizes, which the export may refuse but not get wrong
    quantized: Quantized | None = None
    graph: Any = None  # as it is lowered

    def kept(self, arguments: Sequence[Any]) -> list[Any]:
        named = dict(zip(self.method.names, arguments, strict=True))
        return [named[name] for name in self.names]


def export_program(work: Export) -> Result:
    backend, progress = work.options.lowering, work.host.progress
    agreement.refuse_lost_state(work.original, work.methods, "torch.export")
    if backend.calibrates and work.options.data is None:
        for method in work.methods:
            _check_can_calibrate(method, bool(method.real))
    module, reference = eval_copy(work.original), eval_copy(work.original)
    notes = fold(module)
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        parts = [_exported(work, module, reference, x, Path(folder, x.name)) for x in work.methods]
        notes += _read_data(work, reference, parts)
        del reference
        for part in parts if backend.has_quantizer else ():
            verb = "Calibrating" if backend.calibrates else "Preparing"
            progress(f"{verb} {part.method.name} for {backend.quantize}")
            calibration = _calibration(part, static=backend.calibrates)
            part.quantized = Quantized(part.exported, backend, part.cases, calibration, progress)
        for headroom in HEADROOM:
            program = _lowered(work, parts, headroom)
            try:
                result = _checked(work, parts, program)
                break
            except MismatchError as error:
                again = [x.quantized.keep_more() for x in parts if x.quantized]
                if headroom == HEADROOM[-1] or not any(again):
                    raise CheckError(f"{error}\n{_blame(work, parts, program, error)}") from error
    result.notes[:0] = notes
    for part in parts:
        rows = [part.kept(row) for row in agreement.rows(part.method)]
        if sizes := list(free_sizes.ranges(part.names, rows)):
            result.summary.append(f"{part.method.name} takes {', '.join(sizes)}.")
        if part.quantized:
            result.summary += part.quantized.report().splitlines()
            result.kept_in_float |= bool(part.quantized.kept)
    return result


def _check_can_calibrate(method: ExportedMethod, has_inputs: bool) -> None:
    if not has_inputs:
        raise InvalidValueError(
            f"int8 takes its ranges from real inputs, and {method.name} has only noise. Give it "
            "real samples or a data set (--data), or use a kind that needs none, such as "
            "int8-dynamic on xnnpack. To "
            "calibrate on noise all the same, put templates in the data set."
        )


def _calibration(part: _Part, *, static: bool) -> Iterator[Case]:
    cases = part.cases
    if not static:  # one call shows the observers the weights
        return iter(cases.samples[:1])
    _check_can_calibrate(part.method, bool(cases.count or part.method.real))
    real = (cases.samples[index] for index in part.method.real)
    return cases.examples(MOST_CALIBRATED) if cases.count else real


def _case(
    module: torch.nn.Module,
    method: ExportedMethod,
    row: list[Any],
    place: str,
    checks: CheckOptions,
) -> Case:
    with agreement.running(place), keeping_buffers(module):
        answer = output_leaves(method.call(module, agreement.concrete(row)))
    return Case(place, method.name, row, answer, checks)


def _exported(
    work: Export,
    module: torch.nn.Module,
    reference: torch.nn.Module,
    method: ExportedMethod,
    folder: Path,
) -> _Part:
    work.host.progress(f"Exporting {method.name} with torch.export")
    options, rows, count = work.options, agreement.rows(method), len(method.samples)
    exported = Exported(module, method, rows)
    samples = [
        _case(reference, method, row, method.place(at), options.checks(sample.check))
        for at, (row, sample) in enumerate(zip(rows, method.samples, strict=False))
    ]
    for case in samples if options.lowering.has_quantizer else ():
        case.score(case.answer)  # refuses a check that fits no output, before the long stages
    plain = CheckOptions(rtol=max(options.rtol or 0, _SAME_GRAPH_RTOL), atol=options.atol)
    ends = [_case(reference, method, row, _sized(method, row), plain) for row in rows[count:]]
    probes = []
    for noise in free_sizes.probes(method.input_specs, from_one=method.open_below):
        row = agreement.concrete(noise)
        with contextlib.suppress(InvalidValueError):  # the eager model does not take these sizes
            probes.append(_case(reference, method, row, _sized(method, row), plain))
    limits = options.data_options.limits if options.data_options else ()
    cases = Cases(samples, folder, limits, options.allowed)
    names = work.kept(method, method.names, exported.needed())
    part = _Part(method, exported, names, cases, ends, probes)
    if not exported.is_random:
        _check_graph(part, [*(replace(x, options=plain) for x in samples), *ends])
    return part


def _sized(method: ExportedMethod, row: Sequence[Any]) -> str:
    shown = (
        f"{name}: {format_tensor(str(x.dtype).removeprefix('torch.'), x.shape)}"
        for name, tree in zip(method.names, row, strict=True)
        for _, x in walk(tree)
        if isinstance(x, torch.Tensor)
    )
    return f"{method.name}({', '.join(shown)})"


def _check_graph(part: _Part, cases: Sequence[Case]) -> None:
    run = graph_runner(part.exported.graph())
    for case in (*cases, *part.probes):
        try:
            failure = worst_of([replace(case, answer=_floats(case.answer))], _only_floats(run))
            detail = failure and failure.detail
        except CallError as error:
            if any(case is probe for probe in part.probes):
                part.probes = [probe for probe in part.probes if probe is not case]
                continue
            detail = f"it fails on {case.place}: {error.reason}"
        if detail:
            raise CheckError(
                f"torch.export made a graph of {case.method} that differs from the eager model: "
                f"{detail}.\nIt keeps the branches that the largest sizes take"
                f"{part.exported.conditions()}. Narrow the range of the free size, or write the "
                "branch with torch.cond."
            )


def _floats(leaves: Sequence[Leaf]) -> list[Leaf]:
    """Return the outputs with the integers zeroed, as rounding may change those, but not shapes."""
    return [
        leaf
        if "float" in leaf.dtype or leaf.values is None
        else replace(leaf, values=leaf.values * 0)
        for leaf in leaves
    ]


def _only_floats(run: Run) -> Run:
    return lambda case: _floats(run(case))


def _read_data(work: Export, reference: torch.nn.Module, parts: Sequence[_Part]) -> list[str]:
    options, by_name = work.options, {part.method.name: part for part in parts}
    if options.data is None:
        return []
    work.host.progress("Running the eager model on the data set")
    data = open_data(options.data, work.methods, parse_checks(options.check))
    largest = {name: part.exported.example for name, part in by_name.items()}
    for method, example, row in examples(data, work.methods, largest):
        cases = by_name[method.name].cases
        checks = options.checks(example.checks or None)
        if not checks.checks:  # so the samples' own check holds for the data set too
            checks = cases.samples[-1].options
        case = _case(reference, method, row, example.name, checks)
        cases.data = data
        cases.add_example(replace(case, example=replace(example, arguments=())))
    return data.notes


def _lowered(work: Export, parts: Sequence[_Part], headroom: float) -> Program:
    backend, programs = work.options.lowering, {}
    for part in parts:
        part.graph = None
        if part.quantized:
            work.host.progress(f"Quantizing {part.method.name}")
            part.graph = part.quantized.graph(headroom)
        elif backend.halves_the_graph:
            part.graph = halved(part.exported.graph())
    work.host.progress(f"Lowering for the backend {backend.name}")
    for part in parts:
        programs[part.method.name] = part.exported.taking(part.names, part.graph)
    names = {part.method.name: part.names for part in parts}
    return lowered(programs, names, work.constants, backend)


def _checked(work: Export, parts: Sequence[_Part], program: Program) -> Result:
    backend = work.options.lowering
    with work.bundled(program, program.argument_names) as (result, job):
        with _runners(work, parts, job) as runners:
            for part in parts:
                _check_rest(
                    part, runners[part.method.name], ran=bool(job), rounds=bool(backend.quantize)
                )
                if part.cases.count:
                    what = "The file" if job else "The graph before lowering"
                    count = counted(part.cases.count, "example")
                    how = "keeps the limits over" if part.cases.limits else "passes the check on"
                    result.summary.append(f"{what} {how} the data set's {count}.")
        operators = job.subjects[0].model.container.all_operators() if job else ()
        if any(name.startswith("quantized_decomposed::") for name in operators):
            result.summary.append(_QUANTIZED_KERNELS)
        return result


@contextlib.contextmanager
def _runners(work: Export, parts: Sequence[_Part], job: Job | None) -> Iterator[Mapping[str, Run]]:
    """Yield a function that runs each method: on the runtime if it can, or else in torch."""
    if not job or not any(x.ends or x.probes or x.cases.count for x in parts):
        yield {x.method.name: graph_runner(x.graph or x.exported.graph()) for x in parts}
        return
    work.host.progress("Checking the file on the inputs that it does not store")
    manifest = job.subjects[0].manifest

    def runner(part: _Part, session: Session) -> Run:
        def run(case: Case) -> Sequence[Leaf]:
            if manifest.method(case.method).stateful:
                session.reset()
            return session.call(case.method, part.kept(case.arguments), case.place)

        return run

    with OnDevice().session(job) as session:
        yield {part.method.name: runner(part, session) for part in parts}


def _check_rest(part: _Part, run: Run, *, ran: bool, rounds: bool) -> None:
    """Check what no stored sample shows: the data set, and the other sizes."""
    if part.exported.is_random:
        return
    try:
        failure = part.cases.failure(run, samples=not ran)
    except CallError as error:
        raise CheckError(f"The runtime fails where the eager model does not. {error}") from error
    if failure:
        raise MismatchError(f"The export fails its check: {failure.detail}.")
    graph = graph_runner(part.graph) if rounds and part.graph else None
    for case in itertools.chain(part.ends, part.probes) if ran else ():
        try:
            # Noise lies outside the calibrated ranges, so the quantized graph is its reference.
            answer = graph(case) if graph else case.answer
            checks = CheckOptions(rtol=_ROUNDED_RTOL) if rounds else case.options
            own = replace(case, answer=_floats(answer), options=checks)
            failure = worst_of([own], _only_floats(run))
        except CallError as error:
            if any(case is end for end in part.ends):
                raise CheckError(
                    f"The runtime fails at an end of a free size. {error}\nNarrow its range."
                ) from error
        if failure:
            raise CheckError(
                f"The graph from torch.export is right, but after lowering, {failure.detail}.\n"
                "Narrow the range of the free size, or try the backend none."
            )


def _blame(work: Export, parts: Sequence[_Part], program: Program, error: Exception) -> str:
    """Return a message that names the stage at fault: quantizing, or lowering and the runtime."""
    backend = work.options.lowering
    for part in parts:
        if part.graph and (failure := part.cases.failure(graph_runner(part.graph))):
            return (
                f"Quantizing {part.method.name} to {backend.quantize} causes that, before any "
                f"lowering: {failure.detail}. Loosen the check, or use a finer kind."
            )
    suspects = sorted({name for part in parts for name in part.exported.control_flow()})
    hint = f" Suspect {' and '.join(suspects)}, whose results can share memory." if suspects else ""
    if not (hint or backend.quantize or isinstance(error.__cause__, SampleFailedError)):
        hint = _worst_layer(parts, program)
    other = "" if backend.name == "none" else ", or try the backend none to rule out the delegate"
    return (
        "torch.export's graph gives the right answers on the samples, so the fault is in lowering "
        f"or in the runtime.{hint} For a small difference, loosen the check{other}."
    )


def _worst_layer(parts: Sequence[_Part], program: Program) -> str:
    """Return a sentence on the layer that does most to the output, if one can be found."""
    layers = []
    for part in parts:
        whole = part.exported.taking(part.names, None)
        arguments = part.kept(part.cases.samples[-1].arguments)
        with contextlib.suppress(Error), model_in(program.buffer, "The export") as model:
            layers += layer_effects(model, whole, arguments, part.method.name).layers
    worst = max(layers, key=lambda layer: layer.effect or 0, default=None)
    if worst is None or not worst.effect:
        return ""
    name = worst.name.removeprefix("module.")
    return f" It arises in {name} ({worst.operator}), which is {worst.own_error:.2%} off."
