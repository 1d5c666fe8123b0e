"""What `save` writes, and what it leaves when it fails."""

import io
import zipfile

import pytest
import torch
from torch import nn

import bundler
from tests.support.commands import python
from tests.support.models import Identity, Net, defined, script
from tests.support.samples import BOTH
from tests.support.saving import saved

SAVE_IN_ANOTHER_PROCESS = """
import sys, torch, bundler, inflaters
from tests.support.models import Net, script
for width in range(1, int(sys.argv[2])):
    script(torch.nn.Sequential(torch.nn.Conv2d(width, 1, 1), torch.nn.Linear(width, 1)))
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), Net())
for name, made in ("s", script(model)), ("t", torch.jit.trace(model, torch.ones(1, 3, 9, 9))):
    bundled = bundler.bundle(made, [(inflaters.randn(1, 3, 9, 9),)])
    for suffix in ".pt", ".ptl":
        bundler.save(bundled, f"{sys.argv[1]}/{name}{sys.argv[2]}{suffix}")
"""


@pytest.mark.slow
def test_saving_gives_the_same_zip_in_any_process(tmp_path, monkeypatch):
    for number in (1, 13):
        monkeypatch.setenv("PYTHONHASHSEED", str(number))
        assert python("-c", SAVE_IN_ANOTHER_PROCESS, tmp_path, number).returncode == 0
    for name in ("s{}.pt", "s{}.ptl", "t{}.pt", "t{}.ptl"):
        assert (tmp_path / name.format(1)).read_bytes() == (tmp_path / name.format(13)).read_bytes()


@pytest.mark.parametrize("debug", [False, True])
def test_source_paths_are_saved_only_on_request(debug, ptl):
    bundler.save(bundler.bundle(script(Net()), BOTH), ptl, debug=debug)
    with zipfile.ZipFile(ptl) as archive:
        assert any(b"models.py" in archive.read(name) for name in archive.namelist()) is debug
    assert torch.jit.load(ptl).get_num_bundled_inputs() == 2


def test_weights_stay_stored_and_aligned():
    model = script(Net())
    data = saved(model)
    assert [data.index(p.detach().numpy().tobytes()) % 64 for p in model.head.parameters()] == [
        0,
        0,
    ]


def test_extra_files_of_a_loaded_model_are_kept(tmp_path, ptl):
    torch.jit.save(script(Net()), tmp_path / "in.pt", {"labels.txt": "cat"})
    bundled = bundler.bundle(tmp_path / "in.pt", BOTH)
    bundler.save(bundler.strip(bundled), ptl, extra_files={"more": b"\xff"})
    files = {"labels.txt": "", "more": ""}
    torch.jit.load(ptl, _extra_files=files)
    assert files == {"labels.txt": b"cat", "more": b"\xff"}


def test_a_failed_save_leaves_the_old_file(ptl, monkeypatch):
    ptl.write_bytes(b"old")
    with pytest.raises(bundler.Error, match="method forward, as it uses a `with`"):
        bundler.save(
            defined("def forward(self, x):\n  with torch.no_grad():\n    y = x + 1\n  return y\n"),
            ptl,
        )

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(bundler.Error, match="Free some space"):
        bundler.save(script(Net()), ptl)
    assert [(path.name, path.read_bytes()) for path in ptl.parent.iterdir()] == [(ptl.name, b"old")]


@pytest.mark.parametrize(
    ("name", "words"), [("a.onnx", "End its name"), ("no/a.ptl", "its folder")]
)
def test_bad_paths_are_refused(name, words, tmp_path):
    with pytest.raises(bundler.Error, match=words):
        bundler.save(script(Identity()), tmp_path / name)


def test_a_copy_of_a_traced_model_saves_to_the_same_bytes():
    layers = [nn.Sequential(nn.Conv2d(3, 3, 1), nn.ReLU()), nn.Conv2d(3, 3, 1), Net()]
    once = saved(torch.jit.trace(nn.Sequential(*layers).eval(), torch.ones(1, 3, 9, 9)))
    loaded = torch.jit.load(io.BytesIO(once))
    assert saved(bundler.strip(loaded)) == saved(loaded)
