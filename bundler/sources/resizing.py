"""Resizes, crops or letterboxes an image to the size that a model takes."""

from typing import Annotated, Literal

import msgspec
from PIL import Image

from bundler.sources.options import Size, TensorOptions, sizes
from inflaters.errors import InvalidValueError

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
_MOST_PIXELS = 2**27
_YOLO_GREY = 114


class SizeOptions(TensorOptions, kw_only=True):
    resize: Size | None = None
    crop: Size | None = None
    letterbox: Size | None = None
    fill: Annotated[int, msgspec.Meta(ge=0, le=255)] | None = None
    interpolation: Interpolation | None = None


def sized(picture: Image.Image, options: SizeOptions, *, round_down: bool) -> Image.Image:
    """Letterbox or resize the image, and then crop it.

    `round_down` places a crop as transformers does. torchvision rounds to even.
    """
    method = Image.Resampling[(options.interpolation or "bilinear").upper()]
    if options.letterbox is not None:
        if options.resize is not None:
            raise InvalidValueError("letterbox resizes too. Set either resize or letterbox.")
        fill = _YOLO_GREY if options.fill is None else options.fill
        picture = _letterboxed(picture, options.letterbox, method, fill)
    elif options.fill is not None:
        raise InvalidValueError("fill= is the grey of a letterbox's bars. Add letterbox=640.")
    if options.resize is not None:
        picture = _resized(picture, options.resize, method)
    return picture if options.crop is None else _cropped(picture, options.crop, round_down)


def _height_and_width(given: Size, key: str) -> tuple[int, ...]:
    size = sizes(given, key)
    if len(size) not in (1, 2) or min(size) < 1 or size[0] * size[-1] > _MOST_PIXELS:
        raise InvalidValueError(f"{key} cannot be {given!r}. Write one side, or HEIGHTxWIDTH.")
    return size


def _resized(picture: Image.Image, given: Size, method: Image.Resampling) -> Image.Image:
    """Resize the image. A single number sets the shorter side, as in torchvision."""
    size = _height_and_width(given, "resize")
    if len(size) == 1:
        size = tuple(size[0] * side // min(picture.size) for side in picture.size[::-1])
    if size[0] * size[1] > _MOST_PIXELS:
        raise InvalidValueError(f"resize={given} makes it {size[0]}x{size[1]}. Write HEIGHTxWIDTH.")
    return picture.resize((size[1], size[0]), method)


def _letterboxed(
    picture: Image.Image, given: Size, method: Image.Resampling, fill: int
) -> Image.Image:
    """Scale the whole image to fit, and centre it. An odd row or column of bar goes last."""
    size = _height_and_width(given, "letterbox")
    height, width = size[0], size[-1]
    scale = min(height / picture.height, width / picture.width)
    inner_width, inner_height = (max(round(side * scale), 1) for side in picture.size)
    colour = tuple(255 if band == "A" else fill for band in picture.getbands())
    canvas = Image.new(picture.mode, (width, height), colour if len(colour) > 1 else fill)
    corner = ((width - inner_width) // 2, (height - inner_height) // 2)
    canvas.paste(picture.resize((inner_width, inner_height), method), corner)
    return canvas


def _cropped(picture: Image.Image, given: Size, round_down: bool) -> Image.Image:
    size = _height_and_width(given, "crop")
    height, width = size[0], size[-1]
    if height > picture.height or width > picture.width:
        raise InvalidValueError(
            f"A crop of {height}x{width} does not fit in {picture.height}x{picture.width}. "
            f"Add resize={max(size)}."
        )
    spare = (picture.height - height, picture.width - width)
    top, left = (count // 2 if round_down else round(count / 2) for count in spare)
    return picture.crop((left, top, left + width, top + height))
