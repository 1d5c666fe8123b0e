"""Pictures are resized and normalised as the model's own preprocessing does it."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import bundler
from tests.support.commands import python
from tests.support.sources import PIXELS, write

pytestmark = pytest.mark.usefixtures("inside")

# Resized for the models below, its sides leave odd margins, which libraries round differently.
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (301, 457, 3), np.uint8))


def values(path, **options):
    return torch.from_numpy(bundler.read_input(path, **options).value.array)


@pytest.mark.parametrize("method", ["nearest-exact", "bilinear", "bicubic"])
def test_interpolation_agrees_with_torch(read, method):
    Image.fromarray(PIXELS // 2 + 64).save("x.png")  # so that bicubic overshoot is not clipped
    pixels = torch.from_numpy(PIXELS // 2 + 64).permute(2, 0, 1)[None].float()
    smooth = method != "nearest-exact"
    expected = torch.nn.functional.interpolate(pixels, (4, 13), mode=method, antialias=smooth)
    found = read(f"x.png,resize=4x13,normalize=none,interpolation={method.split('-')[0]}")
    torch.testing.assert_close(found, expected, rtol=0, atol=1.1 if smooth else 0)


def test_a_letterbox_keeps_the_whole_picture_between_bars(read):
    Image.fromarray(PIXELS).save("x.png")
    found = read("x.png,letterbox=9x8,layout=hwc,dtype=uint8")
    assert found.tolist() == np.pad(PIXELS, [(1, 2), (0, 0), (0, 0)], constant_values=114).tolist()
    found = read("x.png,letterbox=12x18,fill=0,interpolation=nearest,layout=hwc,dtype=uint8")
    doubled = PIXELS.repeat(2, 0).repeat(2, 1)
    assert found.tolist() == np.pad(doubled, [(0, 0), (1, 1), (0, 0)]).tolist()
    assert read("x.png,letterbox=4,channels=rgba")[0, 3].min() == 1


def test_clip_alone_stays_bilinear_and_says_so(read):
    Image.fromarray(PIXELS).save("x.png")
    bilinear = read("x.png,resize=4,normalize=clip,interpolation=bilinear")
    assert not read.context.notes
    assert read("x.png,resize=4,normalize=clip").equal(bilinear)
    assert "interpolation=bicubic" in next(iter(read.context.notes))


def test_a_preprocessor_stands_for_the_options_that_are_not_set(read):
    Image.fromarray(PIXELS).save("x.png")
    config = {"image_processor_type": "CLIPImageProcessor", "size": {"shortest_edge": 6}}
    config |= {"crop_size": 5, "image_mean": [0.25, 0.5, 0.75], "image_std": 0.5}
    write("preprocessor_config.json", json.dumps(config))
    middle = torch.from_numpy(PIXELS[:5, 1:6])
    expected = (middle / 255 - torch.tensor([0.25, 0.5, 0.75])) / 0.5
    assert read("x.png,preprocessor=.,layout=hwc").equal(expected)
    assert read("x.png,preprocessor=.,layout=hwc,channels=bgr").equal(expected.flip(2))
    assert read("x.png,preprocessor=.,layout=hwc,dtype=uint8").equal(middle)
    assert read("x.png,preprocessor=preprocessor_config.json,crop=2").shape == (1, 3, 2, 2)


@pytest.mark.parametrize(
    ("options", "config", "words"),
    [
        ("letterbox=4,resize=4", {}, "either resize or letterbox"),
        ("fill=0", {}, "Add letterbox"),
        ("interpolation=cubic", {}, "Did you mean 'bicubic'"),
        ("preprocessor=c.jsn", {}, "Did you mean 'c.json'"),
        ("preprocessor=c.json", {"image_processor_type": "DetrImageProcessor"}, "for DetrImage"),
        ("preprocessor=c.json", {"model_type": "vit"}, "no named image processor"),
        ("preprocessor=c.json", {"size": {"longest_edge": 9}}, "longest_edge.*not supported"),
        ("preprocessor=c.json", {"size": 4, "do_pad": True}, "padding is not supported"),
        ("preprocessor=c.json", {"size": 4, "resample": 9}, "c.json: resample cannot be 9"),
        ("preprocessor=c.json", {"size": 4, "rescale_factor": 1e999}, "factor cannot be inf"),
        ("preprocessor=c.json", [], "not a JSON object"),
    ],
)
def test_mistakes_name_their_cause(read, options, config, words):
    Image.fromarray(PIXELS).save("x.png")
    write("c.json", json.dumps(config))
    with pytest.raises(bundler.Error, match=words):
        read(f"x.png,{options}")


def assert_equals_transformers(name):
    import transformers

    PHOTO.save("x.png")
    theirs = getattr(transformers, f"{name}ImageProcessorPil").from_pretrained(".")
    expected = theirs(PHOTO, return_tensors="pt").pixel_values
    torch.testing.assert_close(values("x.png", preprocessor="."), expected, rtol=0, atol=1e-6)


@pytest.mark.network
@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("microsoft/resnet-50", "ConvNext"),
        ("google/vit-base-patch16-224", "ViT"),
        ("facebook/dinov2-small", "Bit"),
    ],
)
def test_published_configs_give_what_transformers_gives(model, name):
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(model, "preprocessor_config.json"), ".")
    assert_equals_transformers(name)


@pytest.mark.network
@pytest.mark.parametrize(
    "name", ["Bit", "CLIP", "ConvNext", "DeiT", "MobileNetV1", "MobileNetV2", "Siglip", "ViT"]
)
@pytest.mark.parametrize(
    "settings",
    [{}, {"size": 230, "resample": 1}, {"rescale_factor": 1 / 256, "do_normalize": False}],
    ids=["defaults", "one size", "rescaled"],
)
def test_every_known_processor_gives_what_transformers_gives(name, settings):
    config = {"image_processor_type": f"{name}ImageProcessor", **settings}
    write("preprocessor_config.json", json.dumps(config))
    assert_equals_transformers(name)


TORCHVISION = """if True:
    import sys, types
    sys.path.insert(0, "packages")
    # Transforms need none of its compiled operators, which may be for another build of torch.
    sys.modules["torchvision._meta_registrations"] = types.ModuleType("unused")
    import torch
    from PIL import Image
    from torchvision.models import ResNet50_Weights, Swin_T_Weights

    presets = (ResNet50_Weights.IMAGENET1K_V1, Swin_T_Weights.IMAGENET1K_V1)
    torch.save([x.transforms()(Image.open("x.png"))[None] for x in presets], "expected.pt")
"""


@pytest.mark.network
def test_the_options_give_what_torchvision_gives():
    PHOTO.save("x.png")
    release = f"torchvision==0.{int(torch.__version__.split('.')[1]) + 15}.*"  # this torch's own
    install = ("-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", "packages")
    for words in ((*install, release), ("-c", TORCHVISION)):
        done = python(*words)
        assert done.returncode == 0, done.stderr
    resnet, swin = torch.load("expected.pt")
    usual = {"crop": 224, "normalize": "imagenet"}
    assert values("x.png", resize=256, **usual).equal(resnet)
    assert values("x.png", resize=232, interpolation="bicubic", **usual).equal(swin)
