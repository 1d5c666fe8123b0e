"""The slot of each field that we use, by table, in the order of torch's mobile_bytecode.fbs."""


class Module:
    BYTECODE_VERSION, EXTRA_FILES, METHODS, STATE, IVALUES = range(5)
    STORAGES, OBJECT_TYPES, SOURCES, JIT_CONSTANTS = range(6, 10)


class IValue:
    KIND, VALUE = range(2)


class ValueKind:
    """The members of the union IValueUnion."""

    TENSOR, LIST, TUPLE, DICT, OBJECT, FUNCTION = 5, 7, 8, 9, 10, 16


class Tensor:
    STORAGE, DTYPE, OFFSET, SIZES, STRIDES, REQUIRES_GRAD, QUANTIZATION = range(7)


class Quantization:
    SCALES, ZERO_POINTS = 3, 4


class Sequence:
    ITEMS = 0


class Dict:
    KEYS, VALUES = range(2)


class Object:
    TYPE, STATE, ATTRIBUTES = range(3)


class ObjectType:
    NAME, KIND, ATTRIBUTE_NAMES = range(3)


class Function:
    NAME, INSTRUCTIONS, OPERATORS, CONSTANTS, TYPES, REGISTERS, SCHEMA, DEBUG_INFO = range(8)


class Operator:
    NAME, OVERLOAD = range(2)


class Schema:
    ARGUMENTS, RETURNS = range(2)


class Argument:
    NAME, TYPE = range(2)


class DebugInfo:
    HANDLES = 0


class Storage:
    BYTES = 0


class File:
    NAME, CONTENT = range(2)
