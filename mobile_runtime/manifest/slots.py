"""The slot of each field, by table, in the order of schema.fbs."""


class Quantization:
    SCALES, ZERO_POINTS, FLOAT_ZERO_POINTS, AXIS = range(4)


class Tensor:
    DTYPE, SHAPE, STRIDES, RECIPE, CHECKSUM, WORDS, QUANTIZATION = range(7)


class Value:
    KIND, DECLARED, ANNOTATION, INTEGER, TEXT, TENSOR, ITEMS, FIELDS, ROLE = range(9)


class AppliedCheck:
    TEXT, DATA = range(2)


class Output:
    PATH, DTYPE, SHAPE, CHECK, DATA, RTOL, ATOL, CHECKS = range(8)


class Expectation:
    OUTPUTS, REASON, LEAVES_STATE, NEXT_CALL = range(4)


class CheckOptions:
    FULL, RTOL, ATOL, OUTLIERS, CHECKS = range(5)


class Sample:
    NAME, NOTE, ARGUMENTS, EXPECTATION, CHECK_OPTIONS, STEP = range(6)


class InputSpec:
    PATH, DTYPE, SHAPE, NAME, VALUES = range(5)


class Method:
    NAME, ARGUMENT_NAMES, ARGUMENT_TYPES, SAMPLES, INFO, OPAQUE, STATEFUL, INPUT_SPECS = range(8)


class Helper:
    NAME, SOURCE = range(2)


class WeightsFile:
    NAME, SHA256 = range(2)


class ModelDigest:
    PROGRAM, WEIGHTS = range(2)


class Manifest:
    VERSION, METHODS, HELPERS, QUANTIZED_ENGINE, COMPANION, SELF_TEST, MODEL = range(7)
