"""The numbers that torch and our files give to dtypes. Importing this does not load NumPy."""

import re

NAMES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    8: "complex32",
    9: "complex64",
    10: "complex128",
    11: "bool",
    12: "qint8",
    13: "quint8",
    14: "qint32",
    15: "bfloat16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    25: "float8_e5m2fnuz",
    26: "float8_e4m3fnuz",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}


def element_size(name: str) -> int:
    bits = re.search(r"\d+", name)  # in every name but bool's
    return max(int(bits[0]) // 8, 1) if bits else 1
