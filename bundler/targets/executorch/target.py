"""Puts a bundle into an ExecuTorch program, as further methods."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from bundler.targets.base import Target
from bundler.targets.executorch.evaluator import Evaluator, code_bytes
from bundler.targets.executorch.graft import Host, empty_program
from bundler.targets.executorch.method import ALIGNMENT, Argument, Held, MethodWriter
from bundler.targets.executorch.program import Program
from bundler.targets.executorch.tables import Ref, Tables
from inflaters import recipes
from inflaters.dtypes import as_dtype
from inflaters.errors import InvalidValueError
from inflaters.layout import Layout
from mobile_runtime.formats.executorch.flat_lists import placed
from mobile_runtime.formats.executorch.info import ProgramInfo, signature_of
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.formats.signatures import Signature
from mobile_runtime.manifest.model import (
    ATTRIBUTE,
    GET_COUNT,
    Manifest,
    Method,
    Value,
    sample_method,
)
from mobile_runtime.manifest.writer import Payload, write_bundle
from mobile_runtime.support.files import PathLike


class ProgramTarget(Target):
    deflates = False
    runs_in_process = False  # ExecuTorch aborts on some mistakes

    def __init__(self, model: ModelInfo, program: Program, *, companion: bool = False) -> None:
        super().__init__()
        self.model, self.companion, self._program = model, companion, program
        self._plans = cast(ProgramInfo, model).container.plans

    def signatures(self, known_names: Mapping[str, Sequence[str]]) -> Mapping[str, Signature]:
        own = {method.name: method.argument_names for method in self.model.bundle.manifest.methods}
        names = {**known_names, **own, **self._program.argument_names}
        return {name: signature_of(plan, names.get(name, ())) for name, plan in self._plans.items()}

    def costs(self, samples: int) -> dict[recipes.Op, float]:
        return {op: code_bytes(op) for op in recipes.Op}

    def changes_state(self, method: str) -> bool:
        return self._plans[method].stateful

    def fitted(
        self, signature: Signature, arguments: tuple[Value, ...], place: str, *, carried: bool
    ) -> tuple[Value, ...]:
        plan, names = self._plans[signature.name], signature.names
        changed = {
            id(value): self._in_order(
                value, Layout(shape, plan.inputs[position].strides(shape)), where, carried
            )
            for position, where, value in placed(plan, names, arguments, place)
            if value.tensor
            for shape in [value.tensor.layout.shape]
        }

        def rebuilt(value: Value) -> Value:
            return changed.get(id(value)) or replace(value, items=tuple(map(rebuilt, value.items)))

        return tuple(map(rebuilt, arguments))

    def _in_order(self, value: Value, wanted: Layout, place: str, carried: bool) -> Value:
        """Arrange a tensor as the method reads it, since ExecuTorch only copies its bytes."""
        tensor = value.tensor
        if tensor is None or tensor.layout == wanted:
            return value
        layout = tensor.layout
        dense = layout.span == layout.size == layout.core.size and not layout.overlaps
        if not dense and not carried:
            raise InvalidValueError(
                f"Bundled input argument {place} has the strides {layout.strides}, with gaps or "
                "repeats, which ExecuTorch cannot take. Pass x.contiguous()."
            )
        if layout.size and not (dense and layout.order == wanted.order):
            self.notes[
                "Some samples were rearranged into the memory format that the program was "
                "exported with. Their values are the same."
            ] = None
        moved = tensor.rearranged(wanted)
        return replace(
            value, tensor=moved, checksum=value.checksum if dense else moved.regenerate().checksum()
        )

    @functools.cached_property
    def _bare(self) -> Program:
        return Program(empty_program()) if self.companion else self._program.stripped()

    def write(self, manifest: Manifest | None, path: PathLike) -> None:
        self.in_memory(manifest).save(path)

    def save(self, path: PathLike, *, debug: bool, extra_files: Mapping[str, bytes]) -> None:
        if extra_files:
            raise InvalidValueError("A .pte has no extra files. Export them as constant methods.")
        self._program.save(path)

    def in_memory(self, manifest: Manifest | None) -> Program:
        if manifest is None:
            return self._bare
        host, payload = Host(self._bare.buffer, self.model.path), Payload(ALIGNMENT)
        reads = (
            step
            for method in manifest.methods
            for sample in method.samples
            for tensor in sample.tensors()
            for step in recipes.steps(tensor.values)
            if step.op is recipes.Op.READ and step.size
        )
        starts = sorted({0, *map(payload.offset_of, reads)})
        indices = {at: index for index, at in enumerate(starts, host.first_constant)}
        blob, tables = write_bundle(manifest, payload), Tables()
        plans = [
            plan for m in manifest.methods for plan in self._accessors(m, tables, payload, indices)
        ]
        whole = Held(as_dtype("uint8"), (len(blob),), constant=indices[0])
        plans.append(MethodWriter(tables).finish(ATTRIBUTE + manifest.methods[0].name, [whole]))
        return replace(self._bare, buffer=host.with_methods(tables, plans, blob, starts))

    def _accessors(
        self, method: Method, tables: Tables, payload: Payload, indices: dict[int, int]
    ) -> Iterator[Ref]:
        plan = self._plans[method.name]
        for index, sample in enumerate(method.samples):
            writer = MethodWriter(tables)
            evaluator = Evaluator(writer, lambda read: indices[payload.offset_of(read)])
            outputs: list[Argument] = [flat.value for flat in plan.inputs]
            for position, _, value in placed(plan, method.argument_names, sample.arguments, ""):
                if value.tensor:
                    outputs[position] = replace(
                        evaluator.output(value.tensor.values),
                        shape=value.tensor.layout.shape,
                        order=plan.inputs[position].order,
                    )
            yield writer.finish(sample_method(method.name, index), outputs)
        yield MethodWriter(tables).finish(GET_COUNT + method.name, [len(method.samples)])
