"""The calls of a sample or a scenario, as instructions. docs/format.md has the rules."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from bundler.targets.executorch.linker import Linked, Linker
from bundler.targets.executorch.method import NO_ARENA, Argument, Calls, Held, Slot
from inflaters import recipes
from inflaters.dtypes import as_dtype
from mobile_runtime.formats.executorch import FlatValue, ProgramInfo
from mobile_runtime.manifest import Chunks, Decoding, Key, Step

_COPY_ROW, _VIEW = "executorch_prim::et_copy_index.tensor", "executorch_prim::et_view.default"


class StepCalls:
    def __init__(
        self,
        linker: Linker,
        memory: Calls,
        model: ProgramInfo,
        methods: Mapping[str, Linked],
        steps: Sequence[tuple[Key, Step]],
    ) -> None:
        self._linker, self._memory, self._model, self._methods = linker, memory, model, methods
        self._names = [method for (method, _), _ in steps]
        self._links = [  # for each step, the step and the output that feed each argument
            {
                int(to[0]): (link.step, int(source[0]))
                for link in step.links
                for to, source in model.engine_links(
                    name, link.keys, self._names[link.step], link.source
                )
            }
            for name, (_, step) in zip(self._names, steps, strict=True)
        ]
        self._kept = {  # a copy of each such output, as the next call overwrites it
            (step, position): self._room_for(flat)
            for links in self._links
            for step, position in links.values()
            if (flat := methods[self._names[step]].plan.outputs[position]).type == "Tensor"
        }

    def _room_for(self, flat: FlatValue) -> Held:
        held = self._memory.new(as_dtype(flat.dtype), flat.shape)
        return replace(held, order=flat.order, dynamic=True)

    def make(
        self, step: Step, stored: Sequence[Argument], wanted: Sequence[Argument] | None
    ) -> list[Slot] | None:
        """Make a step's calls on its `stored` arguments, and put the outputs into `wanted`.

        Return the conditions under which they have the form that is wanted, or None if never.
        """
        method = self._methods[self._names[step.position]]
        if step.chunks:
            return self._stream(method, step, step.chunks, stored, cast(list[Held], wanted or []))
        if step.decoding:
            joined = cast(Held, wanted[0]) if wanted else None
            return self._generate(method, step, step.decoding, stored, joined)
        self._feed(method, step, stored)
        self._linker.run(method)
        self._keep(method, step)
        conditions = []
        for output, flat, target in zip(
            method.outputs, method.plan.outputs, wanted or (), strict=False
        ):
            if isinstance(target, Held):
                if flat.shape != target.shape and not flat.dynamic:
                    return None
                self._linker.copy(output, target)
            elif target is not None:
                conditions.append(self._linker.number("eq", output, target))
        return conditions

    def _position(self, method: Linked, keys: tuple[int | str, ...]) -> int:
        return int(self._model.engine_keys(method.plan.name, keys)[0])

    def _feed(
        self,
        method: Linked,
        step: Step,
        stored: Sequence[Argument],
        *,
        but: Sequence[int] = (),
        later: Slot | bool = False,
    ) -> None:
        """Copy the arguments into the method's inputs, which it may read through aliases.

        `later` tells whether the step has made a call, and so has state to feed back.
        """
        for position, (flat, target) in enumerate(
            zip(method.plan.inputs, method.inputs, strict=True)
        ):
            if flat.type != "Tensor" or position in but:
                continue
            link = self._links[step.position].get(position)
            if link and link[0] < step.position:
                self._linker.copy(self._kept[link], target)
                continue
            self._linker.copy(stored[position], target)
            if link and isinstance(later, Slot):
                with self._linker.when(later):
                    self._linker.copy(self._kept[link], target)

    def _keep(self, method: Linked, step: Step) -> None:
        for (owner, position), held in self._kept.items():
            if owner == step.position:
                self._linker.copy(method.outputs[position], held)

    def _stream(
        self,
        method: Linked,
        step: Step,
        chunks: Chunks,
        stored: Sequence[Argument],
        wanted: Sequence[Held],
    ) -> list[Slot] | None:
        linker, count, at = self._linker, step.calls, self._position(method, chunks.keys)
        whole, axis = cast(Held, stored[at]), chunks.axis
        if lacking := count * chunks.size - chunks.length:
            shape = [*whole.shape[:axis], count * chunks.size, *whole.shape[axis + 1 :]]
            padding = [0, 0] * (len(shape) - axis - 1) + [0, lacking]
            padded = self._memory.new(whole.kind, shape)
            linker.kernel("constant_pad_nd.out", whole, padding, 0, out=padded)
            whole = padded
        outputs = list(zip(method.outputs, method.plan.outputs, wanted, strict=False))
        rows = {n: _row_shape(flat, joined, count) for n, (_, flat, joined) in enumerate(outputs)}
        if any(rows[n] is None and not flat.dynamic for n, (_, flat, _) in enumerate(outputs)):
            return None
        # Where sizes may vary: the axis along which an output is joined, and how far it is filled.
        growing = {
            n: (linker.assign(linker.variable(), 0), linker.assign(linker.variable(), 0))
            for n, row in rows.items()
            if row is None
        }
        with linker.repeat(count) as turn:
            self._feed(method, step, stored, but=[at], later=linker.number("gt", turn, 0))
            start = linker.number("mul", turn, chunks.size)
            end = linker.number("add", start, chunks.size)
            linker.kernel(
                "slice_copy.Tensor_out", whole, axis, start, end, 1, out=method.inputs[at]
            )
            linker.inline(method)
            self._keep(method, step)
            for n, (output, flat, joined) in enumerate(outputs):
                if (row := rows[n]) is None:
                    self._append(output, flat, joined, *growing[n])
                else:
                    table = replace(joined, shape=(count, *row), order=None, dynamic=True)
                    linker.call(_COPY_ROW, table, output, turn)
        return [
            linker.number("eq", filled, linker.size(wanted[n], along))
            for n, (along, filled) in growing.items()
        ]

    def _append(
        self, output: Held | Slot, flat: FlatValue, joined: Held, axis: Slot, filled: Slot
    ) -> None:
        """Append one call's output to `joined`, along the axis on which it is smaller."""
        linker = self._linker
        if len(joined.shape) < len(flat.shape):
            line = Held(joined.kind, (math.prod(flat.shape),), arena=NO_ARENA, dynamic=True)
            linker.call(_VIEW, output, [-1], line)
            output = line
        for other in range(1, len(joined.shape)):
            with linker.when(linker.number("lt", linker.size(output, other), joined.shape[other])):
                linker.assign(axis, other)
        end = linker.number("add", filled, linker.size(output, axis))
        linker.kernel("slice_scatter.out", joined, output, axis, filled, end, 1, out=joined)
        linker.assign(filled, end)

    def _generate(
        self,
        method: Linked,
        step: Step,
        decoding: Decoding,
        stored: Sequence[Argument],
        joined: Held | None,
    ) -> list[Slot] | None:
        linker, spans, prompt_calls = self._linker, decoding.spans(), decoding.prefill_calls
        logits = next(x for x in method.plan.outputs if "float" in x.dtype)
        if joined and joined.shape != (len(spans) - prompt_calls + 1, logits.shape[-1]):
            return None
        tokens = [*decoding.prompt, *(decoding.generated or (0,) * decoding.count)]
        sources = [
            (decoding.tokens, tokens),
            (decoding.positions, range(len(tokens))),
            (decoding.mask, [1] * len(tokens)),
        ]
        fed = [self._position(method, feed.keys) for feed in decoding.inputs]
        prefill = self._methods[decoding.prefill] if decoding.prefill else method
        start, end, later = (linker.variable() for _ in range(3))
        linker.assign(end, 0)
        linker.assign(later, False)
        parts = (  # each has its method, its calls, their further tokens, and its first row
            (prefill, prompt_calls - 1, decoding.most, None),
            (prefill, 1, spans[prompt_calls - 1][1] - spans[prompt_calls - 1][0], 0),
            (method, len(spans) - prompt_calls, 1, 1),
        )
        for callee, count, further, first_row in (part for part in parts if part[1]):
            with linker.repeat(count) as turn:
                linker.assign(start, end if decoding.cached else 0)
                linker.number("add", end, further, out=end)
                self._feed(callee, step, stored, but=fed, later=later)
                for feed, numbers in sources:
                    if feed is None:
                        continue
                    span: tuple[Argument, Argument] = start, end
                    if feed is decoding.mask:
                        span = 0, end
                    elif feed is decoding.positions and decoding.only_start:
                        span = start, linker.number("add", start, 1)
                    self._feed_row(callee, self._position(method, feed.keys), numbers, *span)
                linker.inline(callee)
                self._keep(callee, step)
                linker.assign(later, True)
                if joined and first_row is not None:
                    row = linker.number("add", turn, first_row)
                    self._take_logits(callee, linker.number("sub", end, start), joined, row)
        return []

    def _feed_row(
        self, method: Linked, position: int, numbers: Sequence[int], start: Argument, end: Argument
    ) -> None:
        """Give an argument a stretch of the numbers. Zeros fill one of a fixed size."""
        linker, flat, target = self._linker, method.plan.inputs[position], method.inputs[position]
        kind, last = as_dtype(flat.dtype), max(len(flat.shape) - 1, 0)
        read = recipes.read(np.array(numbers, kind.holder))
        source = Held(kind, (1,) * last + (len(numbers),), constant=read)
        if not flat.shape:
            linker.kernel("select_copy.int_out", source, 0, start, out=target)
        elif flat.dynamic or flat.shape[-1] == 1:
            linker.kernel("slice_copy.Tensor_out", source, last, start, end, 1, out=target)
        else:
            part, length = self._room_for(flat), linker.number("sub", end, start)
            linker.kernel("slice_copy.Tensor_out", source, last, start, end, 1, out=part)
            linker.kernel("full.out", flat.shape, 0, out=target)
            linker.kernel("slice_scatter.out", target, part, last, 0, length, 1, out=target)

    def _take_logits(self, method: Linked, given: Slot, joined: Held, row: Slot) -> None:
        """Copy the row of the last token that was given, or else the only row."""
        linker, words = self._linker, joined.shape[-1]
        outputs = zip(method.outputs, method.plan.outputs, strict=True)
        output, flat = next(pair for pair in outputs if "float" in pair[1].dtype)
        most = math.prod(flat.shape[:-1])
        table = Held(joined.kind, (most, words), arena=NO_ARENA, dynamic=True)
        linker.call(_VIEW, output, [-1, words], table)
        rows = linker.size(table, 0)
        with linker.when(linker.number("lt", given, rows)):
            linker.assign(rows, given)
        chosen = self._memory.new(joined.kind, (words,))
        linker.kernel("select_copy.int_out", table, 0, linker.number("sub", rows, 1), out=chosen)
        linker.call(_COPY_ROW, replace(joined, dynamic=True), chosen, row)
        self._memory.free(chosen)


def _row_shape(flat: FlatValue, joined: Held, calls: int) -> tuple[int, ...] | None:
    """Return the shape that each call must give, if the joined outputs show it."""
    if flat.dynamic:
        stacked = len(joined.shape) == len(flat.shape) + 1 and joined.shape[0] == calls
        return joined.shape[1:] if stacked else None
    batch_of_one = len(flat.shape) > 1 and flat.shape[0] == 1
    return flat.shape if joined.shape == (calls, *flat.shape[batch_of_one:]) else None
