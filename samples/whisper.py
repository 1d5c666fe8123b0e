"""Whisper's encoder with one second of speech: `python -m samples.whisper [RECORDING]`."""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers import WhisperFeatureExtractor, WhisperModel

import bundler
import inflaters
from samples.common import inspect_verify_bench, output, speech
from samples.pretrained import FirstOutput, trace

NAME, RATE = "openai/whisper-tiny", 16_000


def log_mel(sound: torch.Tensor) -> Any:
    """1x80x3000: Whisper pads every clip to thirty seconds."""
    extract = WhisperFeatureExtractor.from_pretrained(NAME)
    return extract(sound.numpy(), sampling_rate=RATE, return_tensors="pt").input_features


def main() -> None:
    sound = speech(Path(sys.argv[1])) if sys.argv[1:] else speech()
    features = log_mel(sound[:RATE])
    encoder = trace(FirstOutput(WhisperModel.from_pretrained(NAME).encoder), features)
    path = output("whisper.ptl")
    sample = bundler.Sample((inflaters.exact(features),), name="speech")
    bundler.save(bundler.bundle(encoder, [sample]), path)
    inspect_verify_bench(path)


if __name__ == "__main__":
    main()
