# The door: what `bundler` may import from here.
from .flat_lists import REFUSED, placed, refusal
from .info import ProgramInfo, signature_of
from .plans import FlatValue, Plan, Tree
from .ptd import SUFFIX, data_files
from .pte import HEADER, IDENTIFIER, RECEIPT, RECEIPT_AT, RECEIPT_MAGIC, Extent, Graft, PteContainer
from .schema import Buffer, Program, Segment, Subsegments, ValueKind

__all__ = [
    "HEADER",
    "IDENTIFIER",
    "RECEIPT",
    "RECEIPT_AT",
    "RECEIPT_MAGIC",
    "REFUSED",
    "SUFFIX",
    "Buffer",
    "Extent",
    "FlatValue",
    "Graft",
    "Plan",
    "Program",
    "ProgramInfo",
    "PteContainer",
    "Segment",
    "Subsegments",
    "Tree",
    "ValueKind",
    "data_files",
    "placed",
    "refusal",
    "signature_of",
]
