"""ResNet-18 from float32 to int8 on ExecuTorch, calibrated well and badly.

`python -m samples.quantize` writes a page for each comparison, with the photos and both answers.
It quantizes by hand, as `bundler.export` would refuse the badly calibrated model.
"""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization.pt2e import quantize_pt2e  # type: ignore[import-untyped]
from transformers import AutoModelForImageClassification

import bundler
import inflaters
from samples.common import MEAN, STD, command, output, photo
from samples.pretrained import FirstOutput

NAME = "microsoft/resnet-18"
PHOTOS = ("chelsea", "coffee", "rocket")
CALIBRATION = ("astronaut", "camera", "coins", "immunohistochemistry")


def lowered(model: torch.nn.Module) -> Any:
    return to_edge_transform_and_lower(exported(model), partitioner=[XnnpackPartitioner()])


def exported(model: torch.nn.Module) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return torch.export.export(model, (photo(),))


def quantized(model: torch.nn.Module, calibration: Iterable[torch.Tensor]) -> Any:
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
        observed = quantize_pt2e.prepare_pt2e(exported(model).module(), quantizer)
        for picture in calibration:
            observed(picture)
        return quantize_pt2e.convert_pt2e(observed)


def main() -> None:
    model = FirstOutput(AutoModelForImageClassification.from_pretrained(NAME)).eval()
    samples = [bundler.Sample((inflaters.image(photo(name)),), name=name) for name in PHOTOS]
    original = output("resnet18.pte")
    bundler.save(bundler.export(model, samples=samples, mode="executorch"), original)
    good = [photo(name) for name in CALIBRATION]
    bad = [(picture * STD + MEAN) * 255 for picture in good]  # pixels that nobody normalised
    for name, calibration, status in (("good", good, 0), ("bad", bad, 1)):
        path = output(f"resnet18_{name}.pte")
        bundler.save(lowered(quantized(model, calibration)), path)
        options = "--check", "top1", "--processes", "4", "--seconds", "1"
        command("compare", original, path, *options, "-o", path.with_suffix(".html"), status=status)


if __name__ == "__main__":
    main()
