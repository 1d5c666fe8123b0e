"""Files that inputs are read from."""

import io
import json

import numpy as np
from PIL import ExifTags, Image

from tests.support.scratch import written

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def write(name, data):
    with open(name, "wb") as file:
        file.write(data.encode() if isinstance(data, str) else data)
    return name


def tokenizer_json(**settings):
    """A tokenizer of seven words that starts each sentence with <s>."""
    words = ["?", "[PAD]", "a", ",", "b", "=", "<s>"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    start = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    definition = {
        "version": "1.0",
        "added_tokens": [{"id": 6, "content": "<s>", "special": True, **flags}],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, second],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [6], "tokens": ["<s>"]}},
        },
        "model": {
            "type": "WordLevel",
            "vocab": {word: number for number, word in enumerate(words)},
            "unk_token": "?",
        },
    }
    return json.dumps(definition | settings)


def heic(pixels, orientation=1):
    import pillow_heif

    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    photo = pillow_heif.from_pillow(Image.fromarray(pixels))
    photo.save(file, quality=90, exif=exif.tobytes())
    return file.getvalue()


def m4a(channels, codec="aac", streamable=False):
    """A recording at 16 kHz. A streamable one has its index before its sound."""
    import av

    path, layout = written(b"", "sound.m4a"), ("mono", "stereo")[len(channels) - 1]
    options = {"movflags": "faststart"} if streamable else {}
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(codec, 16_000, layout=layout)
        frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
        frame.sample_rate, frame.pts = 16_000, 0
        file.mux([*stream.encode(frame), *stream.encode()])
    return path.read_bytes()
