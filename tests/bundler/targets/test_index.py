"""The index names every sample and call, as docs/lookup.md describes."""

import json

import pytest
import torch

import bundler
from bundler.targets.index import bundled_index
from mobile_runtime.formats import open_model
from tests.support.models import script
from tests.support.sequences import Cached, Pipeline, Recurrent, Smoother


@pytest.fixture
def index_of(ptl):
    def index(model, samples=(), scenarios=(), unchecked=""):
        bundler.save(bundler.bundle(script(model), samples, scenarios=scenarios), ptl)
        with open_model(ptl) as info:
            return bundled_index(info, info.bundle.manifest, info.digest, lambda key: unchecked, {})

    return index


def test_one_sample_takes_under_150_bytes(index_of):
    text = index_of(Smoother(), [bundler.Sample((torch.ones(1, 2),), name="cat")])
    index = json.loads(text)
    assert len(text) - len(f'"model":"{index["model"]}",') < 150
    (sample,) = index["samples"]
    assert sample["name"] == "cat"
    assert sample["steps"] == [{"method": "forward", "index": 0}]


def test_any_name_stays_text_and_a_missing_check_has_its_reason(index_of):
    name = 'Käse "🧀"\\'
    text = index_of(Smoother(), [bundler.Sample((torch.ones(1, 2),), name=name)], (), "boxes")
    assert text.isascii()
    (sample,) = json.loads(text)["samples"]
    assert sample["name"] == name
    assert sample["steps"][0]["unchecked"] == "boxes"


def test_calls_say_where_their_arguments_come_from(index_of):
    calls = [
        bundler.Call("encode", (torch.ones(2, 4),)),
        bundler.Call("decode", (bundler.Result(0, "features"),)),
    ]
    (chain,) = json.loads(index_of(Pipeline(), (), [bundler.Scenario(calls)]))["samples"]
    assert [step["method"] for step in chain["steps"]] == ["encode", "decode"]
    assert chain["steps"][1]["links"] == [{"to": [0], "step": 0, "from": ["features"]}]


def test_a_stream_says_how_it_is_cut_and_whether_its_model_keeps_state(index_of):
    clip = torch.ones(1, 9)
    fed = bundler.Stream((clip, torch.zeros(1, 1)), chunk=4, state={"hidden": 1}, rate=8000)
    (stream,) = json.loads(index_of(Recurrent(), (), [fed]))["samples"]
    assert stream["steps"][0]["chunks"] == {"to": [0], "axis": 1, "size": 4, "rate": 8000}
    assert stream["steps"][0]["links"] == [{"to": [1], "step": 0, "from": [1]}]
    assert "reload" not in stream
    (stream,) = json.loads(index_of(Smoother(), (), [bundler.Stream((clip,), chunk=4)]))["samples"]
    assert stream["reload"] is True


def test_a_generation_lists_its_tokens(index_of):
    text = index_of(Cached(), (), [bundler.Generation([1, 2], tokens=3)])
    generation = json.loads(text)["samples"][0]["steps"][0]["generation"]
    assert generation["tokens"] == [1, 2, *Cached().greedy([1, 2], 3)]
    assert generation["prompt"] == 2
    assert [feed["with"] for feed in generation["feeds"]] == ["tokens", "positions"]
