# The door: what `bundler` may import from here.
from .bare import moved_head, without_bundle
from .flat_lists import REFUSED, placed, refusal
from .info import ProgramInfo, signature_of
from .plans import FlatValue, Plan, Tree
from .ptd import SUFFIX, data_files, weights_file
from .pte import HEADER, IDENTIFIER, RECEIPT, RECEIPT_AT, RECEIPT_MAGIC, Extent, Graft, PteContainer
from .schema import Buffer, Program, Segment, Subsegments, ValueKind
from .splicing import Part, Stretch, spliced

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
    "Part",
    "Plan",
    "Program",
    "ProgramInfo",
    "PteContainer",
    "Segment",
    "Stretch",
    "Subsegments",
    "Tree",
    "ValueKind",
    "data_files",
    "moved_head",
    "placed",
    "refusal",
    "signature_of",
    "spliced",
    "weights_file",
    "without_bundle",
]
