"""A bundle being put together for an ExecuTorch program."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bundler.targets.arguments import Converter
from bundler.targets.draft import Draft
from bundler.targets.executorch.evaluator import Evaluator, code_bytes
from bundler.targets.executorch.grafting import Grafting, empty_program, opened
from bundler.targets.executorch.method import ALIGNMENT, Argument, Held, MethodWriter
from bundler.targets.executorch.program import Program
from bundler.targets.executorch.tables import Ref, Tables
from bundler.targets.schemas import Parameter, Schema, parse_type
from inflaters import recipes
from inflaters.dtypes import as_dtype
from inflaters.errors import InvalidValueError, NotFoundError
from inflaters.layout import Layout
from inflaters.packing import Packer
from mobile_runtime.formats.bundles import bundle_in
from mobile_runtime.formats.executorch.plans import Plan
from mobile_runtime.formats.executorch.slots import placed
from mobile_runtime.manifest.model import (
    ATTRIBUTE,
    GET_COUNT,
    Helper,
    Manifest,
    Method,
    Value,
    sample_method,
)
from mobile_runtime.manifest.writer import Payload
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.support.wording import choices


class ProgramDraft(Draft):
    def __init__(
        self,
        program: Program,
        packer: Packer,
        progress: Progress = silent,
        *,
        companion: bool = False,
    ) -> None:
        container = opened(program.buffer)
        own = bundle_in(container, program.name).manifest
        super().__init__(packer, Payload(ALIGNMENT), progress, companion, own)
        self._plans: Mapping[str, Plan] = container.plans
        self._names = {m.name: m.argument_names for m in own.methods} | dict(program.argument_names)
        self._program = Program(empty_program()) if companion else program.stripped()
        self._grafting = Grafting(self._program.buffer, program.name)
        self._tightens = False

    def schema(self, name: str) -> Schema:
        if name not in self._plans:
            raise NotFoundError(f"The model has no method {name!r}. {choices(name, self._plans)}")
        plan, known = self._plans[name], self._names.get(name, ())
        names = plan.argument_names(known)
        parameters = []
        for own, tree in zip(names, plan.arguments, strict=True):
            slot = plan.inputs[tree] if isinstance(tree, int) else None
            fixed = slot is not None and slot.type not in ("Tensor", "str")
            default = (slot.value,) if slot and fixed else ()
            parameters.append(Parameter(own, parse_type(plan.annotation(tree)), default))
        return Schema(name, tuple(parameters))

    def keep(self, earlier: Manifest, *, other_runtime: bool = False) -> None:
        for method in earlier.methods:
            self._names.setdefault(method.name, method.argument_names)
        self._tightens = True
        super().keep(earlier, other_runtime=other_runtime)
        self._tightens = False

    def _converter(self, samples: int) -> Converter:
        return Converter(self._packer, None, {op: code_bytes(op) for op in recipes.Op})

    def _changes_state(self, name: str) -> bool:
        return self._plans[name].stateful

    def _restore(self, helpers: Sequence[Helper]) -> None:
        """The samples that use them are refused by name."""

    def _fitted(
        self, schema: Schema, arguments: tuple[Value, ...], place: str
    ) -> tuple[Value, ...]:
        plan, names = self._plans[schema.name], [p.name for p in schema.parameters]
        changed = {
            id(value): self._in_order(
                value, Layout(shape, plan.inputs[position].strides(shape)), where
            )
            for position, where, value in placed(plan, names, arguments, place)
            if value.tensor
            for shape in [value.tensor.layout.shape]
        }

        def rebuilt(value: Value) -> Value:
            return changed.get(id(value)) or replace(value, items=tuple(map(rebuilt, value.items)))

        return tuple(map(rebuilt, arguments))

    def _in_order(self, value: Value, wanted: Layout, place: str) -> Value:
        """ExecuTorch copies an input's bytes, whatever their order, so we arrange them."""
        tensor = value.tensor
        if tensor is None or tensor.layout == wanted:
            return value
        layout = tensor.layout
        dense = layout.span == layout.size == layout.core.size and not layout.overlaps
        if not dense and not self._tightens:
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

    def attach(self) -> None:
        self.store(self._manifest())

    def store(self, manifest: Manifest) -> None:
        reads = (
            step
            for method in manifest.methods
            for sample in method.samples
            for tensor in sample.tensors()
            for step in recipes.steps(tensor.values)
            if step.op is recipes.Op.READ and step.size
        )
        starts = sorted({0, *map(self._payload.offset_of, reads)})
        indices = {at: index for index, at in enumerate(starts, self._grafting.first_constant)}
        blob, tables = self._blob(manifest), Tables()
        plans = [plan for m in manifest.methods for plan in self._accessors(m, tables, indices)]
        whole = Held(as_dtype("uint8"), (len(blob),), constant=indices[0])
        plans.append(MethodWriter(tables).finish(ATTRIBUTE + manifest.methods[0].name, [whole]))
        self._bundled = replace(
            self._program, buffer=self._grafting.result(tables, plans, blob, starts)
        )

    def _accessors(self, method: Method, tables: Tables, indices: dict[int, int]) -> Iterator[Ref]:
        plan = self._plans[method.name]
        for index, sample in enumerate(method.samples):
            writer = MethodWriter(tables)
            evaluator = Evaluator(writer, lambda read: indices[self._payload.offset_of(read)])
            outputs: list[Argument] = [slot.value for slot in plan.inputs]
            for position, _, value in placed(plan, method.argument_names, sample.arguments, ""):
                if value.tensor:
                    outputs[position] = replace(
                        evaluator.output(value.tensor.values),
                        shape=value.tensor.layout.shape,
                        order=plan.inputs[position].order,
                    )
            yield writer.finish(sample_method(method.name, index), outputs)
        yield MethodWriter(tables).finish(GET_COUNT + method.name, [len(method.samples)])

    def model(self) -> Program:
        return self._bundled
