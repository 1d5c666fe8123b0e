"""Ways to compare values that do not go through the code under test."""

import struct

import torch


def element_bytes(tensor):
    if tensor.is_quantized:
        tensor = tensor.int_repr()
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor).reshape(-1)
    return flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""


def facts(value):
    """Everything that must survive, in a form that == compares exactly."""
    if isinstance(value, torch.Tensor):
        scheme = None
        if value.is_quantized and "per_tensor" in str(value.qscheme()):
            scheme = value.q_scale(), value.q_zero_point()
        elif value.is_quantized:
            scales, points = value.q_per_channel_scales(), value.q_per_channel_zero_points()
            scheme = value.qscheme(), scales.tolist(), points.tolist(), value.q_per_channel_axis()
        return value.dtype, tuple(value.shape), value.stride(), scheme, element_bytes(value)
    if isinstance(value, dict):
        return "dict", [(key, facts(item)) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return isinstance(value, list), [facts(item) for item in value]
    return type(value), struct.pack("d", value) if isinstance(value, float) else value
