"""Picture files, prepared as vision models expect them."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bundler.sources.options import Context, Size, TensorOptions, sizes
from inflaters.dtypes import Array, as_dtype
from inflaters.errors import FormatError, InvalidValueError

_NORMALISATIONS = {  # mean and spread, of values from 0 to 1
    "unit": ([0.0], [1.0]),
    "symmetric": ([0.5], [0.5]),
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "clip": ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),
}
_MODES = {"rgb": "RGB", "bgr": "RGB", "grey": "L", "gray": "L", "rgba": "RGBA"}
_MOST_PIXELS = 2**27
Numbers = float | list[float] | str


class PictureOptions(TensorOptions, kw_only=True):
    resize: Size | None = None
    crop: Size | None = None
    channels: Literal["rgb", "bgr", "grey", "gray", "rgba"] = "rgb"
    layout: Literal["nchw", "nhwc", "chw", "hwc"] = "nchw"
    normalize: Literal["unit", "symmetric", "imagenet", "clip", "none"] | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    psnr: Annotated[float, msgspec.Meta(gt=0)] | None = None


def _formats() -> list[str]:
    """Return the formats that have a signature. Pillow may mistake text for any of the others."""
    Image.init()
    return [name for name, (_, accepts) in Image.OPEN.items() if accepts]


def is_picture(path: Path) -> bool:
    try:
        Image.open(path, formats=_formats()).close()
    except UnidentifiedImageError:
        return False
    except (OSError, ValueError, Image.DecompressionBombError):
        pass  # a picture with a fault, which reading it will name
    return True


def read_picture(path: Path, options: PictureOptions, context: Context) -> Array:
    try:
        with Image.open(path) as opened:
            if getattr(opened, "is_animated", False):
                context.note(f"{path.name}: only its first frame is used.")
            picture = _in_mode(ImageOps.exif_transpose(opened), options, context, path.name)
    except FormatError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise FormatError(f"The picture cannot be decoded ({error}). Save it again.") from error
    pixels = np.atleast_3d(np.array(_cropped(_resized(picture, options.resize), options.crop)))
    if picture.mode == "F":  # 16-bit grey, on the same scale from 0 to 255
        planes = [np.rint(pixels * 257) / 257] * min(len(_MODES[options.channels]), 3)
        if options.channels == "rgba":
            planes.append(np.full_like(pixels, 255))
        pixels = np.dstack(planes)
    values = _normalised(pixels[..., ::-1] if options.channels == "bgr" else pixels, options)
    values = values.transpose(2, 0, 1) if options.layout.endswith("chw") else values
    return values[None] if options.layout.startswith("n") else values


def _in_mode(
    picture: Image.Image, options: PictureOptions, context: Context, name: str
) -> Image.Image:
    if picture.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these
        values = np.asarray(picture, np.float32)
        top = 1 if picture.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= top:
            raise FormatError(
                f"Its values lie outside 0 to {top}, so their scale is unknown. Save it as .npy."
            )
        return Image.fromarray(values * 255 / np.float32(top))
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        if options.channels != "rgba" and np.asarray(picture)[..., 3].min() < 255:
            context.note(f"{name}: its transparency was dropped; channels=rgba keeps it.")
    return picture.convert(_MODES[options.channels])


def _height_and_width(given: Size, key: str) -> tuple[int, ...]:
    size = sizes(given, key)
    if len(size) not in (1, 2) or min(size) < 1 or size[0] * size[-1] > _MOST_PIXELS:
        raise InvalidValueError(f"{key} cannot be {given!r}. Write one side, or HEIGHTxWIDTH.")
    return size


def _resized(picture: Image.Image, given: Size | None) -> Image.Image:
    """Resize the picture. A single number sets its shorter side, as in torchvision."""
    if given is None:
        return picture
    size = _height_and_width(given, "resize")
    if len(size) == 1:
        size = tuple(size[0] * side // min(picture.size) for side in picture.size[::-1])
    return picture.resize((size[1], size[0]), Image.Resampling.BILINEAR)


def _cropped(picture: Image.Image, given: Size | None) -> Image.Image:
    if given is None:
        return picture
    size = _height_and_width(given, "crop")
    height, width = size[0], size[-1]
    if height > picture.height or width > picture.width:
        raise InvalidValueError(
            f"A crop of {height}x{width} does not fit in {picture.height}x{picture.width}. "
            f"Add resize={max(size)}."
        )
    top, left = round((picture.height - height) / 2), round((picture.width - width) / 2)
    return picture.crop((left, top, left + width, top + height))


def _normalised(pixels: Array, options: PictureOptions) -> Array:
    own = options.mean is not None or options.std is not None
    if options.dtype and as_dtype(options.dtype).integer:
        if own or options.normalize not in (None, "none"):
            raise InvalidValueError(f"{options.dtype} cannot be normalised. Use a float dtype.")
        return np.rint(pixels).astype(np.uint8)
    if own and options.normalize not in (None, "none"):
        raise InvalidValueError("Set either normalize, or mean and std.")
    mean, std = _NORMALISATIONS.get(options.normalize or "unit", _NORMALISATIONS["unit"])
    order = -1 if options.channels == "bgr" else 1
    count = pixels.shape[2]
    if len(mean) not in (1, count):
        raise InvalidValueError(f"normalize={options.normalize} is for colour. Set mean and std.")
    centre = _per_channel(mean[::order] if options.mean is None else options.mean, count, "mean")
    spread = _per_channel(std[::order] if options.std is None else options.std, count, "std")
    if not spread.all():
        raise InvalidValueError("std cannot be 0.")
    if options.normalize is None and centre.max() > 1:
        raise InvalidValueError(
            "mean applies to values from 0 to 1. For values from 0 to 255, add normalize=none."
        )
    values = pixels.astype(np.float32) / np.float32(1 if options.normalize == "none" else 255)
    return np.asarray((values - centre) / spread)


def _per_channel(given: Numbers, channels: int, key: str) -> Array:
    try:
        values = np.array(given.strip("[]").split(",") if isinstance(given, str) else given, float)
    except ValueError:
        values = np.array([])
    if values.size not in (1, channels) or not np.isfinite(values).all():
        raise InvalidValueError(
            f"{key} needs one number, or one for each of the {channels} channels, but is {given}."
        )
    return values.astype(np.float32)
