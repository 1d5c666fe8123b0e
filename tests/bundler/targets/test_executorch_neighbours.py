"""Writing a program never changes the weights that another in its folder runs on."""

import shutil
from pathlib import Path

import pytest
import torch

import bundler
import mobile_runtime
from tests.support.programs import program

pytestmark = pytest.mark.usefixtures("inside")
X = torch.ones(1, 4)


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Two programs whose weights have the same keys, and other values."""
    first, second = (tmp_path_factory.mktemp("version") / "model.pte" for _ in range(2))
    layer = torch.nn.Linear(4, 2)
    bare = program({"forward": (layer, (X,))}, external_constants=True)
    bundler.save(bundler.bundle(bare, [(X,)]), first)
    weights, old = first.with_suffix(".ptd").read_bytes(), layer.bias.detach().numpy().tobytes()
    assert old in weights
    shutil.copy(first, second)
    second.with_suffix(".ptd").write_bytes(weights.replace(old, bytes(len(old))))
    return first, second


def files():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("output", ["model.pte", "third.pte"], ids=["replaced", "rivalled"])
def test_a_neighbours_weights_are_kept_and_the_remedy_works(versions, output):
    first, second = versions
    bundler.save(first, "model.pte")
    bundler.save("model.pte", "release.pte")
    before = files()
    assert [path.name for path in before if path.suffix == ".ptd"] == ["model.ptd"]
    with pytest.raises(
        bundler.Error, match=r"release.pte runs on .* copy model.ptd to release.ptd"
    ):
        bundler.save(second, output)
    assert files() == before
    shutil.copy("model.ptd", "release.ptd")
    bundler.save(second, output)
    assert mobile_runtime.verify("release.pte").ok


def test_a_program_replaces_its_own_weights_beside_a_damaged_one(versions):
    first, second = versions
    Path("damaged.pte").write_bytes(first.read_bytes()[:40])
    bundler.save(first, "model.pte")
    bundler.save(second, "model.pte")
    assert Path("model.ptd").read_bytes() == second.with_suffix(".ptd").read_bytes()
