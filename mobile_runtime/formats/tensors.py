"""Reads one of a model's own tensors into NumPy."""

import numpy as np

from inflaters.dtypes import as_dtype
from inflaters.layout import Layout, strided
from inflaters.tensors import HostTensor
from mobile_runtime.formats.container import Container, StoredTensor


def read_tensor(container: Container, stored: StoredTensor) -> HostTensor:
    dtype, layout = as_dtype(stored.dtype), Layout(stored.shape, stored.strides)
    memory = np.frombuffer(container.read(stored.storage), dtype.holder)[stored.offset :]
    if memory.size < layout.span:
        raise ValueError("a tensor lies outside its storage")
    return HostTensor(strided(memory, layout.shape, layout.strides), dtype, layout)
