"""Pretrained ResNet-50 with a real photo, and then the same on ExecuTorch."""

from typing import Any

from transformers import AutoModelForImageClassification

import bundler
import inflaters
from samples.common import command, inspect_verify_bench, output, photo
from samples.pretrained import FirstOutput, trace


def traced() -> Any:
    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return trace(FirstOutput(model), photo())


def main() -> None:
    samples = [
        bundler.Sample((inflaters.exact(photo("chelsea")),), name="cat"),
        bundler.Sample((inflaters.image(photo("coffee")),), name="coffee"),
        bundler.Sample((inflaters.randn(1, 3, 224, 224),), name="noise"),
    ]
    path = output("resnet50.ptl")
    bundler.save(bundler.bundle(traced(), samples), path)
    inspect_verify_bench(path)
    command("convert", path, "-o", path.with_suffix(".pte"))
    command("compare", path, path.with_suffix(".pte"), "--sample", "cat", "--processes", "4")


if __name__ == "__main__":
    main()
