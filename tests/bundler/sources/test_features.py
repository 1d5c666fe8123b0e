"""A sound becomes the log-mel features that Whisper takes."""

import numpy as np
import pytest
import soundfile
import torch

import bundler
from tests.support.models import Identity, script

pytestmark = pytest.mark.usefixtures("inside")


def chirp(seconds, rate=16_000):
    time = np.arange(int(seconds * rate)) / rate
    noise = np.random.default_rng(0).normal(0, 0.01, len(time))
    soundfile.write("x.wav", np.sin(700 * time**2) * np.sin(3 * time) / 2 + noise, rate)
    return soundfile.read("x.wav", dtype="float32")[0]


@pytest.mark.network
@pytest.mark.parametrize(("seconds", "bands"), [(2, 80), (31, 128)])
def test_features_equal_whispers_own(read, seconds, bands):
    from transformers import WhisperFeatureExtractor

    own = WhisperFeatureExtractor(bands)(chirp(seconds), sampling_rate=16_000, return_tensors="pt")
    found = read(f"x.wav,features=whisper,bands={bands}")
    torch.testing.assert_close(found, own.input_features, rtol=0, atol=1e-4)
    assert any("only 30 s" in note for note in read.context.notes) == (seconds > 30)


def test_a_tone_lights_its_own_band_and_silence_pads_it(read):
    soundfile.write("x.wav", np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000) / 2, 8000)
    (features,) = read("x.wav,features=whisper")
    assert features.shape == (80, 3000)
    assert features[:, 50].argmax() == 26  # 15 mels, of 45.25 in 81 steps
    assert features[:, 110:].unique().tolist() == [features.max() - 2]


def test_features_cost_under_two_bytes_each_and_padding_nothing(tmp_path):
    chirp(3)
    features = bundler.read_input(tmp_path / "x.wav", features="whisper", dtype=torch.float32)
    bundler.save(bundler.bundle(script(Identity()), [(features,)], expect=None), "x.ptl")
    assert (tmp_path / "x.ptl").stat().st_size < 2 * 80 * 300


@pytest.mark.parametrize(
    ("options", "rate"), [("", 8000), (",rate=16000", 16_000), (",features=whisper", 100)]
)
def test_the_reader_tells_the_steps_per_second(read, options, rate):
    chirp(0.1, 8000)
    read(f"x.wav{options}")
    assert read.context.rate == rate


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("features=whisper,rate=8000", "Leave out rate="),
        ("features=whisper,bands=64", "80, or 128"),
        ("features=mel", "whisper"),
        ("bands=80", "Add features=whisper"),
    ],
)
def test_mistakes_name_their_cause(read, options, words):
    chirp(0.1)
    with pytest.raises(bundler.Error, match=words):
        read(f"x.wav,{options}")
