"""What a method of a .pte takes and returns.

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
from mobile_runtime.formats.executorch.schema import (
    Delegate,
    EValue,
    ExecutionPlan,
    Nesting,
    Operator,
    Scalar,
    Tensor,
    ValueKind,
)
from mobile_runtime.support.fields import Fields

_SCALARS = {ValueKind.INT: (int, "q"), ValueKind.BOOL: (bool, "?"), ValueKind.DOUBLE: (float, "d")}
_SHARED_ARENA = 2
_PURE = re.compile(r"(aten|dim_order_ops|quantized_decomposed)::\w*[^_]\.\w*out|executorch_prim::")
Tree = Any  # tuples, lists and dicts, with positions in the flat list as leaves


@dataclass(frozen=True)
class FlatValue:
    """One input or output in the flat lists that the runtime passes."""

    type: str  # as TorchScript names it
    value: bool | int | float | None = None  # ExecuTorch takes no other than was exported
    dtype: str = ""
    shape: tuple[int, ...] = ()
    order: tuple[int, ...] = ()  # the axes, from outermost to innermost
    dynamic: bool = False  # then `shape` holds upper bounds

    @classmethod
    def of(cls, value: Fields) -> "FlatValue":
        kind = value.number(EValue.KIND, "B")
        if kind in _SCALARS:
            python, code = _SCALARS[kind]
            number = value.child(EValue.VALUE).number(Scalar.VALUE, code)
            return cls(python.__name__, python(number))
        if kind != ValueKind.TENSOR:
            return cls({ValueKind.NULL: "NoneType", ValueKind.STRING: "str"}.get(kind, "Any"))
        tensor = value.child(EValue.VALUE)
        shape, order = tensor.numbers(Tensor.SIZES), tensor.numbers(Tensor.DIM_ORDER, "B")
        if sorted(order) != list(range(len(shape))) or min(shape, default=0) < 0:
            raise ValueError("a tensor's sizes are malformed")
        dtype = NAMES.get(tensor.number(Tensor.DTYPE, "b"), "other")
        return cls("Tensor", None, dtype, shape, order, tensor.number(Tensor.DYNAMISM, "b") != 0)

    def strides(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Return the strides with which the method reads a tensor of that shape."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(self.order):
            strides[axis], step = step, step * max(shape[axis], 1)
        return tuple(strides)

    def __str__(self) -> str:
        if self.type != "Tensor":
            return self.type if self.type == "str" else repr(self.value)
        return format_tensor(self.dtype, self.shape) + (" at most" if self.dynamic else "")


@dataclass(frozen=True)
class Plan:
    """One method of the program, which ExecuTorch calls an execution plan."""

    name: str
    inputs: tuple[FlatValue, ...]
    outputs: tuple[FlatValue, ...]
    arguments: tuple[Tree, ...]  # the positional ones, and then the keywords
    keywords: tuple[str, ...]
    result: Tree
    random: bool
    stateful: bool  # erring towards yes, as buffers lie in planned memory like any other value
    echoes: bool  # it returns an input that has no planned memory
    backends: frozenset[str]
    shares_buffers: bool  # it uses the arena in which `share_mutable_buffers` puts them

    @classmethod
    def of(cls, table: Fields) -> "Plan":
        values = table.targets(ExecutionPlan.VALUES)
        taken, returned = table.numbers(ExecutionPlan.INPUTS), table.numbers(ExecutionPlan.OUTPUTS)
        inputs, outputs = (
            tuple(FlatValue.of(table.beside(values[i])) for i in indices)
            for indices in (taken, returned)
        )
        nesting = table.child(ExecutionPlan.NESTING) if table.has(ExecutionPlan.NESTING) else None
        input_json, output_json = (
            nesting.text(slot) if nesting else "" for slot in (Nesting.INPUTS, Nesting.OUTPUTS)
        )
        given, count = _tree(input_json, 0)
        if count != len(inputs) or not isinstance(given, tuple) or len(given) != 2:
            given = tuple(range(len(inputs))), {}
        # Inputs that the method writes into come out again, before its results.
        count = _tree(output_json, 0)[1]
        result = _tree(output_json, len(outputs) - count)[0]
        if not 0 <= count <= len(outputs):
            result = 0 if len(outputs) == 1 else tuple(range(len(outputs)))
        args, kwargs = given
        names = tuple(map(str, kwargs))
        random = any(name.startswith("aten::rand") for name in operators_of(table))
        backends = {x.text(Delegate.BACKEND) for x in table.children(ExecutionPlan.DELEGATES)}
        stateful = bool(backends - {"XnnpackBackend"}) or not all(
            map(_PURE.match, operators_of(table))
        )
        echoed = (tensor_in(table.beside(values[i])) for i in {*taken} & {*returned})
        echoes = any(tensor and not tensor.has(Tensor.ALLOCATION) for tensor in echoed)
        return cls(
            table.text(ExecutionPlan.NAME),
            inputs,
            outputs,
            (*args, *kwargs.values()),
            names,
            result,
            random,
            stateful,
            echoes,
            frozenset(backends),
            any(table.numbers(ExecutionPlan.MEMORY_SIZES, "q")[_SHARED_ARENA:][:1]),
        )

    def argument_names(self, known: Sequence[str] = ()) -> tuple[str, ...]:
        """Return a name for each argument. The file keeps only those of keywords."""
        count = len(self.arguments) - len(self.keywords)
        known = [name for name in known if name not in self.keywords]
        return (*(known[i] if i < len(known) else f"arg{i}" for i in range(count)), *self.keywords)

    def annotation(self, tree: Tree) -> str:
        """Return an argument's TorchScript type, so that samples are written as for any model."""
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
    operators = plan.children(ExecutionPlan.OPERATORS)
    return {f"{x.text(Operator.NAME)}.{x.text(Operator.OVERLOAD)}".rstrip(".") for x in operators}


def tensor_in(value: Fields) -> Fields | None:
    """Return the tensor's table, if the EValue holds a tensor."""
    is_tensor = value.number(EValue.KIND, "B") == ValueKind.TENSOR
    return value.child(EValue.VALUE) if is_tensor else None


def filled(tree: Tree, flat: Sequence[Any]) -> Any:
    """Return `tree` with the items of `flat` as its leaves."""
    if isinstance(tree, int):
        return flat[tree]
    if isinstance(tree, dict):
        return {key: filled(item, flat) for key, item in tree.items()}
    return type(tree)(filled(item, flat) for item in tree)


def _tree(text: str, first: int) -> tuple[Tree, int]:
    """Parse a pytree's JSON, and count its leaves. The count is -1 for JSON of another kind."""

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
        return node(json.loads(text)[1], positions), next(positions) - first
    except (ValueError, LookupError, TypeError):
        return None, -1
