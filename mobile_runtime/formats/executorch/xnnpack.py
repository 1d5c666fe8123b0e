"""The nodes, values and weights of an XNNPACK delegate, by the slots of its schema.fbs."""

import functools
import re
import struct
from dataclasses import dataclass

from mobile_runtime.formats.executorch.pte import Extent, PteContainer
from mobile_runtime.formats.executorch.schema import XnnConstant, XnnGraph, XnnValue
from mobile_runtime.support.fields import Fields

BACKEND = "XnnpackBackend"
# XH00, its length, and the offset and size of the graph and then of the constants.
XNNPACK_HEADER = struct.Struct("<4x4sHIIIQ")
_DTYPES = (
    "other float32 float16 int8 uint8 int32 int8 int32 int4 dynamic int4 dynamic int32 float32 "
    "bfloat16"
)
_PER_TENSOR = 2
# The members of XNodeUnion in order, with torch's names. Each letter after a name is a slot of its
# table: an input, the weight, the output, a vector, or with a dot, any other number.
_CONV, _POOL = f"{'.' * 15}iwio", f"{'.' * 10}io"
_NODES = f"""
    add:iio linear:iwio softmax:io sigmoid:io permute:.vio clamp:io conv:{_CONV} div:iio
    upsample_bilinear2d:..io constant_pad_nd:vv.io avg_pool2d:{_POOL} minimum:iio
    depthwise_conv:{_CONV} max_pool2d:{_POOL} mul:iio sub:iio floor:io convert:io mean:io view:.vio
    max_pool2d_with_indices:......io sqrt:io ceil:io hardswish:io leaky_relu:.io maximum:iio neg:io
    square:io elu:.io abs:io prelu:iio cat:.ii..o cat:.iii.o cat:.iiiio slice:.vvio
    scaled_dot_product_attention:iiiiio matmul:iio cat:.iiiio.i conv_transpose:{_CONV} rsqrt:io
    log:io gelu:io tanh:io exp:io sin:io clone:io cos:io
"""
NODE_KINDS: list[tuple[str, str]] = [("", ""), *re.findall(r"(\w+):(\S+)", _NODES)]


@dataclass(frozen=True)
class DelegateValue:
    """A tensor of the graph."""

    table: Fields  # the XValue
    tensor: Fields
    quantization: Fields | None  # its scale and zero point, if it has one of each

    DTYPE, RANK, SHAPE, CONSTANT, EXTERNAL_ID, FLAGS, ID = range(7)
    INPUT, OUTPUT = 1, 2  # flags

    @classmethod
    def of(cls, table: Fields) -> "DelegateValue":
        inner = table.child(XnnValue.VALUE)
        if table.number(XnnValue.KIND, "B") == XnnValue.UNQUANTIZED:
            return cls(table, inner, None)
        per_tensor = inner.number(1, "B") == _PER_TENSOR
        return cls(table, inner.child(0), inner.child(2) if per_tensor else None)

    @property
    def dtype(self) -> str:
        """The dtype. "dynamic" means int8, with scales that XNNPACK computes at run time."""
        names = dict(enumerate(_DTYPES.split()))
        return names.get(self.tensor.number(self.DTYPE, "h"), "other")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.numbers(self.SHAPE, "I")

    @property
    def argument(self) -> int | None:
        """Its place among the arguments of the delegate's call, if it is one of them."""
        return self.tensor.number(self.EXTERNAL_ID) if self.tensor.number(self.FLAGS) else None


@dataclass(frozen=True)
class DelegateNode:
    table: Fields  # the XNode

    KIND, FIELDS, DEBUG_HANDLE, LIMITS = range(4)

    @property
    def operator(self) -> str:
        return NODE_KINDS[int(self.table.number(self.KIND, "B"))][0]

    @property
    def roles(self) -> str:
        return NODE_KINDS[int(self.table.number(self.KIND, "B"))][1]

    def ids(self, roles: str) -> list[int]:
        """Return the ids of the values in these roles, which are letters as in `NODE_KINDS`."""
        fields = self.table.child(self.FIELDS)
        return [fields.number(slot) for slot, role in enumerate(self.roles) if role in roles]

    @property
    def is_clamped(self) -> bool:
        """Whether an activation such as ReLU is fused into it."""
        limits = self.table.optional_child(self.LIMITS)
        return limits is not None and min(abs(limits.number(x, "f")) for x in (0, 1)) < 1e38


class DelegateGraph:
    """One delegate. The positions of its tables are those in the program's file."""

    def __init__(self, program: PteContainer, blob: Extent) -> None:
        self._program, start = program, blob[0]
        _, _, at, size, constants_at, constants_size = XNNPACK_HEADER.unpack(
            program.pages.read(start, XNNPACK_HEADER.size)
        )
        self.extent: Extent = start + at, size
        self.constants: Extent = start + constants_at, constants_size
        self.table = program.pages.table(start + at)
        self.nodes = list(map(DelegateNode, self.table.children(XnnGraph.NODES)))
        values = map(DelegateValue.of, self.table.children(XnnGraph.VALUES))
        self.values: dict[int, DelegateValue] = {
            x.tensor.number(DelegateValue.ID): x for x in values
        }

    @classmethod
    def at(cls, program: PteContainer, blob: Extent) -> "DelegateGraph | None":
        """Read a delegate's graph. Return None for another backend, or for unknown newer nodes."""
        if program.delegates[blob] != BACKEND or blob[1] < XNNPACK_HEADER.size:
            return None
        if program.pages.read(blob[0] + 4, 4) != b"XH00":
            return None
        graph = cls(program, blob)
        known = all(x.table.number(DelegateNode.KIND, "B") < len(NODE_KINDS) for x in graph.nodes)
        return graph if known else None

    @functools.cached_property
    def _stored(self) -> list[Extent | None]:
        entries, named = self.table.children(XnnGraph.CONSTANT_DATA), self._program.named_data()
        return [
            named.get(key)
            if (key := entry.text(XnnConstant.KEY))
            else (
                self.constants[0] + entry.number(XnnConstant.OFFSET, "Q"),
                entry.number(XnnConstant.SIZE, "Q"),
            )
            for entry in entries
        ]

    def data_of(self, value: DelegateValue) -> Extent | None:
        """Return where a constant lies. None means that it is no constant, or is in a .ptd."""
        index = value.tensor.number(DelegateValue.CONSTANT)
        return self._stored[index] if index else None
