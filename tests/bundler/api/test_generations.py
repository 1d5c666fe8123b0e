"""Prompts and greedy tokens, for each way in which language models take them."""

import json
from pathlib import Path

import pytest
import torch

import bundler
import mobile_runtime
from bundler import Generation
from tests.support.commands import run
from tests.support.models import script
from tests.support.sequences import Cached, Llama, Plain, language_program
from tests.support.sources import tokenizer_json

pytestmark = pytest.mark.usefixtures("inside")
PROMPT = [6, 2, 3, 4]
ANSWER = Plain().greedy(PROMPT, 12)
MODELS = {
    "plain.ptl": lambda: script(Plain()),
    "cached.ptl": lambda: script(Cached()),
    "plain.pte": lambda: language_program(Plain()),
    "cached.pte": lambda: language_program(Cached()),
    "one-by-one.pte": lambda: language_program(Cached(), dynamic=False),
    "llama.pte": lambda: language_program(Llama()),
}
QUICK = {"plain.ptl", "cached.ptl", "cached.pte"}


def write(name, model=None, tokens=12, **options):
    generation = Generation(PROMPT, tokens, **options)
    bundler.save(bundler.bundle(model or MODELS[name](), scenarios=[generation]), name)
    return name


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in MODELS]
)
def test_each_signature_gives_the_greedy_tokens(name):
    assert len(set(ANSWER)) > 2
    (row,) = mobile_runtime.verify(write(name)).results
    assert (row.status, row.tokens, row.metrics["agreement"]) == ("ok", ANSWER, 1)
    (timing,) = mobile_runtime.benchmark(name, processes=1, runs=3).results
    assert timing.prefill_tokens_per_s == pytest.approx(4e6 / timing.first_token_us)
    assert timing.decode_tokens_per_s > 11e6 / timing.median_us / 2


@pytest.mark.parametrize("name", MODELS)
def test_each_signature_on_the_native_runner(name, runner):
    there = {"device": "native", "runner": runner}
    (row,) = mobile_runtime.verify(write(name), **there).results
    assert (row.status, row.tokens) == ("ok", ANSWER)
    run("verify", name, "--record", "--device", "native", "--runner", runner)
    assert mobile_runtime.verify(name).results[0].tokens == ANSWER
    assert mobile_runtime.benchmark(name, processes=1, runs=2, **there).results[0].first_token_us


@pytest.mark.slow
def test_a_programs_own_end_tokens_and_longest_sequence_hold():
    end = next(token for token in ANSWER if token != ANSWER[0])
    metadata = {"get_eos_ids": [end], "get_max_context_len": 20}
    model = language_program(Llama(), metadata=metadata)
    (row,) = mobile_runtime.verify(write("m.pte", model)).results
    assert row.tokens == ANSWER[: ANSWER.index(end) + 1]
    with pytest.raises(bundler.Error, match="the model holds 20"):
        write("m.pte", model, tokens=18)


@pytest.mark.slow
def test_one_changed_token_does_not_spoil_the_rest_and_is_named_as_text():
    Path("tokenizer.json").write_text(tokenizer_json())
    bundler.save(script(Cached()), "good.ptl")
    words = ("--tokenizer", "tokenizer.json")
    run("add", "good.ptl", "--prompt", "a , b", *words, "--generate", 12, "-o", "good.ptl")
    broken = Cached()
    with torch.no_grad():
        broken.places.weight[len(PROMPT) + 4] += 3
    bundler.save(script(broken), "bad.ptl")
    checked = run("verify", "bad.ptl", "--samples", "good.ptl", *words, "--json", status=1)
    (row,) = json.loads(checked.stdout)["results"]
    assert row["detail"].startswith("token 5: ")
    assert row["metrics"]["agreement"] == pytest.approx(11 / 12)
    vocabulary = list(json.loads(tokenizer_json())["model"]["vocab"])
    assert (row["token"]["position"], row["token"]["expected_text"]) == (5, vocabulary[ANSWER[5]])
    compared = run("compare", "good.ptl", "bad.ptl", *words, "--processes", 1, "--runs", 2).output
    assert "91.6% of tokens kept" in compared.splitlines()[0]
    assert "decode tokens/s" in compared


@pytest.mark.slow
def test_a_generation_moves_to_a_model_that_takes_its_tokens_another_way():
    bundler.save(MODELS["one-by-one.pte"](), "new.pte")
    for old in ("cached.ptl", "cached.pte"):
        run("add", "new.pte", "--from", write(old), "--allow", "method-changed", "-o", "out.pte")
        assert mobile_runtime.verify("out.pte").results[0].tokens == ANSWER


class Counting(torch.nn.Module):
    """Its next token is the number of tokens that it has seen."""

    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(1).long())

    def forward(self, ids):
        self.seen.add_(ids.size(1))
        return (torch.arange(9) == self.seen).float()[None]


def test_a_second_turn_starts_where_the_first_one_ended():
    counting = script(Counting())
    turns = [Generation([0], 5, end=[2], cache=True), Generation([0], 3, cache=True)]
    bundler.save(bundler.bundle(counting, scenarios=[bundler.Scenario(turns)]), "m.ptl")
    (row,) = mobile_runtime.verify("m.ptl").results
    assert (row.tokens, row.metrics["agreement"]) == ([3, 4, 5], 1)


def test_other_prompts_under_one_name_are_not_compared():
    bundler.save(bundler.bundle(script(Plain()), scenarios=[Generation([1], 12)]), "other.ptl")
    (row,) = mobile_runtime.compare(write("plain.ptl"), "other.ptl", processes=1, runs=2).results
    assert row.answers.status == "not compared"


@pytest.mark.parametrize("option", [{"state": None}, {"cache": 1}, {"end": "x"}, {"tokens": 0}])
def test_an_option_of_the_wrong_kind_is_named(option):
    with pytest.raises(bundler.Error, match=next(iter(option))):
        Generation(PROMPT, **option)


def test_a_prompt_as_text_needs_a_tokenizer():
    bundler.save(script(Plain()), "m.ptl")
    assert (
        "needs a tokenizer" in run("add", "m.ptl", "--prompt", "a", "-o", "m.ptl", status=2).output
    )
