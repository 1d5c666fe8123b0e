"""Writes a .bpte, ExecuTorch's BundledProgram. Fields follow its bundled_program_schema.fbs."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from bundler.targets.executorch.graft import read_whole
from inflaters.dtypes import Array, as_dtype, to_bfloat16
from inflaters.errors import CheckError, InvalidTypeError, InvalidValueError
from mobile_runtime.api import checked
from mobile_runtime.formats import ModelInfo, regenerated
from mobile_runtime.formats.executorch import FlatValue, Plan, ProgramInfo, placed, without_bundle
from mobile_runtime.host import Job, OnDevice, Subject
from mobile_runtime.manifest import CheckId, Key, Method
from mobile_runtime.support import Field, Ref, Tables, double, make_folder, permissions, replacing
from mobile_runtime.wire import Leaf, path_of, walk

_VERSION, _IDENTIFIER = 2, b"BP08"
_TENSOR, _INT, _BOOL, _DOUBLE = range(1, 5)
_MOST_BYTES = 2**31 - 2**20


def bpte_job(
    model: ModelInfo,
    method: str | None,
    sample: str | None,
    libraries: Sequence[str],
    timeout: float,
) -> Job:
    """Return the job that lists the samples for `write_bpte`."""
    if model.format.runtime != "executorch" or model.is_companion:
        raise InvalidValueError(
            f"A .bpte holds an ExecuTorch program, and {model.path} is not one. Name a .pte with "
            "samples; `model-bundler convert` makes one."
        )
    selection = model.bundle.select(method, sample)
    keys = [(name, index) for name, indices in selection.items() for index in indices or ()]
    keys = [key for key in keys if not model.bundle.manifest.steps(key)]
    if not keys:
        raise InvalidValueError("A .bpte holds single calls, and no scenario. Choose a sample.")
    return Job.of(Subject.of(model), libraries=libraries, timeout=timeout).running(keys)


def write_bpte(job: Job, path: Path, *, run: bool, folder: bool) -> list[str]:
    """Write the job's samples, and return notes. With `folder`, the folder of `path` is made."""
    (subject,) = job.subjects
    notes = [f"It needs the weights in {file}." for file in subject.model.for_worker.data]
    if subject.manifest.scenarios:
        notes.append("A .bpte holds single calls, so it has none of the scenarios.")
    data, lacking = _bundled_program(subject, _answers(job) if run else {})
    if folder:
        make_folder(path.parent)
    with replacing(path, permissions(subject.model.path)) as file:
        file.write(data)
    if not lacking:
        return notes
    reason = "that takes a method which returns only tensors, changes no input and is not random"
    if not run:
        reason = "the bundle does not hold them in full. Pass --run, or bundle with --expect full"
    names = ", ".join(lacking[:3]) + (", ..." if lacking[3:] else "")
    return [f"The .bpte has no expected outputs for {names}, as {reason}.", *notes]


def _answers(job: Job) -> dict[Key, list[Leaf]]:
    """Run the samples and return their outputs. Raise if one fails its check."""
    answers, manifest = {}, job.subjects[0].manifest
    with OnDevice().run(job) as reply:
        for trial in reply.trials:
            if not (result := checked("local", manifest, trial, "")).ok:
                raise CheckError(f"{result.reasons[0].message} So nothing was written.")
            answers[trial.method, trial.index] = [] if trial.randomness else trial.leaves
    return answers


def _bundled_program(
    subject: Subject, answers: Mapping[Key, list[Leaf]]
) -> tuple[bytes, list[str]]:
    """Return the file's bytes, and the samples that have no expected outputs in it."""
    model = cast(ProgramInfo, subject.model)
    program = read_whole(without_bundle(model.file, model.path))
    chosen = [
        (subject.manifest.method(name), [index for _, index in keys])
        for name, keys in itertools.groupby(subject.keys, lambda key: key[0])
    ]
    raw = sum(x.raw_bytes for m, indices in chosen for i in indices for x in m.samples[i].tensors())
    if len(program) + raw > _MOST_BYTES:
        raise InvalidValueError("A .bpte holds 2 GiB at most. Choose fewer samples with --sample.")
    tables, plans, suites, lacking = Tables(), model.container.plans, [], []
    for method, indices in sorted(chosen, key=lambda pair: pair[0].name):
        cases = []
        for index in indices:
            plan = plans[method.name]
            outputs = _outputs(
                tables, plan, answers.get((method.name, index)) or _stored(plan, method, index)
            )
            lacking += [] if outputs else [method.place(index)]
            cases.append(
                tables.table(
                    tables.refs(_inputs(tables, plan, method, index)), tables.refs(outputs)
                )
            )
        suites.append(tables.table(tables.text(method.name), tables.refs(cases)))
    root = tables.table(("I", _VERSION), tables.refs(suites), tables.data(program, 128))
    return tables.file(root, _IDENTIFIER), lacking


def _value(tables: Tables, flat: FlatValue, value: Any, place: str) -> Ref:
    fields: list[Field]
    if flat.type == "Tensor":
        data = tables.data(value.transpose(flat.order).tobytes(), 16)
        sizes, order = tables.numbers("i", value.shape), tables.numbers("B", flat.order)
        kind, fields = _TENSOR, [("b", as_dtype(flat.dtype).code), sizes, data, order]
    elif flat.type == "float":
        kind, fields = _DOUBLE, [double(value)]
    elif flat.type in ("int", "bool"):
        kind, fields = (_INT, [("q", value)]) if flat.type == "int" else (_BOOL, [("B", value)])
    else:
        raise InvalidTypeError(
            f"{place} is None, which a .bpte cannot hold. Export the method without it."
        )
    return tables.table(("B", kind), tables.table(*fields))


def _inputs(tables: Tables, plan: Plan, method: Method, index: int) -> list[Ref]:
    leaves = placed(
        plan, method.argument_names, method.samples[index].arguments, method.place(index)
    )
    return [
        _value(
            tables,
            plan.inputs[at],
            regenerated(value.tensor, value.checksum, place).array
            if value.tensor
            else value.scalar,
            place,
        )
        for at, place, value in sorted(leaves, key=lambda leaf: leaf[0])
    ]


def _stored(plan: Plan, method: Method, index: int) -> list[Leaf]:
    """Return the expected outputs, if the bundle holds each of them in full."""
    expectation = method.samples[index].expectation
    outputs = {output.path: output for output in expectation.outputs} if expectation else {}
    leaves = []
    for keys, _ in walk(plan.result):
        output = outputs.get(path_of(keys))
        if output is None or output.check is not CheckId.FULL or output.dtype in ("None", "empty"):
            return []
        holder = "float32" if output.dtype == "bfloat16" else output.dtype
        leaves.append(
            Leaf(keys, output.dtype, np.frombuffer(output.data, holder).reshape(output.shape))
        )
    return leaves


def _outputs(tables: Tables, plan: Plan, leaves: Sequence[Leaf]) -> list[Ref]:
    """Write the expected outputs, or none unless all are tensors.

    ExecuTorch's verifier compares only tensors.
    """
    if len(leaves) != len(plan.outputs) or any(flat.type != "Tensor" for flat in plan.outputs):
        return []
    return [
        _value(tables, s, _elements(leaf), "") for s, leaf in zip(plan.outputs, leaves, strict=True)
    ]


def _elements(leaf: Leaf) -> Array:
    values = np.asarray(leaf.values)
    return to_bfloat16(values) if leaf.dtype == "bfloat16" else values
