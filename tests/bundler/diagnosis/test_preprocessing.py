"""`diagnose --input` names what an app did differently to an image or to audio."""

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import bundler
from bundler.diagnosis.preprocessing import check_input
from inflaters.errors import Error
from mobile_runtime.api import MadeCall
from tests.support.commands import run

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
CAT = Image.fromarray(data.chelsea())


def pixels(box=(75, 0, 375, 300), size=(64, 64), how=Image.BILINEAR):
    return np.asarray(CAT.crop(box).resize(size, how)) / 255


def planar(image):
    return image.transpose(2, 0, 1)[None].astype("float32")


def normal(image):
    return planar((image - MEAN) / STD)


def mistakes(path, dumped, sample):
    dumped.tofile(path) if path.suffix == ".bin" else np.save(path, dumped)
    calls = [
        MadeCall("forward", (torch.tensor(x.copy()),), "") for x in (np.zeros_like(sample), sample)
    ]
    return check_input(path, calls).mistakes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dumped", "kinds", "words"),
    [
        (normal(pixels()), [], ""),
        (planar(pixels() * 255), ["range"], "has values from 0 to 255, and the sample has Image"),
        (planar(pixels()), ["normalization"], "has values from 0 to 1"),
        (planar(pixels() * 2 - 1), ["normalization"], "from -1 to 1"),
        (planar(pixels() * 3 + 7), ["normalization"], "normalized differently"),
        (normal(pixels()[..., ::-1]), ["channel-order"], "BGR"),
        (normal(pixels())[:, ::-1], ["channel-order"], "BGR"),
        (normal(pixels()).transpose(0, 2, 3, 1), ["layout"], "laid out as NHWC"),
        (normal(np.rot90(pixels(), -1)), ["orientation"], "90° clockwise"),
        (normal(pixels()[:, ::-1]), ["orientation"], "left to right"),
        (normal(pixels()[::-1]), ["orientation"], "upside down"),
        (normal(pixels((94, 19, 356, 281))), ["crop"], "88% of the sample's width"),
        (normal(pixels((0, 0, 451, 300))), ["crop"], "150% of the sample's width and 100%"),
        (normal(pixels(how=Image.NEAREST)), ["resize"], "resize filter"),
        (normal(np.random.default_rng(0).random((64, 64, 3))), ["unrecognised"], "like no sample"),
        (
            (pixels()[..., ::-1] * 255).round().astype("uint8"),
            ["layout", "channel-order", "range"],
            "",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_the_mistake_in_an_image_is_named(tmp_path, dumped, kinds, words):
    found = mistakes(tmp_path / "dump.bin", dumped, normal(pixels()))
    assert [mistake.kind for mistake in found] == kinds
    assert words in " ".join(mistake.message for mistake in found)


def test_an_image_of_another_size_is_named(tmp_path):
    found = mistakes(tmp_path / "dump.npy", normal(pixels(size=(80, 80))), normal(pixels()))
    assert [x.message for x in found] == ["The input is 80x80 pixels, and the sample 64x64"]


def sweep(rate, start=0.0):
    return (0.5 * np.sin(3000 * (np.arange(rate // 2) / rate + start) ** 2)).astype("float32")


@pytest.mark.parametrize(
    ("dumped", "kinds"),
    [
        (sweep(16000), []),
        ((sweep(16000) * 32768).astype("int16"), ["range"]),
        (sweep(48000), ["rate"]),
        (sweep(16000, 0.01), ["shift"]),
    ],
)
def test_the_mistake_in_audio_is_named(tmp_path, dumped, kinds):
    assert [x.kind for x in mistakes(tmp_path / "dump.bin", dumped, sweep(16000)[None])] == kinds


def test_a_dump_that_fits_no_input_is_refused(tmp_path):
    with pytest.raises(Error, match="fits no input"):
        mistakes(tmp_path / "dump.bin", np.ones(77, "float32"), normal(pixels()))


@pytest.mark.slow
def test_the_command_fails_only_for_a_wrong_input(inside):
    sample = bundler.Sample((torch.tensor(normal(pixels())),), name="cat")
    bundler.save(bundler.bundle(torch.jit.script(torch.nn.ReLU()), [sample], limit=None), "m.ptl")
    np.save("right.npy", normal(pixels()))
    np.save("wrong.npy", normal(pixels()[..., ::-1]))
    assert "forward['cat']" in run("diagnose", "m.ptl", "--input", "right.npy").stdout
    assert "(BGR)" in run("diagnose", "m.ptl", "--input", "wrong.npy", status=1).stdout
