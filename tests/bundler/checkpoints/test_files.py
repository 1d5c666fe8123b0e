"""Where `load_weights` finds weights, and which files it refuses."""

import argparse

import pytest
import torch
from torch.utils.serialization import config as serialization_config

import bundler
import mobile_runtime
from tests.support.models import Net
from tests.support.weights import (
    IMAGE,
    SAVERS,
    bundled,
    identities,
    refusal,
    trained,
    values,
)


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_each_kind_of_file_loads_whatever_its_suffix(save, ptl):
    source, module = trained(), Net().eval()
    save(source, ptl)
    assert bundler.load_weights(module, ptl) == ([], [])
    assert values(module) == values(source)
    assert torch.equal(module(IMAGE), source(IMAGE))


def test_models_in_memory_are_sources(ptl):
    source = trained()
    bundler.save(bundled(source), ptl)
    for given in (source, bundled(source), mobile_runtime.load(ptl)):
        bundler.load_weights(module := Net(), given)
        assert values(module) == values(source)


def test_loading_is_in_place_and_twice_changes_nothing(net):
    source, before = trained(), identities(net)
    state = source.state_dict()
    for _ in range(2):
        bundler.load_weights(net, state)
        assert (values(net), identities(net)) == (values(source), before)
    bundler.load_weights(net, net.state_dict())
    assert (values(net), identities(net)) == (values(source), before)
    assert not any(module._load_state_dict_pre_hooks for module in net.modules())


@pytest.mark.parametrize("key", ["state_dict", "model_state_dict", "model", "net"])
def test_weights_are_found_in_a_checkpoint(key):
    source = trained()
    checkpoint = {"params": {"lr": 1}, "loss": torch.tensor(1.0), key: source.state_dict()}
    bundler.load_weights(module := Net(), checkpoint)
    assert values(module) == values(source)


@pytest.mark.parametrize("keys", [("model", "state_dict"), ("generator", "critic")])
def test_a_checkpoint_with_two_models_is_not_guessed_at(keys):
    checkpoint = dict.fromkeys(keys, Net().state_dict())
    message = refusal(Net(), checkpoint, strict=False)
    assert all(repr(key) in message for key in keys)


def test_unusable_sources_are_named(tmp_path, ptl):
    assert "no such file" in refusal(Net(), ptl)
    assert "folder" in refusal(Net(), tmp_path).lower().replace("directory", "folder")
    assert "from list" in refusal(Net(), [])
    assert "key 0" in refusal(Net(), {0: torch.ones(1)})
    torch.save(Net().state_dict(), ptl)
    for content, reason in [
        (ptl.read_bytes()[:500], "cut short"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com", "git lfs pull"),
        (b"\0\0\0\0ET12", "ExecuTorch"),
        (b"hello", "unknown"),
    ]:
        ptl.write_bytes(content)
        message = refusal(Net(), ptl)
        assert reason in message
        assert str(ptl) in message
    torch.save(torch.ones(1), ptl)
    assert "from Tensor" in refusal(Net(), ptl)
    torch.jit.freeze(torch.jit.script(Net().eval())).save(ptl)
    assert "frozen" in refusal(Net(), ptl, strict=False)
    with pytest.raises(TypeError, match="Module first"):
        bundler.load_weights({}, Net())


@pytest.mark.parametrize("kind", ["pt", "checkpoint", "npz", "scripted"])
def test_one_flipped_bit_in_a_weight_is_refused(kind, ptl):
    SAVERS[kind](source := trained(), ptl)
    content = bytearray(ptl.read_bytes())
    content[content.index(source.conv.weight.detach().numpy().tobytes())] ^= 1
    ptl.write_bytes(content)
    assert str(ptl) in refusal(Net(), ptl)


def test_a_file_saved_without_checksums_loads(ptl):
    with serialization_config.patch("save.compute_crc32", False):
        torch.save((source := trained()).state_dict(), ptl)
    bundler.load_weights(module := Net(), ptl)
    assert values(module) == values(source)


@pytest.mark.parametrize("metadata", [3, {"": 3}])
def test_damaged_metadata_is_refused(metadata):
    state = Net().state_dict()
    state._metadata = metadata
    assert "_metadata" in refusal(Net(), state)


def test_objects_are_never_unpickled(ptl):
    torch.save({"model": Net().state_dict(), "args": argparse.Namespace()}, ptl)
    assert "(argparse.Namespace), and those are never unpickled" in refusal(Net(), ptl)
