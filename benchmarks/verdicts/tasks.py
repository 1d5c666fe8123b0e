"""Each task's model and samples, and what it means for its answer to change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import transformers

from benchmarks.verdicts import networks
from inflaters.dtypes import Array
from samples.common import photo

CONFIDENT = 0.7  # the score from which an app would show a detection
_SENTENCES = (
    "Where is the nearest bakery?",
    "The film was long, but I loved every minute of it.",
    "We took the first bus at dawn and still missed the ferry.",
    "Fresh bread is sold around the corner.",
    "A dull story, and the actors seem to know it.",
    "It is not bad at all.",
    "The battery lasts for two days.",
    "Nobody would call this a masterpiece.",
)
_PROMPTS = (
    "The capital of France is Paris, and the capital of Germany is",
    "She opened the door and saw that the room was full of",
)


@dataclass(frozen=True)
class Task:
    name: str
    network: Callable[[], torch.nn.Module]
    samples: Callable[[], list[torch.Tensor]]
    changed: Callable[[Array, Array], bool]  # whether two outputs give different answers


def photos(names: Sequence[str] = ("astronaut", "coffee")) -> list[torch.Tensor]:
    return [photo(name, networks.SIDE) for name in names]


def _tokens(name: str, batches: Sequence[Sequence[str]], **options: object) -> list[torch.Tensor]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return [tokenizer(list(x), return_tensors="pt", **options)["input_ids"] for x in batches]


def _sentences() -> list[torch.Tensor]:
    batches = _SENTENCES[:4], _SENTENCES[4:]
    return _tokens(networks.Encoder.NAME, batches, padding="max_length", max_length=16)


def _prompts() -> list[torch.Tensor]:
    batches = [[prompt] for prompt in _PROMPTS]
    return _tokens(networks.LanguageModel.NAME, batches, truncation=True, max_length=11)


def _other_class(then: Array, now: Array) -> bool:
    return bool((then.argmax(-1) != now.argmax(-1)).any())


def _other_next_token(then: Array, now: Array) -> bool:
    return _other_class(then[:, -1], now[:, -1])


def _other_pixels(then: Array, now: Array) -> bool:
    """Return whether one pixel in a hundred has another class."""
    return bool((then.argmax(1) != now.argmax(1)).mean() > 0.01)


def _other_meaning(then: Array, now: Array) -> bool:
    """Return whether a sentence has another nearest neighbour, or left its place in an index."""
    neighbours = [np.argsort(x @ x.T)[:, -2] for x in (then, now)]
    cosines = (then * now).sum(1) / np.linalg.norm(now, axis=1).clip(1e-9)
    return bool((neighbours[0] != neighbours[1]).any() or cosines.min() < 0.9)


def _other_objects(then: Array, now: Array) -> bool:
    """Return whether a confident box of one side has none of its class on the other."""

    def overlap(a: Array, b: Array) -> float:
        low = np.maximum(a[:2] - a[2:4] / 2, b[:2] - b[2:4] / 2)
        common = (np.minimum(a[:2] + a[2:4] / 2, b[:2] + b[2:4] / 2) - low).clip(0).prod()
        return float(common / (a[2:4].prod() + b[2:4].prod() - common))

    def lost(ours: Array, theirs: Array) -> bool:
        return any(
            not any(
                overlap(ours[row], box) > 0.5 for box in theirs if box[4 + label] > CONFIDENT / 2
            )
            for row, label in np.argwhere(ours[:, 4:] > CONFIDENT)
        )

    return lost(then[0], now[0]) or lost(now[0], then[0])


CLASSIFIER = Task(
    "classifier", networks.Classifier, lambda: photos(("chelsea", "coffee")), _other_class
)
DETECTOR = Task("detector", networks.Detector, photos, _other_objects)
SEGMENTER = Task("per-pixel", networks.Segmenter, photos, _other_pixels)
ENCODER = Task("text encoder", networks.Encoder, _sentences, _other_meaning)
LANGUAGE = Task("language model", networks.LanguageModel, _prompts, _other_next_token)
SENTIMENT = Task("sentiment", networks.Sentiment, _sentences, _other_class)
TASKS = (CLASSIFIER, DETECTOR, SEGMENTER, ENCODER, LANGUAGE, SENTIMENT)
