"""Turns a Hugging Face model's saved processor into the options for reading an image."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from PIL import Image

from bundler.sources.options import Positive, validated
from bundler.sources.pictures import NORMALISATIONS, PictureOptions
from bundler.sources.text import naming, read_json_object
from inflaters.dtypes import as_dtype
from inflaters.errors import FormatError, InvalidValueError, MissingFileError

_Side = Annotated[int, msgspec.Meta(ge=1, le=2**16)]
_Size = _Side | list[Positive] | dict[str, _Side | None]
_PROCESSOR, _PREPROCESSOR = "processor_config.json", "preprocessor_config.json"
_TYPE_KEYS = ("image_processor_type", "feature_extractor_type")
_CONVNEXT_STRETCHES_FROM = 384  # pixels; smaller sizes are cropped


class _Config(msgspec.Struct, kw_only=True):
    """The settings that transformers' plain image processors share."""

    size: _Size = 224
    do_resize: bool | None = True
    default_to_square: bool | None = True  # what a single number for `size` means
    use_square_size: bool | None = False
    resample: Image.Resampling = Image.Resampling.BICUBIC
    do_center_crop: bool | None = False
    crop_size: _Size | None = 224
    crop_pct: Annotated[float, msgspec.Meta(ge=0.01, le=1)] | None = None
    do_rescale: bool | None = True
    rescale_factor: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 1 / 255
    do_normalize: bool | None = True
    image_mean: float | list[float] = 0.5
    image_std: float | list[float] = 0.5
    do_pad: bool | None = False


_CROPS = {"default_to_square": False, "do_center_crop": True}
_CLIP = {**_CROPS, **dict(zip(("image_mean", "image_std"), NORMALISATIONS["clip"], strict=True))}
_MOBILENET = {**_CROPS, "size": 256, "resample": Image.Resampling.BILINEAR}
# How each processor's defaults differ from those above. Others have steps of their own.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "ConvNext": {"size": 384, "default_to_square": False, "crop_pct": 224 / 256},
    "DeiT": {"size": 256, "do_center_crop": True},
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "Siglip": {"size": [224, 224], "default_to_square": False},
    "ViT": {"resample": Image.Resampling.BILINEAR},
}


def with_preprocessor(options: PictureOptions) -> PictureOptions:
    """Fill in the options that the user left unset, from the file that `preprocessor` names."""
    if options.preprocessor is None:
        return options
    path, settings = _settings(Path(options.preprocessor))
    with naming(path):
        name = _processor_name(settings)
        known = {key: settings[key] for key in _Config.__struct_fields__ if key in settings}
        config = validated(_DEFAULTS[name] | known, _Config, "an image processor")
        if config.do_pad:
            raise FormatError("Its padding is not supported. Set resize= or letterbox= yourself.")
        found = {} if options.letterbox else _geometry(config, convnext=name == "ConvNext")
    found["interpolation"] = config.resample.name.lower()
    wants_pixels = options.dtype and as_dtype(options.dtype).integer
    if not wants_pixels and options.normalize is None:
        found |= _normalisation(config, reverse=options.channels == "bgr")
    unset = {key: value for key, value in found.items() if getattr(options, key) is None}
    return msgspec.structs.replace(options, **unset)


def _settings(given: Path) -> tuple[Path, dict[str, Any]]:
    """Return the processor's file and settings, from where transformers would look for them."""
    folder = given if given.is_dir() else given.parent
    path = folder / _PROCESSOR if given.is_dir() else given
    settings = read_json_object(path) if path.exists() else {}
    if isinstance(nested := settings.get("image_processor"), dict):
        return path, nested
    if path.name == _PROCESSOR:
        if not (path := folder / _PREPROCESSOR).exists():
            raise MissingFileError(
                f"{folder} has no {_PREPROCESSOR}, and no {_PROCESSOR} with an image processor. "
                "Name the folder that the processor was saved to."
            )
        settings = read_json_object(path)
    return path, settings


def _processor_name(settings: dict[str, Any]) -> str:
    given = next((str(settings[key]) for key in _TYPE_KEYS if settings.get(key)), None)
    if given is None and "size" in settings and not any("crop" in key for key in settings):
        return "ViT"  # whose first configs name no type
    name = re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", given or "")
    if name not in _DEFAULTS:
        raise InvalidValueError(
            f"It is for {given or 'no named image processor'}, and only those of "
            f"{', '.join(_DEFAULTS)} are known. Set resize=, crop=, mean= and std= yourself."
        )
    return name


def _geometry(config: _Config, *, convnext: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if config.do_resize:
        size = _size(config.size, square=bool(config.default_to_square))
        if isinstance(size, list):
            found["resize"] = size
        elif config.use_square_size or (convnext and size >= _CONVNEXT_STRETCHES_FROM):
            found["resize"] = [size, size]
        elif convnext:
            found = {"resize": int(size / (config.crop_pct or 224 / 256)), "crop": size}
        else:
            found["resize"] = size
    if config.do_center_crop and config.crop_size:
        found["crop"] = _size(config.crop_size, square=True)
    return found


def _size(given: _Size, *, square: bool) -> int | list[int]:
    """Return a height and a width, or the shorter side."""
    if not isinstance(given, dict):
        return [given, given] if square and isinstance(given, int) else given
    sides = {key: side for key, side in given.items() if side is not None}
    if set(sides) == {"height", "width"}:
        return [sides["height"], sides["width"]]
    if set(sides) == {"shortest_edge"}:
        return sides["shortest_edge"]
    raise FormatError(f"Its size {sides} is not supported. Set resize= and the rest yourself.")


def _normalisation(config: _Config, *, reverse: bool) -> dict[str, Any]:
    factor = config.rescale_factor if config.do_rescale else 1
    usual = math.isclose(factor, 1 / 255, rel_tol=1e-7)
    found: dict[str, Any] = {} if usual else {"normalize": "none"}
    mean, std = (config.image_mean, config.image_std) if config.do_normalize else (0.0, 1.0)
    for key, given in (("mean", mean), ("std", std)):
        values = given if isinstance(given, list) else [given]
        found[key] = [x if usual else x / factor for x in (values[::-1] if reverse else values)]
    return found
