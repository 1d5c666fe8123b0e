"""Language models as ExecuTorch's own tools export them, and what can be wrong with one."""

import json
import string
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import bundler
import mobile_runtime
from bundler import Call, Generation, Scenario
from bundler.sources.tokens import Tokenizer
from inflaters.errors import CheckError
from mobile_runtime.formats import open_model
from mobile_runtime.host import Job, OnDevice, Subject, longest_text, token_logits
from mobile_runtime.host.devices.local import Local, Native
from tests.support.commands import python, run
from tests.support.hosts import linux_only
from tests.support.models import script
from tests.support.programs import program
from tests.support.sequences import LONGEST, Cached, Llama, Plain, language_program, two_methods

pytestmark = pytest.mark.usefixtures("inside")
PROMPT = [6, 2, 3, 4]
ANSWER = Plain().greedy(PROMPT, 8)
TEXT = [*PROMPT, *ANSWER]
# The recipe that comes with ExecuTorch: custom attention, int4 weights and int4 embeddings.
EXPORT_LLM = """
import json, runpy, sys, torch
from executorch.examples.models import llama
from executorch.examples.models.llama.llama_transformer import construct_transformer
from executorch.examples.models.llama.model_args import ModelArgs

params = dict(dim=128, n_layers=1, n_heads=2, vocab_size=32, multiple_of=128, norm_eps=1e-5)
json.dump(params, open("params.json", "w"))
torch.manual_seed(0)
weights = construct_transformer(ModelArgs(**params)).state_dict()
weights["output.weight"][:2] *= 0.01  # so that it does not end by itself
torch.save(weights, "weights.pth")
sys.argv[1:] = [
    *("--config", f"{llama.__path__[0]}/config/llama_xnnpack.yaml"),
    *("+base.checkpoint=weights.pth", "+base.params=params.json", "+export.output_name=llm.pte"),
    '''++base.metadata='{"get_bos_id":0,"get_eos_ids":[1]}' '''.strip(),
]
runpy.run_module("executorch.extension.llm.export.export_llm", run_name="__main__")

import executorch.kernels.quantized
from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner

pieces, config = [], GenerationConfig(echo=False, max_new_tokens=12, temperature=0)
TextLLMRunner("llm.pte", "tokenizer.json").generate("hello", config, pieces.append)
open("answer.txt", "w").write("".join(pieces))
"""


def write_tokenizer(words, special, **config):
    """Each letter is a token."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"id": words.index(x), "content": x, "special": True, **flags} for x in special]
    model = {"type": "BPE", "vocab": {x: i for i, x in enumerate(words)}, "merges": []}
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    definition = {"added_tokens": added, "pre_tokenizer": bytewise, "decoder": bytewise}
    Path("tokenizer.json").write_text(json.dumps({**definition, "model": model}))
    Path("tokenizer_config.json").write_text(json.dumps(config))


def saved(model, path="m.pte"):
    Path(path).write_bytes(model.buffer)
    return path


def generating(model, path="m.pte", **options):
    bundler.save(bundler.bundle(model, scenarios=[Generation(PROMPT, 8)], **options), path)
    return path


def logits_of(path, tokens, device=None):
    with open_model(path) as model:
        job = Job.of(Subject.of(model), libraries=(), timeout=60)
        with OnDevice(device=device or Local()).session(job) as session:
            list(token_logits(session, tokens[::-1]))  # which must leave nothing behind
            return np.stack(list(token_logits(session, tokens)))


@pytest.mark.slow
@linux_only("the runner loads the wheel's attention kernels only there")
def test_a_stock_export_gives_the_tokens_of_executorchs_own_runner(runner):
    words = ["<s>", "</s>", *string.ascii_lowercase, *"0123"]
    write_tokenizer(words, words[:2], bos_token="<s>", eos_token="</s>")
    done = python("-W", "ignore", "-c", EXPORT_LLM)
    assert done.returncode == 0, done.stderr[-2000:]
    answer, tokenizer = Path("answer.txt").read_text(), ("--tokenizer", "tokenizer.json")
    assert len(set(answer)) > 2
    with open_model("llm.pte") as model:
        kernels = {name.partition(".")[0] for name in model.container.all_operators()}
    assert {"llama::custom_sdpa", "quantized_decomposed::embedding_4bit"} <= kernels

    added = run("add", "llm.pte", "--prompt", "hello", *tokenizer, "--generate", 12, "-o", "m.pte")
    assert "lacks" not in added.output
    for device in ([], ["--device", "native", "--runner", runner]):
        (row,) = json.loads(run("verify", "m.pte", *tokenizer, *device, "--json").stdout)["results"]
        assert (row["status"], row["text"]) == ("ok", answer)
        run("bench", "m.pte", *device, "--runs", 1, "--processes", 1)
    text = [*map(words.index, "hello"), *row["tokens"]]
    for device in (Local(), Native(runner)):
        assert logits_of("llm.pte", text, device).argmax(1)[4:-1].tolist() == row["tokens"]


@pytest.mark.slow
def test_prefill_takes_the_prompt_and_decode_the_rest(runner):
    Path("g.toml").write_text(f"[[scenario]]\nprompt = {PROMPT}\ngenerate = 8\n")
    added = run("add", saved(two_methods(share=True)), "--spec", "g.toml", "-o", "out.pte")
    assert "share_memory_arenas" in added.output
    run("add", "m.pte", "--from", "out.pte", "-o", "carried.pte")
    for there in ({}, {"device": "native", "runner": runner}):
        (row,) = mobile_runtime.verify("carried.pte", **there).results
        assert (row.status, row.tokens) == ("ok", ANSWER)
        (timing,) = mobile_runtime.benchmark("out.pte", processes=1, runs=2, **there).results
        assert timing.steps[0].calls == 2 + 7
    assert logits_of("m.pte", TEXT).argmax(1)[3:-1].tolist() == ANSWER

    saved(two_methods(share=False), "apart.pte")
    for words in (
        ["add", "apart.pte", "--spec", "g.toml", "-o", "new.pte"],
        ["verify", "apart.pte", "--samples", "out.pte"],
    ):
        said = " ".join(run(*words, status=1).output.split())
        assert "each have their own copy of the cache" in said
        assert "share_mutable_buffers=True" in said
    assert not Path("new.pte").exists()


class Staged(nn.Module):
    """Each of its two methods refuses the other's work."""

    def __init__(self):
        super().__init__()
        self.step = Cached()

    @torch.jit.export
    def other(self, input_ids):
        return input_ids

    @torch.jit.export
    def prefill(self, input_ids, cache_position):
        assert int(cache_position[0]) == 0
        return self.step(input_ids, cache_position)

    @torch.jit.export
    def decode(self, input_ids, cache_position):
        assert int(cache_position[0]) > 0
        assert input_ids.size(1) == 1
        return self.step(input_ids, cache_position)


def test_torchscript_may_have_the_two_methods_too():
    bundler.save(bundler.bundle(script(Staged()), scenarios=[Generation(PROMPT, 8)]), "m.ptl")
    assert mobile_runtime.verify("m.ptl").results[0].tokens == ANSWER
    for prefill, words in (("fill", "no method 'fill'"), ("other", "take the same arguments")):
        with pytest.raises(bundler.Error, match=words):
            bundler.bundle(
                script(Staged()), scenarios=[Generation(PROMPT, 8, "decode", prefill=prefill)]
            )


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    @torch.jit.export
    def add(self, x):
        return self.total.add_(x) * 1

    @torch.jit.export
    def scale(self, x):
        return self.total.mul_(x) * 1


class Only(nn.Module):
    def __init__(self, model, method):
        super().__init__()
        self.model, self.method = model, method

    def forward(self, x):
        return getattr(self.model, self.method)(x)


@pytest.mark.slow
def test_a_scenario_that_fails_over_copies_of_a_buffer_names_the_export_option():
    from executorch.exir.passes import MemoryPlanningPass

    x = torch.full((2,), 3.0)
    scenario = Scenario([Call("add", (x,)), Call("scale", (x,))])
    bundler.save(bundler.bundle(script(Accumulator()), scenarios=[scenario]), "old.ptl")
    model = Accumulator()
    methods = {name: (Only(model, name), (x,)) for name in ("add", "scale")}
    saved(program(methods))
    said = run("add", "m.pte", "--from", "old.ptl", "-o", "out.pte", status=1).output
    assert "add and scale each have their own copy" in said
    assert "MemoryPlanningPass(share_mutable_buffers=True)" in said
    saved(program(methods, memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True)))
    run("add", "m.pte", "--from", "old.ptl", "-o", "out.pte")


class LastRow(Plain):
    def forward(self, input_ids):
        return Plain.forward(self, input_ids)[:, -1]


def fixed_length(model):
    return program({"forward": (model.requires_grad_(False), (torch.zeros(1, 12).long(),))})


@pytest.mark.slow
def test_the_tokens_of_the_padding_are_never_recorded_and_never_pass():
    every_row, last_row = fixed_length(Plain()), fixed_length(LastRow())
    assert mobile_runtime.verify(generating(every_row, "good.pte")).results[0].tokens == ANSWER
    assert logits_of("good.pte", TEXT[:9]).argmax(1)[3:].tolist() == ANSWER[:6]
    for options in ({}, {"expect": None}):
        with pytest.raises(CheckError, match=r"exactly 12 tokens.*continue the padding"):
            generating(last_row, **options)
    (row,) = mobile_runtime.verify(saved(last_row), samples="good.pte").results
    assert (row.ok, "continue the padding" in row.detail) == (False, True)
    with pytest.raises(CheckError, match="continue the padding"):
        logits_of("m.pte", TEXT)
    full = bundler.bundle(last_row, scenarios=[Generation(TEXT, 1)])
    bundler.save(full, "full.pte")
    assert mobile_runtime.verify("full.pte").results[0].tokens == Plain().greedy(TEXT, 1)


@pytest.mark.slow
def test_a_stated_context_must_fit_the_cache(runner):
    generating(language_program(Llama(), metadata={"get_max_seq_len": LONGEST}), "good.pte")
    overstated = language_program(Llama(), metadata={"get_max_seq_len": LONGEST + 1})
    with pytest.raises(CheckError, match=f"states a context of {LONGEST + 1} tokens, but fails"):
        generating(overstated)
    for there in ({}, {"device": "native", "runner": runner}):
        assert mobile_runtime.verify("good.pte", **there).ok
        (row,) = mobile_runtime.verify(saved(overstated), samples="good.pte", **there).results
        assert (row.ok, f"context of {LONGEST + 1}" in row.detail) == (False, True)
    with open_model("good.pte") as model:
        assert longest_text(model) == LONGEST


WORDS = ["<s>", "</s>", "<turn>", *"abcd"]
NAMED = {"bos_token": "<s>", "eos_token": "</s>"}


@pytest.mark.parametrize(
    ("config", "starts", "ends", "words"),
    [
        (NAMED, [0], [1], None),
        (NAMED, [], [], None),
        (NAMED, [0], [2, 1], None),
        ({"eos_token": "</s>"}, [2], [1], None),  # as in ExecuTorch's recipe for Qwen
        ({}, [0], [2], None),
        (NAMED, [2], [1], r"start token 2 \('<turn>'\), but .* has 0 \('<s>'\)"),
        (NAMED, [0], [2], r"end token 2 \('<turn>'\), but .* has 1 \('</s>'\)"),
        (NAMED, [0], [1, 4], r"end token 1 \('</s>'\) and 4 \('b'\)"),
        (NAMED, [128000], [1], r"128000 \(not in the vocabulary\)"),
        ({}, [0], [5], r"5 \('c'\), but .* has no such special token"),
    ],
)
def test_stated_tokens_are_checked_against_the_tokenizer(config, starts, ends, words):
    write_tokenizer(WORDS, WORDS[:3], **config)
    if words is None:
        assert Tokenizer("tokenizer.json").check_stated("m.pte", starts, ends) is None
        return
    with pytest.raises(CheckError, match=words):
        Tokenizer("tokenizer.json").check_stated("m.pte", starts, ends)


@pytest.mark.slow
def test_commands_fail_a_model_that_contradicts_its_tokenizer_and_name_missing_metadata():
    model = saved(language_program(Llama(), metadata={"get_eos_ids": [1]}))
    tokenizer = "--tokenizer", "tokenizer.json"
    adding = "add", model, "--prompt", "abc", *tokenizer, "--generate", 4, "-o", "out.pte"
    write_tokenizer(WORDS, WORDS[:3], **NAMED)
    assert "lacks get_max_seq_len, which ExecuTorch's LLM runner" in run(*adding).output
    run("verify", "out.pte", *tokenizer)
    write_tokenizer(WORDS, WORDS[:3], eos_token="<turn>")
    comparing = "compare", "out.pte", "out.pte", *tokenizer, "--runs", 1, "--processes", 1
    for words in (adding, ("verify", "out.pte", *tokenizer), comparing):
        assert "states the end token 1 ('</s>')" in run(*words, status=1).output


@pytest.mark.parametrize(
    "make",
    [
        lambda: script(Plain()),
        lambda: script(Cached()),
        *(
            pytest.param(make, marks=pytest.mark.slow)
            for make in (lambda: language_program(Cached()), lambda: language_program(Llama()))
        ),
    ],
)
def test_each_position_of_a_text_has_its_logits(make, monkeypatch):
    monkeypatch.setattr("mobile_runtime.host.logits._CHUNK", 5)
    model = make()
    path = saved(model) if hasattr(model, "buffer") else "m.ptl"
    if path == "m.ptl":
        model._save_for_lite_interpreter(path)
    wanted = Plain()(torch.tensor([TEXT]))[0].detach()
    np.testing.assert_allclose(logits_of(path, TEXT), wanted, atol=1e-5)
