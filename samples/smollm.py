"""A chat model on ExecuTorch, in float32 and in int8: `python -m samples.smollm [LAYERS]`.

With all 30 layers, each export takes over ten minutes.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from huggingface_hub import hf_hub_download
from torchao import quantization as ao  # type: ignore[import-untyped]
from transformers import AutoModelForCausalLM
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import bundler
from samples.common import command, output

NAME, LONGEST = "HuggingFaceTB/SmolLM2-135M-Instruct", 128
PROMPT = "Why is the sky blue?"


def pretrained(layers: int) -> Any:
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    model.model.layers = model.model.layers[:layers]
    model.config.num_hidden_layers = layers
    return model.eval()


def export(model: Any, path: Path, *, int8: bool) -> Path:
    """Write a program that takes tokens and their positions, and keeps its cache inside."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        if int8:
            model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())  # it is tied
            ao.quantize_(model, ao.Int8DynamicActivationIntxWeightConfig(torch.int8, ao.PerAxis(0)))
        model.generation_config.update(use_cache=True, cache_implementation="static")
        count = torch.export.Dim("count", max=LONGEST - 1)
        program = torch.export.export(
            TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=LONGEST),
            (),
            {"input_ids": torch.ones(1, 3).long(), "cache_position": torch.arange(3)},
            dynamic_shapes={"input_ids": {1: count}, "cache_position": {0: count}},
            strict=True,
        )
    metadata = {"get_eos_ids": [model.config.eos_token_id], "get_max_context_len": LONGEST}
    partitioners = [XnnpackPartitioner()]
    edge = to_edge_transform_and_lower(program, partitioner=partitioners, constant_methods=metadata)
    bundler.save(edge, path)
    return path


def main() -> None:
    layers = int(sys.argv[1]) if sys.argv[1:] else 30
    hf_hub_download(NAME, "tokenizer_config.json")  # with the chat template, beside the next
    tokenizer = hf_hub_download(NAME, "tokenizer.json")
    whole = export(pretrained(layers), output("smollm.pte"), int8=False)
    small = export(pretrained(layers), output("smollm_int8.pte"), int8=True)
    generation = "--prompt", PROMPT, "--chat", "--tokenizer", tokenizer, "--generate", "32"
    command("add", whole, *generation, "-o", whole)
    command("verify", whole, "--tokenizer", tokenizer)
    command("compare", whole, small, "--processes", "4", "--runs", "1", "--warmup", "0")


if __name__ == "__main__":
    main()
