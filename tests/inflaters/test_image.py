"""`inflaters.image` reaches its quality, in every form that pictures come in."""

import math

import numpy as np
import pytest
import torch

import bundler
import inflaters
import mobile_runtime
from samples.common import MEAN, STD, normalised, photo
from tests.support import inputs
from tests.support.models import Identity, Net, script
from tests.support.payloads import payload
from tests.support.saving import regenerate, saved
from tests.support.values import facts

PICTURES = inputs.pictures()
PIXELS = torch.from_numpy(np.array(PICTURES["chelsea"]))  # rows, columns, channels
CHW = PIXELS.permute(2, 0, 1).contiguous()


def pixels_of(x):
    return (x.float() * STD + MEAN) * 255


FORMS = {  # the tensor, and the way back to levels from 0 to 255
    "uint8, channels last": (PIXELS, lambda x: x),
    "uint8, channels first": (CHW, lambda x: x),
    "grey": (PIXELS[..., 0], lambda x: x),
    "grey, odd size": (CHW[None, :1, :101, :77] / 255, lambda x: x * 255),
    "alpha": (torch.cat([PIXELS, PIXELS[..., :1].flip(0)], -1)[None], lambda x: x),
    "minus one to one": (PIXELS[None].double() / 127.5 - 1, lambda x: x * 127.5),
    "normalised": (photo(), pixels_of),
    "memory format": (photo().to(memory_format=torch.channels_last), pixels_of),
    "half": (photo().half(), pixels_of),
    "bfloat16": (photo().bfloat16(), pixels_of),
    "resized as floats": (torch.nn.functional.interpolate(photo(), 150, mode="bicubic"), pixels_of),
    "posterised": (CHW // 8 * 8 / 255, lambda x: x * 255),
    "expanded": (photo().expand(2, -1, -1, -1), pixels_of),
    "video": (torch.stack([CHW, CHW.flip(1)])[None, :, :, :64], lambda x: x),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reaches_the_quality(form):
    x, to_pixels = FORMS[form]
    bundled = bundler.bundle(script(Identity()), [(inflaters.image(x),)])  # compares with NumPy
    (decoded,) = bundled.get_bundled_input_for_forward(0)
    assert facts(decoded)[:3] == facts(x)[:3]
    assert 38 <= inputs.psnr(to_pixels(decoded), to_pixels(x)) < 43
    assert payload(bundled) < x.numel() / 4


@pytest.mark.parametrize("psnr", [20, 30, 45, 52])
def test_each_picture_of_a_batch_reaches_the_quality(psnr):
    batch = torch.cat([photo(size=96), photo("coffee", 96)])
    decoded = regenerate(inflaters.image(batch, psnr=psnr))
    assert min(map(inputs.psnr, pixels_of(decoded), pixels_of(batch))) >= psnr


@pytest.mark.slow
def test_photos_are_25_times_smaller_than_raw_and_no_larger_than_jpeg():
    model, total = script(Identity()), 0
    for picture in PICTURES.values():
        bundled = bundler.bundle(model, [(inflaters.image(normalised(picture)),)], expect=None)
        total += len(saved(bundled)) - len(saved(model))
        assert payload(bundled) <= inputs.smallest_jpeg(picture, 38)
    assert total < len(PICTURES) * 602_112 / 25


@pytest.mark.parametrize(
    ("x", "psnr"), [(CHW, 90), (CHW[:, :1, :1], 38), (torch.zeros(3, 50, 50), 38)]
)
def test_where_every_bit_costs_no_more_it_is_kept(x, psnr):
    assert facts(regenerate(inflaters.image(x, psnr))) == facts(x)


@pytest.mark.slow
def test_expected_outputs_come_from_the_decoded_picture(ptl):
    bundler.save(bundler.bundle(script(Net()), [(inflaters.image(photo(), 20),)], rtol=1e-5), ptl)
    assert mobile_runtime.verify(ptl).complete


@pytest.mark.parametrize(
    ("x", "psnr", "words"),
    [
        (torch.rand(3, 64, 64), 80, r"forward\[0\].x reaches 5\d.\d dB at most.*exact"),
        (CHW, 0, "psnr above 0"),
        (CHW.long(), 38, "it is int64"),
        (torch.ones(9), 38, "no rows and columns"),
        (torch.full((9, 9), math.nan), 38, "NaN"),
    ],
)
def test_what_cannot_be_reached_says_why(x, psnr, words):
    with pytest.raises(bundler.Error, match=words):
        regenerate(inflaters.image(x, psnr))
