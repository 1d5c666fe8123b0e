"""What a method of a .pte takes and returns. Slot numbers follow ExecuTorch's program.fbs.

The runtime passes flat lists. How the method's author nested them is kept beside it, as JSON.
"""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from inflaters.dtype_codes import NAMES
from inflaters.units import format_tensor
from mobile_runtime.support.fields import Fields

NULL, INT, BOOL, DOUBLE, TENSOR, STRING, INT_LIST = range(1, 8)  # members of KernelTypes
TENSOR_LIST = 10
_SCALARS = {INT: ("int", "q"), BOOL: ("bool", "?"), DOUBLE: ("float", "d")}
_PURE = re.compile(r"(aten|dim_order_ops|quantized_decomposed)::\w*[^_]\.\w*out|executorch_prim::")
Tree = Any  # tuples, lists and dicts, with positions in the flat list as leaves


@dataclass(frozen=True)
class Slot:
    """One place in a flat list."""

    type: str  # as TorchScript names it
    value: bool | int | float | None = None  # ExecuTorch takes no other than was exported
    dtype: str = ""
    shape: tuple[int, ...] = ()
    order: tuple[int, ...] = ()  # the axes, from outermost to innermost
    dynamic: bool = False  # then `shape` holds upper bounds

    @classmethod
    def of(cls, value: Fields) -> "Slot":
        kind = value.number(0, "B")
        if kind in _SCALARS:
            name, code = _SCALARS[kind]
            number = value.child(1).number(0, code)
            return cls(name, {INT: int, BOOL: bool, DOUBLE: float}[kind](number))
        if kind != TENSOR:
            return cls({NULL: "NoneType", STRING: "str"}.get(kind, "Any"))
        tensor = value.child(1)
        shape, order = tensor.numbers(2), tensor.numbers(3, "B")
        if sorted(order) != list(range(len(shape))) or min(shape, default=0) < 0:
            raise ValueError("a tensor's sizes are malformed")
        dtype = NAMES.get(tensor.number(0, "b"), "other")
        return cls("Tensor", None, dtype, shape, order, tensor.number(8, "b") != 0)

    def strides(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Those with which the method reads a tensor of that shape."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(self.order):
            strides[axis], step = step, step * max(shape[axis], 1)
        return tuple(strides)

    def __str__(self) -> str:
        if self.type != "Tensor":
            return self.type if self.type == "str" else repr(self.value)
        return format_tensor(self.dtype, self.shape) + " at most" * self.dynamic


@dataclass(frozen=True)
class Plan:
    name: str
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    arguments: tuple[Tree, ...]  # the positional ones, and then the keywords
    keywords: tuple[str, ...]
    result: Tree
    random: bool
    stateful: bool  # erring towards yes, as buffers lie in planned memory like any other value
    echoes: bool  # it returns an input that has no planned memory

    @classmethod
    def of(cls, table: Fields) -> "Plan":
        values = table.targets(2)
        inputs, outputs = (
            tuple(Slot.of(table.beside(values[i])) for i in table.numbers(slot)) for slot in (3, 4)
        )
        specs = [table.child(1).text(slot) if table.has(1) else "" for slot in (0, 1)]
        given, count = _tree(specs[0], 0)
        if count != len(inputs) or not isinstance(given, tuple) or len(given) != 2:
            given = tuple(range(len(inputs))), {}
        # Inputs that the method writes into come out again, before its results.
        count = _tree(specs[1], 0)[1]
        result = _tree(specs[1], len(outputs) - count)[0]
        if not 0 <= count <= len(outputs):
            result = 0 if len(outputs) == 1 else tuple(range(len(outputs)))
        args, kwargs = given
        names = tuple(map(str, kwargs))
        random = any(name.startswith("aten::rand") for name in operators_of(table))
        backends = {delegate.text(0) for delegate in table.children(7)}
        stateful = bool(backends - {"XnnpackBackend"}) or not all(
            map(_PURE.match, operators_of(table))
        )
        returned = (table.beside(values[i]) for i in {*table.numbers(3)} & {*table.numbers(4)})
        echoes = any(x.number(0, "B") == TENSOR and not x.child(1).has(6) for x in returned)
        return cls(
            table.text(0),
            inputs,
            outputs,
            (*args, *kwargs.values()),
            names,
            result,
            random,
            stateful,
            echoes,
        )

    def argument_names(self, known: Sequence[str] = ()) -> tuple[str, ...]:
        """The file keeps only those of keywords. The others may be `known` from elsewhere."""
        count = len(self.arguments) - len(self.keywords)
        known = [name for name in known if name not in self.keywords]
        return (*(known[i] if i < len(known) else f"arg{i}" for i in range(count)), *self.keywords)

    def annotation(self, tree: Tree) -> str:
        """The TorchScript type of an argument, so that samples are written as for any model."""
        if isinstance(tree, int):
            return self.inputs[tree].type
        inner = [self.annotation(x) for x in (tree.values() if isinstance(tree, dict) else tree)]
        if isinstance(tree, tuple):
            return f"Tuple[{', '.join(inner) or '()'}]"
        common = "Any" if len(set(inner)) > 1 else next(iter(inner), "Tensor")
        if isinstance(tree, list):
            return f"List[{common}]"
        return f"Dict[{'int' if any(isinstance(key, int) for key in tree) else 'str'}, {common}]"


def operators_of(plan: Fields) -> set[str]:
    return {f"{op.text(0)}.{op.text(1)}".rstrip(".") for op in plan.children(6)}


def filled(tree: Tree, flat: Sequence[Any]) -> Any:
    """`tree`, with the items of `flat` as its leaves."""
    if isinstance(tree, int):
        return flat[tree]
    if isinstance(tree, dict):
        return {key: filled(item, flat) for key, item in tree.items()}
    return type(tree)(filled(item, flat) for item in tree)


def _tree(spec: str, first: int) -> tuple[Tree, int]:
    """And how many leaves it has: -1 if `spec` is not of the kind that torch writes today."""

    def node(part: dict[str, Any], positions: Iterator[int]) -> Tree:
        if part["type"] is None:
            return next(positions)
        items = [node(child, positions) for child in part["children_spec"]]
        if part["type"] in ("builtins.tuple", "collections.namedtuple"):
            return tuple(items)
        context = part["context"]
        keys = json.loads(context) if isinstance(context, str) and context[:1] == "[" else None
        if keys and len(keys) == 2 and isinstance(keys[0], list):  # a dataclass: fields, and Nones
            keys = keys[0]
        if keys is not None and len(keys) == len(items):
            return dict(zip(keys, items, strict=True))
        return items

    positions = itertools.count(first)
    try:
        return node(json.loads(spec)[1], positions), next(positions) - first
    except (ValueError, LookupError, TypeError):
        return None, -1
