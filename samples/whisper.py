"""Whisper from a clip to its words, as one scenario: `python -m samples.whisper [RECORDING]`.

The decoder takes the encoder's result on the device, so the file does not store it.
"""

import sys
import warnings
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

import bundler
from samples.common import RECORDING, command, output

NAME, RATE = "openai/whisper-tiny", 16_000
PROMPT = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"


class Whisper(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = WhisperForConditionalGeneration.from_pretrained(NAME)

    def encode(self, features: torch.Tensor) -> Any:
        return self.model.model.encoder(features).last_hidden_state

    def decode(self, tokens: torch.Tensor, encoded: torch.Tensor) -> Any:
        """It has no cache, and is given all the tokens each time."""
        places = torch.arange(tokens.shape[1])
        # Mask and positions are made here, so that the trace follows the number of tokens.
        mask = torch.where(places[:, None] < places, -torch.inf, 0.0)[None, None]
        decoded = self.model.model.decoder(
            tokens, mask, encoded, position_ids=places[None], use_cache=False
        )
        return self.model.proj_out(decoded.last_hidden_state)


def log_mel(sound: torch.Tensor) -> Any:
    """1x80x3000: Whisper pads every clip to thirty seconds."""
    extract = WhisperFeatureExtractor.from_pretrained(NAME)
    return extract(sound.numpy(), sampling_rate=RATE, return_tensors="pt").input_features


def traced() -> Any:
    examples = {
        "encode": (torch.zeros(1, 80, 3000),),
        "decode": (torch.ones(1, 4).long(), torch.zeros(1, 1500, 384)),
    }
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # deprecations, and notes on sizes that the trace fixes
        return torch.jit.trace_module(Whisper().eval(), examples, check_trace=False)


def main() -> None:
    features = bundler.read_input(sys.argv[1] if sys.argv[1:] else RECORDING, features="whisper")
    tokenizer_file = hf_hub_download(NAME, "tokenizer.json")
    tokenizer = Tokenizer.from_file(tokenizer_file)
    words = bundler.Generation(
        tokenizer.encode(PROMPT, add_special_tokens=False).ids,
        method="decode",
        args=(bundler.Result(0),),
        end=tokenizer.encode("<|endoftext|>", add_special_tokens=False).ids,
    )
    scenario = bundler.Scenario([bundler.Call("encode", (features,)), words], name="speech")
    path = output("whisper.ptl")
    bundler.save(bundler.bundle(traced(), scenarios=[scenario]), path)
    command("inspect", path)
    command("verify", path, "--tokenizer", tokenizer_file)
    command("bench", path, "--processes", "2", "--runs", "1", "--warmup", "0")


if __name__ == "__main__":
    main()
