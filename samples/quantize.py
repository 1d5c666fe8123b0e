"""ResNet-18 from float32 to int8 on ExecuTorch, calibrated well and badly.

`python -m samples.quantize` writes a page for each comparison, with the photos and both answers.
"""

from collections.abc import Iterable
from typing import Any

import torch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from torchao.quantization.pt2e import quantize_pt2e  # type: ignore[import-untyped]
from transformers import AutoModelForImageClassification

import bundler
import inflaters
from bundler.lowering.xnnpack import lower, quiet
from samples.common import MEAN, STD, command, output, photo
from samples.pretrained import FirstOutput

NAME = "microsoft/resnet-18"
PHOTOS = ("chelsea", "coffee", "rocket")
CALIBRATION = ("astronaut", "camera", "coins", "immunohistochemistry")


def exported(model: torch.nn.Module) -> Any:
    with quiet():
        return torch.export.export(model, (photo(),))


def quantized(model: torch.nn.Module, calibration: Iterable[torch.Tensor]) -> Any:
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    with quiet(), torch.no_grad():
        quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
        observed = quantize_pt2e.prepare_pt2e(exported(model).module(), quantizer)
        for picture in calibration:
            observed(picture)
        return quantize_pt2e.convert_pt2e(observed)


def main() -> None:
    model = FirstOutput(AutoModelForImageClassification.from_pretrained(NAME)).eval()
    samples = [bundler.Sample((inflaters.image(photo(name)),), name=name) for name in PHOTOS]
    original = output("resnet18.pte")
    bundler.save(bundler.bundle(lower({"forward": exported(model)}), samples), original)
    good = [photo(name) for name in CALIBRATION]
    bad = [(picture * STD + MEAN) * 255 for picture in good]  # pixels that nobody normalised
    for name, calibration, status in (("good", good, 0), ("bad", bad, 1)):
        path = output(f"resnet18_{name}.pte")
        lower({"forward": exported(quantized(model, calibration))}).save(path)
        options = "--check", "top1", "--processes", "4", "--seconds", "1"
        command("compare", original, path, *options, "-o", path.with_suffix(".html"), status=status)


if __name__ == "__main__":
    main()
