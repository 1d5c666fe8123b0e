"""What the examples share: a real photo, and the three commands that each of them ends with."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from skimage import data

OUTPUT = Path("build")


def photo(name: str = "chelsea", size: int = 224) -> torch.Tensor:
    """One of scikit-image's photos as a 1x3xSIZExSIZE tensor, normalised as for ImageNet."""
    picture = ImageOps.fit(Image.fromarray(getattr(data, name)()).convert("RGB"), (size, size))
    pixels = torch.from_numpy(np.array(picture)).permute(2, 0, 1).contiguous() / 255
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    return ((pixels - mean[:, None, None]) / std[:, None, None])[None]


def output(name: str) -> Path:
    OUTPUT.mkdir(exist_ok=True)
    return OUTPUT / name


def inspect_verify_bench(path: Path) -> None:
    for command in ("inspect", "verify", "bench"):
        print(f"\n$ model-bundler {command} {path}", flush=True)
        subprocess.run([sys.executable, "-m", "bundler", command, path], check=True)
