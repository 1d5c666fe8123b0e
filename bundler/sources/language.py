"""Checks a language model's metadata against its tokenizer and ExecuTorch's LLM runner."""

from collections.abc import Iterator

from bundler.sources.tokens import Tokenizer
from mobile_runtime.formats import ModelInfo
from mobile_runtime.host import default_methods, stated_ends
from mobile_runtime.wire import walk


def check_tokenizer(model: ModelInfo, tokenizer: Tokenizer) -> None:
    """Raise if the model states other start or end tokens than the tokenizer has."""
    starts = [int(token) for token in model.metadata().get("get_bos_id", ()) if token >= 0]
    tokenizer.check_stated(model.path, starts, stated_ends(model))


def runner_notes(model: ModelInfo, method: str) -> Iterator[str]:
    """Yield the reasons why ExecuTorch's LLM runner could not run this program correctly."""
    if model.format.runtime != "executorch" or method != default_methods(model.signatures)[0]:
        return
    if method == "decode" and model.for_worker.shared_state:
        yield (
            "prefill and decode share their cache only in a Module that is made with "
            "share_memory_arenas. The LLM runner of ExecuTorch 1.5 does not do that, and so "
            "gives other tokens."
        )
    inputs = sum(1 for x in model.signatures[method].parameters for _ in walk(x.exported))
    # The runner passes tokens, and also a position unless it is told that there is no cache.
    needed = {1: ["get_max_seq_len", "use_kv_cache"], 2: ["get_max_seq_len"]}.get(inputs, [])
    if missing := [name for name in needed if name not in model.signatures]:
        yield (
            f"The program lacks {' and '.join(missing)}, which ExecuTorch's LLM runner needs. If "
            "your app uses that runner, export it with constant_methods that include this."
        )
