"""`like` as an option of an input, and the processors that transformers 5 saves."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import bundler
from mobile_runtime.formats import bundle_of
from tests.support.adding import refused
from tests.support.commands import run
from tests.support.models import Identity, defined, script
from tests.support.saving import regenerate

pytestmark = pytest.mark.usefixtures("inside")
PRIVATE = np.random.default_rng(0).normal(40, 3, (1, 4000)).astype(np.float32)


@pytest.mark.parametrize("flags", ["-i x.npy,like=true", "--spec s.toml"])
def test_like_stores_the_statistics_and_none_of_the_values(flags):
    np.save("x.npy", PRIVATE)
    Path("s.toml").write_text('[[sample]]\ninputs = [{ file = "x.npy", like = true }]')
    bundler.save(script(Identity()), "m.pt")
    run("add", "m.pt", *flags.split(), "--expect", "none", "-o", "m.pt")
    stored = torch.jit.load("m.pt").get_all_bundled_inputs()[0][0].numpy()
    assert (stored.mean(), stored.std()) == pytest.approx((40, 3), abs=0.2)
    assert abs(np.corrcoef(stored, PRIVATE)[0, 1]) < 0.1
    assert bundle_of("m.pt").size < 1000


def test_like_is_refused_where_values_would_still_be_stored():
    np.save("x.npy", PRIVATE)
    bundler.save(defined("def forward(self, x: List[float]):\n  return len(x)\n"), "m.pt")
    message = refused("add", "m.pt", "-i", "x.npy,like=true", "-o", "o.pt")
    assert "only stand in for tensors" in message
    Image.new("RGB", (16, 16)).save("p.png")
    with pytest.raises(bundler.Error, match="cannot go with psnr"):
        bundler.read_input("p.png", like=True, psnr=30)


def settings(side):
    return {"image_processor_type": "ViTImageProcessor", "size": {"height": side, "width": side}}


@pytest.mark.parametrize(
    ("processor", "older", "named", "side"),
    [
        ({"image_processor": settings(8)}, None, ".", 8),
        ({"image_processor": settings(8)}, None, "processor_config.json", 8),
        ({"image_processor": settings(8)}, settings(12), ".", 8),
        ({"image_processor": settings(8)}, settings(12), "preprocessor_config.json", 12),
        ({"processor_class": "CLIPProcessor"}, settings(12), ".", 12),
    ],
)
def test_a_processors_settings_are_found_where_transformers_looks(processor, older, named, side):
    Image.new("RGB", (30, 26), "white").save("p.png")
    Path("processor_config.json").write_text(json.dumps(processor))
    if older:
        Path("preprocessor_config.json").write_text(json.dumps(older))
    image = regenerate(bundler.read_input("p.png", preprocessor=named))
    assert torch.allclose(image, torch.ones(1, 3, side, side))


def test_a_folder_without_an_image_processor_is_named():
    Image.new("RGB", (30, 26)).save("p.png")
    Path("processor_config.json").write_text("{}")
    with pytest.raises(bundler.Error, match="with an image processor"):
        bundler.read_input("p.png", preprocessor=".")
