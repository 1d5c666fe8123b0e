"""A voice detector that streams a clip, and a twin that forgets: `python -m samples.silero`."""

import importlib.metadata
import warnings
from typing import Any

import torch

import bundler
from samples.common import RECORDING, command, output

RATE, CHUNK = "16000", "512"


class Forgetful(torch.nn.Module):
    """Zeroes the state before each call, which a sample of one call cannot notice."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor, sr: int) -> torch.Tensor:
        self.model.reset_states()
        speech: torch.Tensor = self.model(x, sr)
        return speech


def main() -> None:
    package = importlib.metadata.distribution("silero-vad")
    model = str(package.locate_file("silero_vad/data/silero_vad.jit"))
    path, twin = output("silero.pt"), output("forgetful.pt")
    clip = f"{RECORDING},rate={RATE}"
    command("add", model, "-i", clip, "-i", RATE, "--chunk", CHUNK, "-o", path)
    command("verify", path)
    command("bench", path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated
        bundler.save(torch.jit.script(Forgetful(torch.jit.load(model)).eval()), twin)
    command("verify", twin, "--samples", path, status=1)


if __name__ == "__main__":
    main()
