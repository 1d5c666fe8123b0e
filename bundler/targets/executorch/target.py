"""Puts a bundle into an ExecuTorch program, as further methods."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import IO, cast

from bundler.targets.base import Target
from bundler.targets.executorch.evaluator import code_bytes, evaluated, least_operators
from bundler.targets.executorch.graft import Host, empty_program, read_whole
from bundler.targets.executorch.method import (
    ALIGNMENT,
    Argument,
    Calls,
    Held,
    MethodWriter,
)
from bundler.targets.executorch.one_call import Accessor
from bundler.targets.executorch.program import Program, save_program
from bundler.targets.executorch.self_test import SelfTest
from bundler.targets.executorch.templates import Templates
from bundler.targets.self_tests import check_names_are_free
from inflaters.dtypes import as_dtype
from inflaters.errors import Error, FormatError, InvalidValueError
from inflaters.layout import Layout
from inflaters.recipes import LOOPS, Op, Recipe
from mobile_runtime.formats import ModelInfo, Signature
from mobile_runtime.formats.executorch import (
    Extent,
    ProgramInfo,
    placed,
    signature_of,
    without_bundle,
)
from mobile_runtime.manifest import (
    ATTRIBUTE,
    GET_COUNT,
    GET_INDEX,
    RUN_SELF_TEST,
    Key,
    Manifest,
    ModelDigest,
    Payload,
    Value,
    check_method,
    sample_method,
    write_bundle,
)
from mobile_runtime.support import PathLike, Ref, Tables, permissions


class ProgramTarget(Target):
    model: ProgramInfo
    deflates = False
    runs_in_process = False  # ExecuTorch aborts on some mistakes

    def __init__(
        self, model: ModelInfo, program: Program | None = None, *, companion: bool = False
    ) -> None:
        """`program` is the object that `model` was read from, if it is not a file."""
        super().__init__()
        model.check_intact()
        info = cast(ProgramInfo, model)
        self.model, self.companion, self._plans = info, companion, info.container.plans
        self._names = program.argument_names if program else {}
        if program:
            info.weights = program.data
        self._data = {} if companion else info.weights

    def signatures(self, known_names: Mapping[str, Sequence[str]]) -> Mapping[str, Signature]:
        own = {method.name: method.argument_names for method in self.model.bundle.manifest.methods}
        names = {**known_names, **own, **self._names}
        return {name: signature_of(plan, names.get(name, ())) for name, plan in self._plans.items()}

    def costs(self, samples: int) -> dict[Op, float]:
        sharing = dict.fromkeys(LOOPS, max(samples, 1))
        return {op: code_bytes(op) / sharing.get(op, 1) for op in Op}

    def least_operators(self, recipe: Recipe) -> set[str]:
        return least_operators(recipe)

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

    def write(self, manifest: Manifest | None, path: PathLike) -> None:
        self._save(self._with(manifest), path)

    def save(self, path: PathLike, *, debug: bool, extra_files: Mapping[str, bytes]) -> None:
        if extra_files:
            raise InvalidValueError("A .pte has no extra files. Export them as constant methods.")
        self._save(self.model.file, path)

    def _save(self, program: IO[bytes], path: PathLike) -> None:
        mode, named = permissions(self.model.path), self.model.weights_named
        save_program(program, self._data, path, mode=mode, keeps_old_weights=named)

    def in_memory(self, manifest: Manifest | None) -> Program:
        return Program(read_whole(self._with(manifest)), self.model.path, self._data, self._names)

    @functools.cached_property
    def _bare(self) -> IO[bytes]:
        return (
            empty_program() if self.companion else without_bundle(self.model.file, self.model.path)
        )

    def _with(self, manifest: Manifest | None) -> IO[bytes]:
        if not self.companion and (change := self.model.changed_weights()):
            raise FormatError(change)
        if manifest is None:
            return self._bare
        self._check_names(manifest)
        return self._grafted(manifest, alone=False)

    def write_test(self, manifest: Manifest, path: PathLike) -> None:
        """Write a program with the self-test as its forward(), the index, and no other method."""
        if change := self.model.changed_weights():
            raise FormatError(change)
        self._save(self._grafted(replace(manifest, self_test=True), alone=True), path)

    def _grafted(self, manifest: Manifest, *, alone: bool) -> IO[bytes]:
        manifest = replace(manifest, model=self._digest(manifest))
        host, payload, tables = Host(self._bare, self.model.path), Payload(ALIGNMENT), Tables()
        constants: dict[Extent, int] = {}

        def constant(offset: int, read: Recipe) -> int:
            extent = offset, len(read.data)
            return constants.setdefault(extent, host.first_constant + 1 + len(constants))

        for_samples = MethodWriter(tables, lambda x: constant(payload.offset_of(x), x))
        # A self-test's many small constants lie close together.
        for_checks = MethodWriter(tables, lambda x: constant(payload.add(x.data, x.kind.size), x))
        accessors = {key: self._accessor(manifest, key) for key in manifest.samples()}
        templates = Templates()
        tests: list[Ref] = []
        if manifest.self_test:
            bare = None if self.companion else host.container
            test = SelfTest(self.model, manifest, bare, "forward" if alone else RUN_SELF_TEST)
            if test.one_call and test.one_call.scored:
                writers = for_samples, for_checks
                tests.append(
                    test.one_call.write(tables, writers, accessors, test.checks, templates)
                )
            elif alone:
                raise InvalidValueError(
                    f"No one method can test {self.model.path}: {min(test.left_out.values())}. "
                    "Use `add --self-test`, and make the calls of each sample in the app."
                )
            tests += [] if alone else test.check_methods(for_checks, templates)
            tests.append(test.index_method(for_checks))
            self.notes |= dict.fromkeys(test.notes(weights_outside=bool(self._data)))
        plans = []
        for method in () if alone else manifest.methods:
            for key in ((method.name, index) for index in range(len(method.samples))):
                name, made = sample_method(*key), accessors[key]
                plans.append(templates.write(for_samples, name, made.calls, made.outputs))
            plans.append(for_samples.write(GET_COUNT + method.name, Calls(), [method.count]))
        plans += tests
        blob = write_bundle(manifest, payload)
        if not alone:
            whole = Recipe(Op.READ, as_dtype("uint8"), (len(blob),), data=blob)
            holder = MethodWriter(tables, lambda _: host.first_constant)
            held = Held(whole.kind, whole.shape, constant=whole)
            plans.append(holder.write(ATTRIBUTE + manifest.methods[0].name, Calls(), [held]))
        return host.with_methods(tables, plans, blob, [(0, len(blob)), *constants], alone=alone)

    def _digest(self, manifest: Manifest) -> ModelDigest | None:
        if not self.companion:
            return self.model.digest
        with contextlib.suppress(Error):  # a companion can be written without the model's weights
            return manifest.model or self.model.digest
        return None

    def _check_names(self, manifest: Manifest) -> None:
        own, keys = () if self.companion else self._plans, manifest.samples()
        counts = [GET_COUNT + method.name for method in manifest.methods]
        check_names_are_free([*counts, *(sample_method(*x) for x in keys)], own, self_test=False)
        if manifest.self_test:
            check_names_are_free([GET_INDEX, RUN_SELF_TEST, *(check_method(*x) for x in keys)], own)

    def _accessor(self, manifest: Manifest, key: Key) -> Accessor:
        plan, names = self._plans[key[0]], manifest.method(key[0]).argument_names
        leaves = placed(plan, names, manifest.sample(key).arguments, "")
        tensors = {position: value.tensor for position, _, value in leaves if value.tensor}
        calls, made = evaluated([tensor.values for tensor in tensors.values()], self.allows)
        # A placeholder is 0, as Java drops a method's results if one of them is None.
        outputs: list[Argument] = [0 if x.type == "Tensor" else x.value for x in plan.inputs]
        for (position, tensor), held in zip(tensors.items(), made, strict=True):
            order = plan.inputs[position].order
            outputs[position] = replace(held, shape=tensor.layout.shape, order=order)
        return Accessor(calls, outputs)
