"""Pictures and sound become the right tensors."""

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

from tests.support.sources import PIXELS

pytestmark = pytest.mark.usefixtures("inside")

CHW = torch.from_numpy(PIXELS).permute(2, 0, 1)[None] / 255


def test_a_picture_is_turned_as_its_exif_says(read):
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was held upright
    Image.fromarray(np.rot90(PIXELS)).save("cat.JPG", "PNG", exif=exif)
    assert torch.equal(read("cat.JPG"), CHW)


def test_pictures_in_every_mode(read):
    grey = PIXELS[..., 0]
    paletted = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    paletted.putpalette(PIXELS.tobytes())
    cmyk = Image.frombytes("CMYK", (8, 6), np.dstack([255 - PIXELS, 0 * grey]).tobytes())
    for picture, name, expected in [
        (paletted, "p.png", CHW),
        (cmyk, "c.tiff", CHW),
        (Image.fromarray(np.dstack([PIXELS, grey])), "a.png", CHW),
        (Image.fromarray(grey), "g.png", CHW[:, [0, 0, 0]]),
        (
            Image.fromarray(grey.astype(np.uint16) * 256 + 7),
            "16.png",
            (CHW[:, [0, 0, 0]] * 255 * 256 + 7) / 65535,
        ),
    ]:
        picture.save(name)
        torch.testing.assert_close(read(name), expected, atol=2e-7, rtol=0)


def test_preparing_a_picture(read):
    Image.fromarray(PIXELS).save("x.png")
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    expected = (CHW[..., 1:5, 2:6] - mean[:, None, None]) / std[:, None, None]
    assert torch.equal(read("x.png,crop=4,normalize=imagenet"), expected)
    assert torch.equal(read("x.png,crop=4,mean=0.485,0.456,0.406,std=0.229,0.224,0.225"), expected)
    assert read("x.png,layout=hwc,dtype=uint8,channels=bgr").tolist() == PIXELS[..., ::-1].tolist()
    assert read("x.png,resize=12,channels=grey").shape == (1, 1, 12, 16)
    assert read("x.png,resize=5x7,memory_format=channels_last").stride() == (105, 1, 21, 3)
    exact, lossy = read("x.png,resize=99"), read("x.png,resize=99,psnr=30")
    assert 0 < (exact - lossy).square().mean() <= 10**-3


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [("WAV", "PCM_U8"), ("WAV", "PCM_16"), ("WAV", "PCM_24"), ("WAV", "FLOAT"), ("FLAC", "PCM_16")],
)
def test_sound_in_every_depth(read, kind, subtype):
    left, right = [0.5, -0.25, 0.0], [0.25, 0.25, -1.0]
    soundfile.write("x.dat", np.array([left, right]).T, 8000, subtype, format=kind)
    assert read("x.dat,channels=2").tolist() == [left, right]
    assert read("x.dat,start=1,length=0.5ms").tolist() == [[0, -0.5, 0, 0]]


def test_sound_is_resampled(read):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate) / 2

    soundfile.write("x.wav", tone(44_100), 44_100)
    assert np.abs(read("x.wav,rate=16000")[0].numpy() - tone(16_000))[99:-99].max() < 1e-3
