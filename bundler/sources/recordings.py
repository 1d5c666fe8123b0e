"""Decodes audio files: with libsndfile, or with FFmpeg for the M4A that phones record."""

import io
import re
from dataclasses import dataclass

import numpy as np
import soundfile

from inflaters.dtypes import Array
from inflaters.errors import FormatError
from mobile_runtime.support import Limits

_UNRECOGNISED = 1  # libsndfile's error code
_NOT_SOUND = ("MAT4", "MAT5", "HTK")  # libsndfile reads these, but they hold other data too
_M4A = "M4A"


@dataclass(frozen=True)
class Recording:
    samples: Array  # float32, with one column for each channel
    rate: int
    is_16_bit: bool  # or coarser


def sound_format(data: bytes) -> str | None:
    """Return the name of the format, "damaged" for faulty audio, or None if it is not audio."""
    if data[4:8] == b"ftyp":  # checked here, as its library may not be installed
        return _M4A
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            return None if file.format in _NOT_SOUND else str(file.format)
    except soundfile.LibsndfileError as error:
        return None if error.code == _UNRECOGNISED else "damaged"


def decode_sound(data: bytes) -> Recording:
    if sound_format(data) == _M4A:
        return _decode_m4a(data)
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            _check_size(file.frames * file.channels)
            samples = file.read(file.frames, dtype="float32", always_2d=True)
            rate, subtype, report = file.samplerate, file.subtype, file.extra_info
    except soundfile.LibsndfileError as error:
        raise _undecodable(error.error_string) from error
    promised = re.search(r"data : (\d+) \(should be \d+\)", report)
    if promised and int(promised[1]) < 2**31 - 2**16:  # piped recordings promise the maximum
        raise FormatError("It is shorter than its header says. Copy or download it again.")
    return Recording(samples, rate, subtype in ("PCM_16", "PCM_U8", "PCM_S8"))


def _decode_m4a(data: bytes) -> Recording:
    try:
        import av
    except ImportError:
        raise FormatError(
            "An M4A recording needs model-bundler's extra `m4a`: in its folder, run "
            "`pip install '.[m4a]'`. Or save it as WAV."
        ) from None
    to_floats, pieces, count = av.AudioResampler("fltp"), [], 0
    try:
        with av.open(io.BytesIO(data), "r", format="mp4", metadata_errors="ignore") as file:
            if not file.streams.audio:
                raise FormatError("It has no audio track. For a video, save one frame as PNG.")
            stream = file.streams.audio[0]
            for decoded in file.decode(stream):
                for frame in to_floats.resample(decoded):
                    pieces.append(frame.to_ndarray())
                    count += pieces[-1].size
                _check_size(count)
            if not pieces:
                raise _undecodable("it has no samples")
            rate, is_16_bit = decoded.sample_rate, decoded.format.name.startswith("s16")
            seconds = stream.duration * stream.time_base if stream.duration else None
    except FormatError:
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        raise _undecodable(getattr(error, "strerror", None) or str(error)) from error
    samples = np.concatenate(pieces, axis=1).T
    if seconds is None:
        return Recording(samples, rate, is_16_bit)
    length = round(seconds * rate)
    if length - len(samples) > rate // 4:  # a codec's delay explains less
        raise FormatError("It is shorter than its header says. Copy or download it again.")
    return Recording(samples[:length], rate, is_16_bit)  # AAC pads its last frame


def _check_size(count: int) -> None:
    Limits.current().check("sample_bytes", count * np.float32().itemsize, "It")


def _undecodable(reason: str) -> FormatError:
    return FormatError(f"The audio cannot be decoded ({reason.rstrip('.')}). Save it again.")
