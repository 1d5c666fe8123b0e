"""The TorchScript methods through which an app gets its samples, emitted from the manifest.

This source goes into the file as it stands, and `bytecode.py` compiles it for lite files.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bundler.targets.torchscript.assembler import Scope
from bundler.targets.torchscript.bytecode import compile_methods
from bundler.targets.torchscript.literals import literal
from bundler.targets.torchscript.machine import Routine, machine_source
from bundler.targets.torchscript.nesting import SampleCode, indented
from bundler.targets.torchscript.operators import TENSOR_OPERATORS
from inflaters.dtypes import DType, as_dtype
from inflaters.layout import Layout
from inflaters.recipes import Recipe
from inflaters.tensors import TensorRecipe
from mobile_runtime.manifest import (
    ATTRIBUTE,
    CUSTOM_HELPER,
    GENERATOR,
    GET_ALL,
    GET_INFO,
    GET_ONE,
    Manifest,
    Method,
    Payload,
)

DECODER = f"{CUSTOM_HELPER}decoder"  # with a prefix by which every release knows it as a bundle's


def accessor_source(manifest: Manifest, payload: Payload) -> str:
    """Return the source of every accessor, and add the data that they read to `payload`."""
    for sample in manifest.samples().values():  # data first, in one stretch, which deflates best
        for tensor in sample.tensors():
            Routine(payload).push(tensor)
    attribute = ATTRIBUTE + manifest.methods[0].name
    codes = {m.name: SampleCode(m, payload) for m in manifest.methods if not m.opaque}
    table = _Table.of([row for code in codes.values() for row in code.rows], payload)
    instructions = {instruction for code in codes.values() for instruction in code.instructions}
    is_shared = len(codes) > 1  # one method's accessor holds the decoder itself, in fewer bytes
    lines, start = _decoder(attribute, table, instructions) if is_shared else [], table.index
    for method in manifest.methods:
        if method.opaque:
            lines += _generated(method.name)
            continue
        count = len(method.samples)
        if is_shared:
            decoding = [f"w = self.{DECODER}(s, {start}, {count}, index)"]
        else:
            decoding = _decoding(attribute, table, instructions, start, count)
        lines += _stored(method, attribute, [*decoding, *codes[method.name].source()])
        start += count * table.bound.size
    return "\n".join([*lines, *_info(manifest), ""])


def operators(tensor: TensorRecipe) -> list[str]:
    """Return the tensor operators that regenerating `tensor` calls.

    Operators on plain numbers are left out, as every build has them.
    """
    return sorted(_called(tensor) & TENSOR_OPERATORS)


def least_operators(recipe: Recipe) -> set[str]:
    """Return every operator that the decoder calls for this recipe, including scalar ones."""
    return set(_called(TensorRecipe(recipe, recipe.kind, Layout.of(recipe.shape), None, "")))


def _called(tensor: TensorRecipe) -> frozenset[str]:
    routine = Routine(Payload())
    routine.push(tensor)
    return _operators(frozenset(instruction for instruction, _ in routine.instructions))


@functools.cache
def _operators(instructions: frozenset[int]) -> frozenset[str]:
    source = "\n".join(_decoder("payload", _Table.of([], Payload()), instructions))
    (decoder,) = compile_methods(source, Scope("Model", ["payload"]))
    return frozenset(".".join(operator).rstrip(".") for operator in decoder.operators)


@dataclass(frozen=True)
class _Table:
    """Locates each sample's row of numbers in the payload.

    `index` is the offset of the rows' boundaries. `cell` and `bound` are the two dtypes.
    """

    cell: DType
    bound: DType
    index: int

    @classmethod
    def of(cls, rows: Sequence[list[int]], payload: Payload) -> "_Table":
        words = np.array([word for row in rows for word in row], np.int64)
        cell = next(
            as_dtype(name)
            for name in ("int16", "int32", "int64")
            if np.array_equal(words.astype(name), words)
        )
        start = payload.add(words.astype(cell.holder).tobytes(), cell.size)
        bounds = start + cell.size * np.cumsum([0, *map(len, rows)])
        bound = as_dtype("int32" if bounds[-1] < 2**31 else "int64")
        return cls(cell, bound, payload.add(bounds.astype(bound.holder).tobytes(), bound.size))


def _decoder(attribute: str, table: _Table, instructions: Iterable[int]) -> list[str]:
    header = f"def {DECODER}(self, s: List[Tensor], start: int, count: int, index: int):"
    body = _decoding(attribute, table, instructions, "start", "count")
    return [header, *indented([*body, "return w"])]


def _decoding(
    attribute: str, table: _Table, instructions: Iterable[int], start: int | str, count: int | str
) -> list[str]:
    """Return lines that add the tensors of sample `index` to `s`, and leave its numbers in `w`.

    The bounds of the method's `count` rows lie at `start` in the payload.
    """
    size = table.bound.size
    bounds = f"p.as_strided([{count}, {2 * size}], [{size}, 1], {start})[index]"
    return [
        f"p = self.{attribute}",
        f"self.{attribute} = p",  # or freezing would turn the payload into constants
        f"b = torch.view_copy({bounds}, dtype={table.bound.code})",
        f"b = torch.view_copy(p[int(b[0]):int(b[1])], dtype={table.cell.code})",
        f"w: List[int] = b.to({as_dtype('int64').code}).tolist()",
        *machine_source(instructions),
    ]


def _info(manifest: Manifest) -> list[str]:
    entries = []
    for method in manifest.methods:
        notes = [sample.note or sample.name or "" for sample in method.samples[: method.count]]
        texts = method.info or (notes if any(notes) else [])
        info = ", ".join(literal(text.encode()) for text in texts)
        entries.append(
            f'"{method.name}": {{"info": annotate(List[str], [{info}]), '
            f'"get_inputs_function_name": ["{GET_ALL}{method.name}"]}}'
        )
    return [f"def {GET_INFO}(self):", f"  return {{{', '.join(entries)}}}"]


def is_plain_row(method: Method) -> bool:
    """Return whether an accessor can declare the types of the method's arguments.

    torch's own lite savers write signatures that their loader refuses, if they have an empty
    tuple, a NamedTuple or a Union in them.
    """
    return not re.search(r"^$|\(\)|__torch__|Union", ", ".join(method.argument_types))


def _stored(method: Method, attribute: str, body: Sequence[str]) -> list[str]:
    name, types, count = method.name, ", ".join(method.argument_types), method.count
    row = f"Tuple[{types}]" if is_plain_row(method) else "Any"
    return [
        f"def {GET_ONE}{name}(self, index: int) -> {row}:",
        "  s: List[Tensor] = []",
        *indented(body),
        f"def {GET_ALL}{name}(self):",
        f"  s: List[{row}] = []",
        # Freezing would unroll a loop of constant length, with a copy of the code in each turn.
        f"  for index in range(self.{attribute}[:{count}].numel()):",
        f"    s.append(self.{GET_ONE}{name}(index))",
        "  return s",
        *_for_forward(name, str(count)),
    ]


def _generated(name: str) -> list[str]:
    """Return the accessors for samples that the model's own generator makes."""
    return [
        f"def {GET_ALL}{name}(self):",
        f"  return self.{GENERATOR}{name}()",
        f"def {GET_ONE}{name}(self, index: int):",
        f"  return self.{GENERATOR}{name}()[index]",
        *_for_forward(name, f"len(self.{GENERATOR}{name}())"),
    ]


def _for_forward(name: str, count: str) -> list[str]:
    if name != "forward":
        return []
    return [
        "def get_all_bundled_inputs(self):",
        f"  return self.{GET_ALL}forward()",
        "def get_num_bundled_inputs(self):",
        f"  return {count}",
    ]
