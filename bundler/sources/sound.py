"""Reads audio files into arrays with one row for each channel."""

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
import soxr

from bundler.sources import mel
from bundler.sources.options import Context, Count, Positive, TensorOptions
from bundler.sources.recordings import decode_sound
from inflaters.dtypes import Array, as_dtype
from inflaters.errors import FormatError, InvalidValueError
from mobile_runtime.support import Limits, read_bytes


class SoundOptions(TensorOptions, kw_only=True):
    channels: Annotated[int, msgspec.Meta(ge=1, le=256)] = 1
    rate: Annotated[int, msgspec.Meta(ge=1, le=10**6)] | None = None
    start: Count | str = 0  # samples, or a time such as "1.5s"
    length: Positive | str | None = None
    features: Literal["whisper"] | None = None
    bands: int | None = None


def read_sound(path: Path, options: SoundOptions, context: Context) -> Array:
    if options.features:
        return _features(path, options, context)
    if options.bands is not None:
        raise InvalidValueError("bands= is for log-mel features. Add features=whisper.")
    return _waveform(path, options, context)


def _features(path: Path, options: SoundOptions, context: Context) -> Array:
    if options.rate not in (None, mel.RATE) or options.channels != 1:
        raise InvalidValueError(
            f"Whisper takes one channel at {mel.RATE:,} Hz. Leave out rate= and channels=."
        )
    if options.bands not in (None, *mel.BANDS):
        raise InvalidValueError(
            f"bands cannot be {options.bands}. Whisper has 80, or 128 from large-v3 on."
        )
    (sound,) = _waveform(path, msgspec.structs.replace(options, rate=mel.RATE, dtype=None), context)
    if not np.isfinite(sound).all():
        raise FormatError("It has samples that are infinite or NaN. Save it again.")
    if len(sound) > mel.SECONDS * mel.RATE:
        context.note(f"{path.name}: Whisper takes only {mel.SECONDS} s; start= picks which.")
    context.rate = mel.RATE // mel.HOP
    return mel.whisper_features(sound, options.bands or mel.BANDS[0])[None]


def _waveform(path: Path, options: SoundOptions, context: Context) -> Array:
    recording = decode_sound(read_bytes(path))
    rate = recording.rate
    sound = _with_channels(recording.samples, options.channels, context, path.name)
    if options.rate not in (None, rate):
        resampled_bytes = sound.nbytes * (options.rate or rate) // rate
        Limits.current().check("sample_bytes", resampled_bytes, "That rate")
        sound, rate = soxr.resample(sound, rate, options.rate), options.rate
        if recording.is_16_bit:  # finer steps would only store noise
            sound = np.rint(sound * 2**15).astype(np.int32) / np.float32(2**15)
    elif options.rate is None:
        context.note(f"{path.name}: kept at its own {rate:,} Hz; rate= resamples it.")
    context.rate = rate
    start = _frames(options.start, rate, "start")
    if start >= len(sound):
        raise InvalidValueError(f"It has {len(sound):,} samples, so none from {start:,} on.")
    sound = sound[start:]
    if options.length is not None:
        length = _frames(options.length, rate, "length")
        if not length:
            raise InvalidValueError(f"length={options.length} holds no sample. Make it longer.")
        Limits.current().check("sample_bytes", 4 * length * options.channels, "That length")
        sound = np.pad(sound[:length], [(0, max(length - len(sound), 0)), (0, 0)])
    if options.dtype and as_dtype(options.dtype).integer:
        if options.dtype != "int16":
            raise InvalidValueError(f"Audio is read as floats or as int16, not {options.dtype}.")
        sound = np.rint(sound * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16)
    return np.asarray(sound.T)


def _with_channels(sound: Array, wanted: int, context: Context, name: str) -> Array:
    has = sound.shape[1]
    if has == wanted:
        return sound
    if wanted == 1:
        context.note(f"{name}: its {has} channels were mixed into one; channels={has} keeps them.")
        return np.asarray(sound.mean(axis=1, keepdims=True))
    if has == 1:
        return sound.repeat(wanted, axis=1)
    raise InvalidValueError(
        f"It has {has} channels. Set channels={has}, or channels=1 to mix them."
    )


def _frames(given: int | str, rate: int, key: str) -> int:
    found = re.fullmatch(r"([0-9]+)|([0-9]*\.?[0-9]+) ?(s|ms)", str(given).strip())
    if not found:
        raise InvalidValueError(f"{key} cannot be {given!r}. Write samples, or 1.5s, or 30ms.")
    return int(found[1] or round(float(found[2]) * rate / (1000 if found[3] == "ms" else 1)))
