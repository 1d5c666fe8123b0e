"""Detects the kind of an input file, using the libraries that would read it."""

import enum
import re
from pathlib import Path

from bundler.sources import arrays, pictures, recordings
from inflaters.errors import FormatError
from mobile_runtime.support import decode, read_bytes

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")  # characters that no editor or spreadsheet writes
_HEAD = 4096
# Formats with a signature too long for a raw tensor to start with by chance.
_UNMISTAKABLE = {
    "PNG",
    "JPEG",
    "WEBP",
    "HEIF",
    "AVIF",
    "WAV",
    "WAVEX",
    "AIFF",
    "FLAC",
    "OGG",
    "M4A",
}


class Kind(enum.Enum):
    TENSORS = enum.auto()
    PICTURE = enum.auto()
    SOUND = enum.auto()
    TEXT = enum.auto()
    UNKNOWN = enum.auto()


def detect_kind(path: Path, head: bytes, *, may_be_raw: bool = False) -> Kind:
    """Return a file's kind. With `may_be_raw`, a signature of only a few bytes is ignored."""
    if arrays.has_signature(head, long=may_be_raw):
        return Kind.TENSORS
    data = read_bytes(path)
    is_plain = not _CONTROL.search(decode(data[: 4 * _HEAD], "replace")[:_HEAD])
    is_unicode = is_plain and _is_unicode(data)
    # Text can be an image too: a column titled P2 is a valid PGM. Then the suffix decides.
    if is_unicode and not pictures.has_picture_suffix(path):
        return Kind.TEXT
    picture = pictures.picture_format(data)
    kind, name = (Kind.PICTURE, picture) if picture else (Kind.SOUND, recordings.sound_format(data))
    if name == pictures.DAMAGED and is_plain:  # a title such as BMI starts like a BMP
        return Kind.TEXT
    if name and (name in _UNMISTAKABLE or not may_be_raw):
        return kind
    return Kind.TEXT if is_unicode or b"\0" not in data else Kind.UNKNOWN


def _is_unicode(data: bytes) -> bool:
    try:
        decode(data)
    except FormatError:
        return False
    return True
