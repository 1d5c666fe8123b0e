"""The slot of each field that we use, by table, in the order of ExecuTorch's schemas."""

# program.fbs


class Program:
    VERSION, PLANS, INLINE_CONSTANTS, INLINE_DELEGATES, SEGMENTS = range(5)
    CONSTANTS, MUTABLE_DATA, NAMED_DATA = range(5, 8)
    SLOTS = 8


class ExecutionPlan:
    NAME, NESTING, VALUES, INPUTS, OUTPUTS, CHAINS, OPERATORS, DELEGATES, MEMORY_SIZES = range(9)


class Chain:
    INSTRUCTIONS = 2


class Nesting:
    INPUTS, OUTPUTS = range(2)


class EValue:
    KIND, VALUE = range(2)


class ValueKind:
    """The members of the union KernelTypes."""

    NULL, INT, BOOL, DOUBLE, TENSOR, STRING, INT_LIST = range(1, 8)
    TENSOR_LIST, OPTIONAL_TENSOR_LIST = 10, 11


class Scalar:
    VALUE = 0


class Tensor:
    DTYPE, STORAGE_OFFSET, SIZES, DIM_ORDER, REQUIRES_GRAD = range(5)
    CONSTANT, ALLOCATION, LAYOUT, DYNAMISM, EXTRA = range(5, 10)


class ExtraTensorInfo:
    MUTABLE_SEGMENT, NAME, LOCATION = range(3)


class Operator:
    NAME, OVERLOAD = range(2)


class Delegate:
    BACKEND, DATA, SPECS = range(3)


class CompileSpec:
    KEY, VALUE = range(2)


class DelegateData:
    IN_SEGMENT, INDEX = range(2)


class Buffer:
    BYTES = 0


class Segment:
    OFFSET, SIZE = range(2)


class Subsegments:
    SEGMENT, OFFSETS = range(2)


class NamedData:
    KEY, SEGMENT = range(2)


# flat_tensor.fbs, for a .ptd


class FlatTensor:
    VERSION, SEGMENTS, NAMED_DATA = range(3)


# XNNPACK's schema.fbs


class XnnGraph:
    NODES, VALUES, CONSTANT_DATA = 1, 2, 8


class XnnNode:
    KIND = 0


class XnnValue:
    KIND, VALUE = range(2)
    UNQUANTIZED = 1  # a KIND


class XnnTensor:
    DTYPE = 0


class XnnConstant:
    OFFSET, SIZE, KEY = range(3)


# etdump_schema_flatcc.fbs


class EtDump:
    VERSION, RUNS = range(2)


class Run:
    NAME, EVENTS = 0, 3


class Event:
    PROFILE = 0


class ProfileEvent:
    NAME, DELEGATE_NAME, START, END = 0, 4, 6, 7
