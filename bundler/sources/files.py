"""Tells input files apart by their content, and reads each with the library for its format."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bundler.sources import arrays, pictures, sound, tables, text, tokens
from bundler.sources.depth import shallow
from bundler.sources.numbers import read_json
from bundler.sources.options import Context, TensorOptions, validated
from inflaters.errors import FormatError
from mobile_runtime.support.files import read_bytes, reading
from mobile_runtime.support.limits import Limits

_BINARY = re.compile(rb"[\x00-\x08\x0e-\x19]")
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
    if not _BINARY.search(head):  # first, as a title such as BMI or PK starts like a signature
        return _read_text(path, given, context)
    if reader := arrays.reader_for(path, head):
        Limits.current().check("sample_bytes", arrays.largest_tensor(path, head), "It")
        return _picked(shallow(reader(path)), given, "a tensor file", typed=True)
    if sound.is_sound(head):
        sound_options = validated(given, sound.SoundOptions, "sound")
        return Content(sound.read_sound(path, sound_options, context), sound_options)
    if pictures.is_picture(path):
        picture_options = validated(given, pictures.PictureOptions, "a picture")
        return Content(
            pictures.read_picture(path, picture_options, context),
            picture_options,
            psnr=picture_options.psnr,
        )
    return _read_text(path, given, context)


def _read_text(path: Path, given: Mapping[str, Any], context: Context) -> Content:
    data = read_bytes(path)
    decoded = text.decode(data)
    # Numbers are the same in every legacy encoding, and titles are skipped.
    content = text.decode(data.decode("latin-1").encode()) or "" if decoded is None else decoded
    if "\0" in content:
        raise FormatError(
            "Its format is unknown. Use .npy, .npz, .safetensors, .pt, JSON, CSV, a picture such "
            "as PNG or JPEG, or WAV or FLAC."
        )
    if "text" in given:
        token_options = validated(given, tokens.TokenOptions, "a tokenizer")
        return Content(tokens.tokenize(content, token_options), token_options)
    if _JSON.match(content):
        if decoded is None:
            raise FormatError("It is not UTF-8. Save it with that encoding.")
        return _picked(read_json(content), given, "JSON", typed=False)
    options = validated(given, tables.TableOptions, "a table")
    return Content(tables.read_table(content, options, context, path.name), options)


def _picked(value: Any, given: Mapping[str, Any], what: str, *, typed: bool) -> Content:
    options = validated(given, arrays.ArrayOptions, what)
    return Content(
        value if options.key is None else arrays.pick(value, options.key), options, typed
    )
