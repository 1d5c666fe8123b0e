"""`compare --data` on JPEG files, beside a bare Python loop with the same models and preprocessing.

Usage: python -m benchmarks.data [IMAGES]
"""

import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from skimage import data

from benchmarks import measure
from samples.mobilenet import TinyMobileNet

ROUNDS = 3
_PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")
_BARE = """
import glob, sys
import numpy as np, torch
from PIL import Image
from torch.jit.mobile import _load_for_lite_interpreter

torch.set_num_threads(1)
old, new = map(_load_for_lite_interpreter, sys.argv[1:3])
mean, std, same = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225]), 0
for path in sorted(glob.glob(sys.argv[3])):
    image = Image.open(path).convert("RGB").resize((224, 224), Image.BILINEAR)
    pixels = (np.asarray(image, np.float32) / 255 - mean) / std
    x = torch.from_numpy(pixels.transpose(2, 0, 1).copy())[None]
    with torch.no_grad():
        same += int(old(x).argmax() == new(x).argmax())
"""
# What `compare` does before it times the two. The memory is that of the process that reads.
_PASS = """
import resource, sys
from pathlib import Path
from bundler.data.runs import DataOptions, SharedData
from mobile_runtime.data import Setting
from mobile_runtime.formats import open_model
from mobile_runtime.host import parse_devices
from mobile_runtime.support import silent

with open_model(sys.argv[1]) as old, open_model(sys.argv[2]) as new:
    data = SharedData(DataOptions.of(sys.argv[3], None, None), [old, new], None, None)
    setting = Setting(parse_devices("local", None), 1, (), (), 60, silent)
    data.run_for(0, gives_sample=False).run(setting)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
Path(sys.argv[3]).with_suffix(".memory").write_text(str(peak))
"""


def write_data_set(folder: Path, count: int) -> Path:
    """Write photos of 500 by 375 pixels, the usual size in ImageNet, and return their spec."""
    images = folder / f"{count}"
    images.mkdir()
    for number in range(count):
        path = images / f"{number}.jpg"
        if number < len(_PHOTOS):
            Image.fromarray(getattr(data, _PHOTOS[number])()).resize((500, 375)).save(
                path, quality=90
            )
        else:
            path.hardlink_to(images / f"{number % len(_PHOTOS)}.jpg")
    spec = images.with_suffix(".toml")
    spec.write_text(
        f'[[sample]]\ninputs = ["{count}/*.jpg,resize=224x224,normalize=imagenet"]\nlabel = 0\n'
    )
    return spec


def cost(command: Sequence[object]) -> tuple[float, float, int]:
    """Return the seconds that Python takes for this, those of all its processes, and its memory."""
    before = sum(os.times()[2:4])
    seconds, memory = measure.process([sys.executable, *command])
    return seconds, sum(os.times()[2:4]) - before, memory


def main() -> None:
    measure.start()
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = [folder / "old.ptl", folder / "new.ptl"]
        for path in models:
            path.write_bytes(measure.stock_lite_saver(torch.jit.script(TinyMobileNet(32).eval())))
        small, large = write_data_set(folder, count), write_data_set(folder, 10 * count)
        brief = "--processes", "2", "--runs", "5"
        commands: dict[str, list[object]] = {
            "a bare loop": ["-c", _BARE, *models, folder / f"{count}/*.jpg"],
            "the data set's pass": ["-c", _PASS, *models, small],
            "compare, with brief timing": [
                "-m",
                "bundler",
                "compare",
                *models,
                "--data",
                small,
                *brief,
            ],
        }
        rounds = [[cost(command) for command in commands.values()] for _ in range(ROUNDS)]
        rows = [
            (
                title,
                f"{count / statistics.median(x[at][0] for x in rounds):.0f}",
                f"{statistics.median(x[0][0] / x[at][0] for x in rounds):.2f}",
                f"{statistics.median(x[0][1] / x[at][1] for x in rounds):.2f}",
            )
            for at, title in enumerate(commands)
        ]
        measure.report(
            (f"{count:,} images, two models", "images/s", "against the loop", "by CPU time"), rows
        )
        workers = rounds[0][1][2], cost(["-c", _PASS, *models, large])[2]
        hosts = (1024 * int(x.with_suffix(".memory").read_text()) for x in (small, large))
        memory = [
            (size, f"{host / 1e6:.0f} MB", f"{worker / 1e6:.0f} MB")
            for size, host, worker in zip((count, 10 * count), hosts, workers, strict=True)
        ]
        measure.report(("images", "peak memory of the host", "of the largest process"), memory)


if __name__ == "__main__":
    main()
