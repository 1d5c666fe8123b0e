"""Pretrained MiniLM with real sentences."""

from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

import bundler
from samples.common import inspect_verify_bench, output
from samples.pretrained import trace

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = {
    "short": "Where is the nearest bakery?",
    "long": "The night train to the coast was cancelled, so we took the first bus at dawn "
    "and still reached the harbour before the ferry left.",
}


class SentenceEncoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(NAME)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        tokens = self.model(ids, attention_mask=mask, return_dict=False)[0]
        return torch.nn.functional.normalize((tokens * mask[..., None]).sum(1))


def encode(sentence: str) -> tuple[torch.Tensor, torch.Tensor]:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    batch = tokenizer(sentence, padding="max_length", max_length=128, return_tensors="pt")
    return batch["input_ids"], batch["attention_mask"]


def traced() -> Any:
    return trace(SentenceEncoder(), *encode(SENTENCES["short"]))


def main() -> None:
    samples = [
        bundler.Sample(encode(text), name=name, note=text) for name, text in SENTENCES.items()
    ]
    path = output("minilm.ptl")
    bundler.save(bundler.bundle(traced(), samples), path)
    inspect_verify_bench(path)


if __name__ == "__main__":
    main()
