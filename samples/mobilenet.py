"""A small MobileNet-style model with two methods, in TorchScript: bundled, verified and timed."""

import warnings

import torch
from torch import nn

import bundler
import inflaters
from samples.common import inspect_verify_bench, output, photo


def block(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    """A depthwise convolution, then a pointwise one."""
    return nn.Sequential(
        nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs, bias=False),
        nn.BatchNorm2d(inputs),
        nn.ReLU6(),
        nn.Conv2d(inputs, outputs, 1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU6(),
    )


class TinyMobileNet(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, width, 3, 2, 1),
            block(width, 2 * width, 2),
            block(2 * width, 4 * width, 2),
            block(4 * width, 8 * width, 2),
        )
        self.classifier = nn.Linear(8 * width, 100)
        for layer in self.features.modules():
            if isinstance(layer, nn.Conv2d):  # keeps the signal alive in this untrained model
                nn.init.kaiming_normal_(layer.weight)

    @torch.jit.export
    def embed(self, image: torch.Tensor) -> torch.Tensor:
        return self.features(image).mean([2, 3])  # type: ignore[no-any-return]

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.embed(image))  # type: ignore[no-any-return]


def main() -> None:
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        model = torch.jit.script(TinyMobileNet().eval())
    bundled = bundler.bundle(
        model,
        {
            "forward": [
                (torch.zeros(1, 3, 224, 224),),
                bundler.Sample((inflaters.image(photo()),), name="cat", note="daylight"),
            ],
            "embed": [(inflaters.randn(1, 3, 224, 224),)],
        },
    )
    path = output("mobilenet.ptl")
    bundler.save(bundled, path)
    inspect_verify_bench(path)


if __name__ == "__main__":
    main()
