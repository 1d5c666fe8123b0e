"""Traces Hugging Face models, which return objects that TorchScript cannot hold."""

import warnings
from typing import Any

import torch


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: torch.Tensor) -> Any:
        return self.model(features, return_dict=False)[0]


def trace(model: torch.nn.Module, *example: torch.Tensor) -> Any:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # deprecations, and notes on sizes that the trace fixes
        return torch.jit.trace(model.eval(), example, check_trace=False)
