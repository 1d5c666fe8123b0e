"""Two layers of a real chat model. A file of its own lets its exports run beside other tests."""

import re

import pytest
import torch

import mobile_runtime
from tests.support.examples import example, sample_bytes

pytestmark = [pytest.mark.network, pytest.mark.usefixtures("inside")]
LAYERS, PATH = 2, "build/smollm.pte"


def greedy_tokens():
    from transformers import AutoTokenizer

    from samples.smollm import NAME, PROMPT, pretrained

    chat = AutoTokenizer.from_pretrained(NAME).apply_chat_template(
        [{"role": "user", "content": PROMPT}], add_generation_prompt=True, return_dict=True
    )
    prompt = torch.tensor([chat["input_ids"]])
    tokens = pretrained(LAYERS).generate(prompt, max_new_tokens=32, do_sample=False)
    return tokens[0, prompt.shape[1] :].tolist()


def test_a_small_bundle_gives_transformers_tokens_and_int8_is_compared_with_it(runner):
    compared = example("smollm", LAYERS).partition("$ model-bundler compare")[2]
    assert sample_bytes(PATH) < 12_000
    expected = greedy_tokens()
    for device in ({}, {"device": "native", "runner": runner}):
        (result,) = mobile_runtime.verify(PATH, **device).results
        assert (result.status, result.tokens) == ("ok", expected)
    assert re.search(r"\d% of tokens kept", compared)
    assert "decode tokens/s" in compared
