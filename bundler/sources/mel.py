"""Whisper's log-mel features of audio."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from inflaters.dtypes import Array

RATE = 16_000
SECONDS = 30
HOP = 160  # samples from one frame to the next
BANDS = (80, 128)
_WINDOW = 400
_LEAST_POWER = 1e-10
_DECADES = 8  # how far below the loudest value the quietest may be
# Features are rounded to 1 / _LEVELS, which makes them 16-bit integers to the packer.
_LEVELS = 2**14

# Slaney's mel scale is linear up to the knee, and logarithmic above it.
_KNEE_HZ, _KNEE_MEL = 1000, 15
_MELS_PER_E_FOLD = 27 / np.log(6.4)


def whisper_features(sound: Array, bands: int) -> Array:
    """Return bands by frames for one channel at `RATE`, cut or padded to `SECONDS`."""
    clip = sound[: SECONDS * RATE].astype(np.float64)
    clip = np.pad(clip, (0, SECONDS * RATE - len(clip)))
    frames = sliding_window_view(np.pad(clip, _WINDOW // 2, "reflect"), _WINDOW)[:-1:HOP]
    periodic_hann = np.hanning(_WINDOW + 1)[:-1]
    power = np.abs(np.fft.rfft(frames * periodic_hann)) ** 2
    decades = np.log10(np.maximum(_filters(bands) @ power.T, _LEAST_POWER))
    features = (np.maximum(decades, decades.max() - _DECADES) + 4) / 4  # about -1 to 1
    levels = np.rint(features * _LEVELS) + 0.0  # an integer has no negative zero
    return np.asarray(levels / _LEVELS, np.float32)


def _filters(bands: int) -> Array:
    """Return triangles of equal area over the spectrum's bins, evenly spaced in mels."""
    mels = np.linspace(0, _KNEE_MEL + _MELS_PER_E_FOLD * np.log(RATE / 2 / _KNEE_HZ), bands + 2)
    above = np.exp((mels - _KNEE_MEL) / _MELS_PER_E_FOLD)
    corners = _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, above)
    bins = np.fft.rfftfreq(_WINDOW, 1 / RATE)
    return np.array(
        [
            np.interp(bins, (low, middle, high), (0, 2 / (high - low), 0))
            for low, middle, high in sliding_window_view(corners, 3)
        ]
    )
