"""Image files, prepared as vision models expect them."""

import importlib.util
import io
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bundler.sources.options import Context
from bundler.sources.resizing import SizeOptions, sized
from inflaters.dtypes import Array, as_dtype
from inflaters.errors import FormatError, InvalidValueError
from mobile_runtime.support import read_bytes

NORMALISATIONS = {  # mean and std, of values from 0 to 1
    "unit": ([0.0], [1.0]),
    "symmetric": ([0.5], [0.5]),
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "clip": ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),
}
_MODES = {"rgb": "RGB", "bgr": "RGB", "grey": "L", "gray": "L", "rgba": "RGBA"}
DAMAGED = "damaged"
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# Pillow's plugins, and libheif behind one of them, report damage in all of these ways.
_DECODING_ERRORS = (
    EOFError,
    Image.DecompressionBombError,
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
)
Numbers = float | list[float] | str


class PictureOptions(SizeOptions, kw_only=True):
    preprocessor: str | None = None  # a Hugging Face processor's config, or its folder
    channels: Literal["rgb", "bgr", "grey", "gray", "rgba"] = "rgb"
    layout: Literal["nchw", "nhwc", "chw", "hwc"] = "nchw"
    normalize: Literal["unit", "symmetric", "imagenet", "clip", "none"] | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    psnr: Annotated[float, msgspec.Meta(gt=0)] | None = None


def has_picture_suffix(path: Path) -> bool:
    return path.suffix.lower() in Image.registered_extensions()


def picture_format(data: bytes) -> str | None:
    """Return Pillow's name for the format, DAMAGED for an image with a fault, or else None."""
    try:
        with _opened(data) as picture:
            return picture.format
    except UnidentifiedImageError:
        return "HEIF" if _is_heif(data) else None
    except _DECODING_ERRORS:
        return DAMAGED  # reading it will name the fault


def _is_heif(data: bytes) -> bool:
    """Recognise a HEIC photo without its library, which may not be installed."""
    return data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS


def _opened(data: bytes) -> Image.Image:
    Image.init()
    if _is_heif(data) and importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
    # Only formats that have a signature: Pillow may mistake any bytes for the others.
    formats = [name for name, (_, accepts) in Image.OPEN.items() if accepts]
    return Image.open(io.BytesIO(data), formats=formats)


def _decoded(path: Path, options: PictureOptions, context: Context) -> Image.Image:
    data = read_bytes(path)
    try:
        with _opened(data) as opened:
            if getattr(opened, "is_animated", False):
                context.note(f"{path.name}: only its first frame is used.")
            return _in_mode(ImageOps.exif_transpose(opened), options, context, path.name)
    except FormatError:
        raise
    except _DECODING_ERRORS as error:
        if _is_heif(data) and not importlib.util.find_spec("pillow_heif"):
            raise FormatError(
                "A HEIC photo needs model-bundler's extra `heic`: in its folder, run "
                "`pip install '.[heic]'`. Or save it as JPEG."
            ) from None
        reason = "it is damaged" if isinstance(error, UnidentifiedImageError) else error
        raise FormatError(f"The image cannot be decoded ({reason}). Save it again.") from error


def read_picture(path: Path, options: PictureOptions, context: Context) -> Array:
    if options.normalize == "clip" and options.interpolation is None:
        context.note("CLIP resizes bicubically, not bilinearly; interpolation=bicubic does too.")
    picture = _decoded(path, options, context)
    picture = sized(picture, options, round_down=options.preprocessor is not None)
    pixels = np.atleast_3d(np.array(picture))
    if picture.mode == "F":  # 16-bit grey, on the same scale from 0 to 255
        planes = [np.rint(pixels.clip(0, 255) * 257) / 257] * min(len(_MODES[options.channels]), 3)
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


def _normalised(pixels: Array, options: PictureOptions) -> Array:
    own = options.mean is not None or options.std is not None
    if options.dtype and as_dtype(options.dtype).integer:
        if own or options.normalize not in (None, "none"):
            raise InvalidValueError(f"{options.dtype} cannot be normalised. Use a float dtype.")
        return np.rint(pixels).astype(np.uint8)
    if own and options.normalize not in (None, "none"):
        raise InvalidValueError("Set either normalize, or mean and std.")
    mean, std = NORMALISATIONS.get(options.normalize or "unit", NORMALISATIONS["unit"])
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
