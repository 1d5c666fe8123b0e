# The door: what `bundler` may import from here.
from .bare import moved_head, without_bundle
from .flat_lists import REFUSED, placed, refusal
from .info import ProgramInfo, signature_of
from .instructions import Instruction, instructions_of
from .plans import FlatValue, Plan, Tree, tensor_in
from .ptd import SUFFIX, data_files, weights_file
from .pte import HEADER, IDENTIFIER, RECEIPT, RECEIPT_AT, RECEIPT_MAGIC, Extent, Graft, PteContainer
from .schema import (
    Buffer,
    Chain,
    Delegate,
    ExecutionPlan,
    Program,
    Segment,
    Subsegments,
    Tensor,
    ValueKind,
    XnnGraph,
)
from .splicing import Part, Stretch, spliced
from .xnnpack import NODE_KINDS, XNNPACK_HEADER, DelegateGraph, DelegateNode, DelegateValue

__all__ = [
    "HEADER",
    "IDENTIFIER",
    "NODE_KINDS",
    "RECEIPT",
    "RECEIPT_AT",
    "RECEIPT_MAGIC",
    "REFUSED",
    "SUFFIX",
    "XNNPACK_HEADER",
    "Buffer",
    "Chain",
    "Delegate",
    "DelegateGraph",
    "DelegateNode",
    "DelegateValue",
    "ExecutionPlan",
    "Extent",
    "FlatValue",
    "Graft",
    "Instruction",
    "Part",
    "Plan",
    "Program",
    "ProgramInfo",
    "PteContainer",
    "Segment",
    "Stretch",
    "Subsegments",
    "Tensor",
    "Tree",
    "ValueKind",
    "XnnGraph",
    "data_files",
    "instructions_of",
    "moved_head",
    "placed",
    "refusal",
    "signature_of",
    "spliced",
    "tensor_in",
    "weights_file",
    "without_bundle",
]
