"""A classifier of scikit-learn's digits in float32 and in int8, calibrated well and badly.

`python -m samples.digits` writes the three models and a data set, and chooses between them.
"""

import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits  # type: ignore[import-untyped]
from torch import nn

import bundler
from samples.common import command, output

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SPEC = """classes = "classes.txt"

[[sample]]
inputs = ["val/*/*.png,channels=gray"]
label = "{folder}"
"""


def write_data_set(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """Write every other digit as a PNG in the folder of its class. Return the rest, to train on."""
    digits = load_digits()
    pixels = (digits.images * 255 / 16).round().astype(np.uint8)
    for number in range(1, len(pixels), 2):
        path = folder / "val" / NAMES[digits.target[number]] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[number]).save(path)
    (folder / "classes.txt").write_text("\n".join(NAMES))
    (folder / "val.toml").write_text(SPEC)
    return torch.from_numpy(pixels[::2, None]) / 255, torch.from_numpy(digits.target[::2])


def trained(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU()
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 10))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for batch in torch.randint(len(images), (200, 64)):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images[batch]), labels[batch]))
        optimizer.step()
    return model.eval()


def write_models(folder: Path, model: nn.Module, images: torch.Tensor) -> list[Path]:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from executorch.exir import to_edge_transform_and_lower
    from torchao.quantization.pt2e import quantize_pt2e  # type: ignore[import-untyped]

    paths, example = [], (images[:1],)
    # The bad one is calibrated on pixels that nobody scaled.
    for name, scale in (("float", None), ("int8", 1), ("int8_bad", 255)):
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.export.export(model, example)
            if scale:
                config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
                quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
                observed = quantize_pt2e.prepare_pt2e(program.module(), quantizer)
                for image in images[:50]:
                    observed(image[None] * scale)
                program = torch.export.export(quantize_pt2e.convert_pt2e(observed), example)
        paths.append(folder / f"{name}.pte")
        bundler.save(
            to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]), paths[-1]
        )
    return paths


def main() -> None:
    folder = output("digits")
    images, labels = write_data_set(folder)
    models = write_models(folder, trained(images, labels), images)
    limits = "--min-agreement", "97%", "--max-accuracy-drop", "1%"
    page = folder / "choice.html"
    command("compare", *models, "--data", folder / "val.toml", *limits, "-o", page, status=1)


if __name__ == "__main__":
    main()
