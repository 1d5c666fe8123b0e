"""Real models of speech and pictures do what the examples say that they do."""

from pathlib import Path

import pytest

from tests.support.examples import example, sample_bytes

pytestmark = [pytest.mark.network, pytest.mark.usefixtures("inside")]


@pytest.mark.tools
def test_silero_streams_a_clip_and_a_twin_that_forgets_fails_at_the_second_chunk():
    said = example("silero")
    assert "OK: 1 ok" in said
    assert "real-time factor" in said
    assert "wrong output: chunk 1 of 45" in said  # 22,848 values, and chunks count from 0


@pytest.mark.tools
def test_whisper_hears_the_words_and_no_encoder_output_is_stored():
    said = example("whisper")
    assert "OK: 1 ok" in said
    assert "says: ' Front Center.<|endoftext|>'" in said
    assert sample_bytes("build/whisper.ptl") < 50_000  # the encoder gives 2.3 MB


def test_compare_tells_a_good_calibration_from_a_bad_one():
    _, good, bad = example("quantize").split("$ model-bundler compare")
    assert "OK: 3 of 3 pass top1" in good
    assert "FAILED" in bad
    assert Path("build/resnet18_bad.html").read_text().count("data:image/") >= 3
