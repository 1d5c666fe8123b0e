"""Reads an input file with the reader for its kind."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bundler.sources import arrays, pictures, raw, sound, tables, tokens
from bundler.sources.depth import shallow
from bundler.sources.kinds import Kind, detect_kind
from bundler.sources.options import Context, TensorOptions, validated
from bundler.sources.preprocessors import with_preprocessor
from bundler.sources.text import read_json
from inflaters.errors import FormatError, InvalidValueError
from mobile_runtime.support import Limits, decode, read_bytes, reading

# The start of JSON, or of a comment in it. A table's header such as [kg],[m] does not match.
_JSON = re.compile(r"\s*(\{|/[/*]|\[(?!(?!true|false|null|NaN|Infinity)[^\W\d]))")


@dataclass(frozen=True)
class Content:
    value: Any  # an array or a tensor; or lists and dicts of those, or of numbers
    options: TensorOptions
    typed: bool = False  # whether the file chose the dtype
    psnr: float | None = None


def read_file(path: Path, given: Mapping[str, Any], context: Context) -> Content:
    if path.is_fifo() or path.is_char_device():
        raise FormatError("It is a pipe or a device. Save its content to a file first.")
    with reading(path) as file:
        head = file.read(4096)
    if not head:
        raise FormatError("It is empty. Save or download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise FormatError("It is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    may_be_raw = raw.is_asked_for(path, given)
    kind = detect_kind(path, head, may_be_raw=may_be_raw)
    if kind is Kind.TENSORS and (reader := arrays.reader_for(path, head)):
        Limits.current().check("sample_bytes", arrays.largest_tensor(path, head), "It")
        return _picked(shallow(reader(path)), given, "a tensor file", typed=True)
    if kind is Kind.SOUND:
        sound_options = validated(given, sound.SoundOptions, "audio")
        return Content(sound.read_sound(path, sound_options, context), sound_options)
    if kind is Kind.PICTURE:
        options = with_preprocessor(validated(given, pictures.PictureOptions, "an image"))
        return Content(pictures.read_picture(path, options, context), options, psnr=options.psnr)
    if may_be_raw:
        return _read_raw(path, given, context, may_be_text=kind is Kind.TEXT)
    if kind is Kind.TEXT:
        return _read_text(path, given, context)
    if raw.has_raw_suffix(path):
        raise FormatError(
            "Its format is unknown. If it holds raw values, set dtype= and shape= together, "
            "as in dtype=float32,shape=1x3x224x224."
        )
    raise FormatError(
        "Its format is unknown. Use .npy, .npz, .safetensors, .pt, JSON, CSV, an image or "
        "audio. For raw values, name it .bin or .raw, and set dtype= and shape=."
    )


def _read_raw(
    path: Path, given: Mapping[str, Any], context: Context, *, may_be_text: bool
) -> Content:
    options = validated(given, TensorOptions, "a raw tensor")
    if may_be_text and not raw.fills_shape(path, options):
        with contextlib.suppress(FormatError):  # any bytes without a zero may pass for text
            return _read_text(path, given, context)
    return Content(raw.read_raw(path, options), options, typed=True)


def _read_text(path: Path, given: Mapping[str, Any], context: Context) -> Content:
    data = read_bytes(path)
    if "text" in given:
        token_options = validated(given, tokens.TokenOptions, "a tokenizer")
        return Content(tokens.tokenize(decode(data), token_options), token_options)
    if path.name == "tokenizer.json" and not given:
        raise InvalidValueError("A tokenizer needs a sentence. Add one, as in ,text=Hello there.")
    # Numbers are the same in every legacy encoding, and titles are skipped.
    content = decode(data, "backslashreplace")
    if content.lstrip().startswith("```"):
        raise FormatError("It is inside a Markdown code fence. Remove the lines with ```.")
    if _JSON.match(content):
        return _picked(read_json(decode(data)), given, "JSON", typed=False)
    options = validated(given, tables.TableOptions, "a table")
    return Content(tables.read_table(content, options, context, path.name), options)


def _picked(value: Any, given: Mapping[str, Any], what: str, *, typed: bool) -> Content:
    options = validated(given, arrays.ArrayOptions, what)
    return Content(
        value if options.key is None else arrays.pick(value, options.key), options, typed
    )
