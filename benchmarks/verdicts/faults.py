"""Mistakes that people make when they port a model: in its inputs, its layers or its outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from benchmarks.verdicts import tasks
from samples.common import MEAN, STD

Change = Callable[[torch.Tensor], torch.Tensor]


def _same(x: torch.Tensor) -> torch.Tensor:
    return x


@dataclass(frozen=True)
class Fault:
    name: str
    inputs: Change = _same
    model: Callable[[Any], None] | None = None  # changes the float model in place
    outputs: Change = _same
    calibration: Change | None = None  # of the pictures that static quantization observes


def _weighted(block: nn.Module) -> list[Any]:
    return [part for part in block.modules() if isinstance(part, nn.Linear | nn.Conv2d)]


def _drop_layer(model: Any) -> None:
    del model.blocks[len(model.blocks) - 2]


def _swap_layers(model: Any) -> None:
    model.blocks[1], model.blocks[2] = model.blocks[2], model.blocks[1]


def _transpose_weight(model: Any) -> None:
    weights = (part.weight for part in _weighted(model.blocks[1]))
    square = next(weight for weight in weights if weight.shape[0] == weight.shape[1])
    square.data = square.data.transpose(0, 1).contiguous()


def _forget_weight(model: Any) -> None:
    torch.manual_seed(0)
    _weighted(model.blocks[-1])[-1].reset_parameters()


def _wrong_epsilon(model: Any) -> None:
    for part in model.modules():
        if isinstance(part, nn.LayerNorm | nn.BatchNorm2d):
            part.eps = 0.1


def _swap_best_with(rank: int) -> Change:
    def swap(logits: torch.Tensor) -> torch.Tensor:
        order = logits.reshape(-1, logits.shape[-1])[-1].argsort(descending=True)
        pair = order[[0, rank]]
        logits[..., pair] = logits[..., pair.flip(0)]
        return logits

    return swap


def _lose_box(rows: torch.Tensor) -> torch.Tensor:
    rows[0, rows[0, :, 4:].amax(1).argmax(), 4:] = 0
    return rows


def _in_columns(columns: slice, change: Change) -> Change:
    def apply(rows: torch.Tensor) -> torch.Tensor:
        rows[..., columns] = change(rows[..., columns])
        return rows

    return apply


def _spoil_region(change: Change) -> Change:
    def apply(maps: torch.Tensor) -> torch.Tensor:
        maps[..., 100:132, 60:92] = change(maps[..., 100:132, 60:92])
        return maps

    return apply


def _swap_first_two(x: torch.Tensor, axis: int) -> torch.Tensor:
    return x.index_select(axis, torch.tensor([1, 0, *range(2, x.shape[axis])]))


_LAYERS = (
    Fault("a dropped layer", model=_drop_layer),
    Fault("two layers swapped", model=_swap_layers),
    Fault("a transposed weight", model=_transpose_weight),
    Fault("a weight not loaded", model=_forget_weight),
    Fault("a wrong epsilon", model=_wrong_epsilon),
)
_PICTURES = (
    Fault("BGR for RGB", inputs=lambda x: x.flip(1)),
    Fault("not normalised", inputs=lambda x: x * STD + MEAN),
    Fault("height and width swapped", inputs=lambda x: x.transpose(2, 3).contiguous()),
)
_TEXT = (
    Fault("token ids off by one", inputs=lambda ids: ids + (ids != 0)),
    Fault("text cut short", inputs=lambda ids: ids * (torch.arange(ids.shape[1]) < 6)),
)
_CLASSES = (
    Fault("best two classes swapped", outputs=_swap_best_with(1)),
    Fault("best class swapped with the 500th", outputs=_swap_best_with(499)),
    Fault("labels off by one", outputs=lambda logits: logits.roll(1, -1)),
)
CALIBRATIONS = (
    Fault("calibrated on dim pictures", calibration=lambda x: x / 10),
    Fault("calibrated on 0 to 255", calibration=lambda x: (x * STD + MEAN) * 255),
)
FAULTS = {
    tasks.CLASSIFIER: (*_LAYERS, *_PICTURES, *_CLASSES),
    tasks.DETECTOR: (
        *_LAYERS,
        *_PICTURES,
        Fault("a lost box", outputs=_lose_box),
        Fault("all scores zero", outputs=_in_columns(slice(4, None), torch.zeros_like)),
        Fault("labels off by one", outputs=_in_columns(slice(4, None), lambda x: x.roll(1, -1))),
        Fault("x and y swapped", outputs=_in_columns(slice(4), lambda x: x[..., [1, 0, 3, 2]])),
    ),
    tasks.SEGMENTER: (
        *_LAYERS,
        *_PICTURES,
        Fault("two classes swapped", outputs=lambda maps: _swap_first_two(maps, 1)),
        Fault("a region zeroed", outputs=_spoil_region(torch.zeros_like)),
        Fault("a region's classes reversed", outputs=_spoil_region(lambda x: x.flip(1))),
        Fault("shifted by four pixels", outputs=lambda maps: maps.roll(4, -1)),
    ),
    tasks.ENCODER: (
        *_LAYERS,
        *_TEXT,
        Fault("padding not masked", inputs=lambda ids: ids.where(ids != 0, 1)),
        Fault("two sentences swapped", outputs=lambda x: _swap_first_two(x, 0)),
        Fault("a quarter of each vector lost", outputs=_in_columns(slice(96), torch.zeros_like)),
    ),
    tasks.LANGUAGE: (*_LAYERS, *_TEXT, *_CLASSES),
    tasks.SENTIMENT: (
        *_LAYERS,
        *_TEXT,
        Fault("two classes swapped", outputs=lambda logits: logits.flip(-1)),
        Fault("sentences in reverse order", outputs=lambda logits: logits.flip(0)),
    ),
}
