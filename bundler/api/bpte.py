"""ExecuTorch's own bundled programs. Slots follow its bundled_program_schema.fbs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bundler.targets.executorch.grafting import opened, without_bundle
from bundler.targets.executorch.tables import Field, Ref, Tables, double
from inflaters.dtypes import Array, as_dtype, to_bfloat16
from inflaters.errors import CheckError, InvalidTypeError, InvalidValueError
from mobile_runtime.api.verify import judge
from mobile_runtime.formats.bundles import BundleFile, regenerated
from mobile_runtime.formats.executorch.plans import Plan, Slot
from mobile_runtime.formats.executorch.slots import placed
from mobile_runtime.host.devices.local import Local
from mobile_runtime.host.executors import run_job
from mobile_runtime.manifest.model import CheckId, Key, Method
from mobile_runtime.support.files import make_folder, read_bytes, replacing
from mobile_runtime.wire.leaves import Leaf, walk
from mobile_runtime.wire.protocol import Job, Task, path_of
from mobile_runtime.wire.results import PASSING

_VERSION, _IDENTIFIER = 2, b"BP08"
_TENSOR, _INT, _BOOL, _DOUBLE = range(1, 5)
_MOST_BYTES = 2**31 - 2**20


def check_is_program(bundle: BundleFile) -> None:
    if bundle.format != "executorch" or bundle.manifest.companion:
        raise InvalidValueError(
            f"A .bpte holds an ExecuTorch program, and {bundle.path} is none. Name a bundled .pte; "
            "`model-bundler convert` makes one."
        )


def write_bpte(bundle: BundleFile, job: Job, path: Path, *, run: bool, folder: bool) -> list[str]:
    """Of the job's samples. With `folder`, the folder of `path` is made. Returns notes."""
    answers = _answers(bundle, job) if run else {}
    data, lacking = _bundled_program(bundle, job.tasks or [], answers)
    if folder:
        make_folder(path.parent)
    with replacing(path) as file:
        file.write(data)
    reason = "that takes a method which returns only tensors, changes no input and is not random"
    if not run:
        reason = "the bundle does not hold them in full. Pass --run, or bundle with --expect full"
    names = ", ".join(lacking[:3]) + ", ..." * (len(lacking) > 3)
    notes = [f"The .bpte has no expected outputs for {names}, as {reason}."] * bool(lacking)
    return notes + [f"It needs the weights in {file}." for file in job.subjects[0].model.data]


def _answers(bundle: BundleFile, job: Job) -> dict[Key, list[Leaf]]:
    """Checked against what was recorded, so that a wrong answer does not become the right one."""
    answers = {}
    with run_job(Local(), job, bundle.manifest) as reply:
        for trial in reply.trials():
            status, detail = judge(bundle.manifest, trial, "")
            if status not in PASSING:
                place = bundle.method(trial.method).place(trial.index)
                raise CheckError(f"{place}: {status}: {detail}. So nothing was written.")
            answers[trial.method, trial.index] = [] if trial.randomness else trial.leaves
    return answers


def _bundled_program(
    bundle: BundleFile, tasks: Sequence[Task], answers: Mapping[Key, list[Leaf]]
) -> tuple[bytes, list[str]]:
    """And the samples that have no expected outputs in it."""
    program = without_bundle(read_bytes(bundle.path), bundle.path)
    chosen = [(bundle.method(t.method), t.indices or []) for t in tasks]
    raw = sum(x.raw_bytes for m, indices in chosen for i in indices for x in m.samples[i].tensors())
    if len(program) + raw > _MOST_BYTES:
        raise InvalidValueError("A .bpte holds 2 GiB at most. Choose fewer samples with --sample.")
    tables, plans, suites, lacking = Tables(), opened(program).plans, [], []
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


def _value(tables: Tables, slot: Slot, value: Any, place: str) -> Ref:
    fields: list[Field]
    if slot.type == "Tensor":
        data = tables.data(value.transpose(slot.order).tobytes(), 16)
        sizes, order = tables.numbers("i", value.shape), tables.numbers("B", slot.order)
        kind, fields = _TENSOR, [("b", as_dtype(slot.dtype).code), sizes, data, order]
    elif slot.type == "float":
        kind, fields = _DOUBLE, [double(value)]
    elif slot.type in ("int", "bool"):
        kind, fields = (_INT, [("q", value)]) if slot.type == "int" else (_BOOL, [("B", value)])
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
    """The expected outputs, if the bundle holds each of them in full."""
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
    """ExecuTorch's verifier compares only tensors, and wants one for each output."""
    if len(leaves) != len(plan.outputs) or any(slot.type != "Tensor" for slot in plan.outputs):
        return []
    return [
        _value(tables, s, _elements(leaf), "") for s, leaf in zip(plan.outputs, leaves, strict=True)
    ]


def _elements(leaf: Leaf) -> Array:
    values = np.asarray(leaf.values)
    return to_bfloat16(values) if leaf.dtype == "bfloat16" else values
