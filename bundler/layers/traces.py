"""What one call computed, in the same form for every kind of model."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from mobile_runtime.api import MadeCall
from mobile_runtime.formats import ModelInfo
from mobile_runtime.wire import Leaf

PRECISIONS = ("int4", "int8", "bfloat16", "float16", "float32")  # the coarsest first
MASKED = -1e4  # below this, a value is an attention mask's stand-in for minus infinity
# Operators that only move values, or change their number format.
_MOVES = re.compile(
    r"(et_|unsafe_)?view(_as)?|reshape(_as)?|permute|transpose|t|clone|copy|contiguous|(un)?squeeze"
    r"|expand(_as)?|(un)?flatten|dropout|convert|(de)?quantize\w*|choose_qparams\w*|slice|select"
    r"|to|type_as|alias|detach|lift_fresh|move|split\w*|chunk|unbind|narrow|as_strided|repeat"
    r"|(new_)?(full|zeros|ones|empty)(_like)?|scalar_tensor|arange|et_copy_index"
)
_FAMILIES = {
    "conv": r"(depthwise_)?conv(olution|\dd|_transpose\w*)?(_relu|_clamp_run|_dynamic)?",
    "linear": r"addmm|mm|linear(_relu|_clamp_run|_dynamic|_relu_dynamic)?",
    "matmul": r"bmm|baddbmm",
    "relu": r"hardtanh|clamp(_min)?|relu6",
    "batch_norm": r"\w*batch_norm\w*",
    "layer_norm": r"native_layer_norm",
    "group_norm": r"native_group_norm",
    "softmax": r"safe_softmax",
    "max_pool2d": r"max_pool2d_with_indices",
    "mean": r"adaptive_avg_pool2d",
    "add": r"add_relu",
    "pow": r"square",
    "embedding": r"embedding_\w+",
}
HEAVY = ("conv", "linear", "matmul")


def operator_name(name: str) -> str:
    """Return one name for an operator, whichever runtime has it: "linear" for aten::addmm."""
    bare = re.sub(r"(_copy|_dim_order)+$", "", name.rpartition("::")[2].strip("_")) or "copy"
    return next((own for own, names in _FAMILIES.items() if re.fullmatch(names, bare)), bare)


def coarsest(dtypes: Iterable[str]) -> str:
    found = {"int8" if dtype in ("uint8", "dynamic") else dtype for dtype in dtypes}
    return next((dtype for dtype in PRECISIONS if dtype in found), "float32")


@dataclass(frozen=True)
class Grid:
    """The numbers that a quantized tensor can hold."""

    scale: float
    zero_point: int
    lowest: int  # of its integers: -128 or 0

    @property
    def limits(self) -> tuple[float, float]:
        low = (self.lowest - self.zero_point) * self.scale
        return low, low + 255 * self.scale


@dataclass(frozen=True)
class Weight:
    count: int
    dtype: str
    # Gives it in torch's layout, without its scales, or None if it cannot be read.
    read: Callable[[], torch.Tensor | None] = lambda: None


@dataclass(eq=False)
class Node:
    """One result of one operator."""

    operator: str
    parents: list["Node"] = field(repr=False)
    dtype: str = "float32"
    module: str = ""
    grid: Grid | None = None
    weight: Weight | None = None
    fused_relu: bool = False
    hidden: str = ""  # why its value cannot be read, if it is a layer all the same

    @property
    def computes(self) -> bool:
        return not _MOVES.fullmatch(self.operator)

    @property
    def precision(self) -> str:
        return coarsest([self.dtype, self.weight.dtype if self.weight else ""])


Values = Mapping[Node, torch.Tensor]


@dataclass(frozen=True)
class Trace:
    nodes: Sequence[Node]  # in execution order, and the same objects in each run of one call
    values: Values  # as float32, of those nodes that could be read
    outputs: Sequence[torch.Tensor]
    ends: Sequence[Node]  # for each output, a node that stands for it

    @property
    def layers(self) -> list[Node]:
        return [node for node in self.nodes if node.computes and node in self.values]


class Traced(Protocol):
    """A model whose values can be read. Each run starts from its saved state."""

    def plain(self, calls: Sequence[MadeCall]) -> list[list[torch.Tensor]]:
        """Return the outputs of each call, with nothing read on the way."""

    def trace(self, calls: Sequence[MadeCall], forced: Values) -> Trace:
        """Make the calls, and trace the last.

        A node in `forced` still reports its own value, but its readers get the given one.
        """


class Session(Protocol):
    def call(self, method: str, arguments: Sequence[Any], place: str = "") -> list[Leaf]: ...

    def reset(self) -> None: ...


Opener = Callable[[ModelInfo], AbstractContextManager[Session]]


def tensors(leaves: Iterable[Leaf]) -> list[torch.Tensor]:
    return [
        torch.zeros(0) if leaf.values is None else torch.from_numpy(leaf.values.copy())
        for leaf in leaves
    ]


def span(node: Node, stops: Collection[Node]) -> tuple[list[Node], set[Node]]:
    """Return what computes `node` from the nearest of `stops`, and which of those it reads."""
    inside, read = {node: None}, set()
    waiting = [node]
    while waiting:
        for parent in waiting.pop().parents:
            if parent in stops:
                read.add(parent)
            elif parent not in inside:
                inside[parent] = None
                waiting.append(parent)
    return list(inside), read


def relative_error(value: torch.Tensor, expected: torch.Tensor) -> float:
    """Return the L2 norm of the difference over that of `expected`; for integers, the share off."""
    if value.shape != expected.shape:
        return 1.0
    if not expected.is_floating_point():
        return float((value != expected).sum()) / max(expected.numel(), 1)
    value, expected = value.float(), expected.float()
    if not expected.numel():
        return 0.0
    if not float(expected.min()) > MASKED or not float(expected.max()) < float("inf"):
        ignored = ((value < MASKED) & (expected < MASKED)) | (
            expected.isinf() & (value == expected)
        )
        ignored |= value.isnan() & expected.isnan()
        value, expected = value.masked_fill(ignored, 0), expected.masked_fill(ignored, 0)
    difference, size = (
        float(torch.linalg.vector_norm(x, dtype=torch.float64))
        for x in (value - expected, expected)
    )
    if not difference < float("inf"):
        return float("inf")
    return difference / size if size else float(difference > 0)


def output_error(outputs: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> float:
    return max(map(relative_error, outputs, expected), default=0.0)
