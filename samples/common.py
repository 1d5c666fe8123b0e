"""What the examples share: real inputs, and the three commands that each of them ends with."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
from PIL import Image, ImageOps
from skimage import data

OUTPUT = Path("build")
RECORDINGS = Path("/usr/share/sounds/alsa")  # from the package alsa-utils
RECORDING = RECORDINGS / "Front_Center.wav"
MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]


def normalised(picture: Image.Image) -> torch.Tensor:
    """As a 1x3xHxW tensor, the way that ImageNet models take it."""
    pixels = torch.from_numpy(np.array(picture)).permute(2, 0, 1).contiguous() / 255
    return ((pixels - MEAN) / STD)[None]


def photo(name: str = "chelsea", size: int = 224) -> torch.Tensor:
    """One of scikit-image's photos."""
    picture = Image.fromarray(getattr(data, name)()).convert("RGB")
    return normalised(ImageOps.fit(picture, (size, size)))


def speech(path: Path = RECORDING, rate: int = 16_000) -> torch.Tensor:
    """A recording as floats, just as they would be read from a 16-bit mono file of this rate."""
    from scipy import signal  # which takes a second to import

    if not path.exists():
        sys.exit(f"{path} is missing. Install alsa-utils, or name a recording of your own.")
    sound, own_rate = soundfile.read(path, always_2d=True)
    resampled = signal.resample_poly(sound.mean(axis=1), rate, own_rate)
    return torch.from_numpy(np.rint(resampled * 2**15)).short() / 2**15


def output(name: str) -> Path:
    OUTPUT.mkdir(exist_ok=True)
    return OUTPUT / name


def command(*words: str | Path, status: int = 0) -> None:
    """Run a command, and stop unless it exits with `status`."""
    print("\n$ model-bundler", *words, flush=True)
    found = subprocess.run([sys.executable, "-m", "bundler", *words]).returncode
    if found != status:
        sys.exit(f"The command exited with {found}, where {status} was expected.")


def inspect_verify_bench(path: Path) -> None:
    for name in ("inspect", "verify", "bench"):
        command(name, path)
