"""Preview images of input tensors, for reports and `extract`."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from inflaters import pictures
from inflaters.tensors import HostTensor

_MOST_PREVIEWS = 16


def previews(tensor: HostTensor) -> Iterator[tuple[str, Image.Image]]:
    """Yield a file name suffix and an image for each image in the tensor, if it has any.

    Floats are scaled to their own range, as the normalization is unknown.
    """
    if not pictures.looks_like_a_picture(tensor):
        return
    planes = pictures.as_planes(tensor)[:, :_MOST_PREVIEWS]
    planes = planes[:1] if len(planes) == 2 else planes[:3]
    if tensor.dtype.plain.name != "uint8":
        low = planes.min(axis=(1, 2, 3), keepdims=True)
        span = planes.max(axis=(1, 2, 3), keepdims=True) - low
        planes = np.rint((planes - low) / np.where(span, span, 1) * 255)
    for number, picture in enumerate(planes.transpose(1, 2, 3, 0).astype(np.uint8)):
        pixels = picture[..., 0] if len(planes) == 1 else picture
        yield f".{number}" if planes.shape[1] > 1 else "", Image.fromarray(pixels)
