"""Works out how a language model takes its tokens, from its signature and its own metadata.

It knows ExecuTorch's LLM runner (tokens and a start position), transformers' static cache
(`input_ids` and `cache_position`), and a plain model that is given all tokens each time.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bundler.support.scenarios import Generation, token_ids
from inflaters.errors import InvalidValueError
from mobile_runtime.formats import ModelInfo, Signature
from mobile_runtime.manifest import Decoding, IntegerInput, Keys
from mobile_runtime.wire import walk

_TOKENS = ("input_ids", "decoder_input_ids", "tokens", "ids", "idx")
_CACHE_POSITIONS = ("cache_position", "input_pos", "start_pos", "position", "positions", "pos")
_INTEGERS = ("int64", "int32")


@dataclass(frozen=True)
class _Input:
    """One leaf of a signature. Only a .pte states dtype and shape."""

    keys: Keys
    name: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    dynamic: bool = True

    def could_be(self, *ranks: int) -> bool:
        return self.shape is None or (self.dtype in _INTEGERS and len(self.shape) in ranks)

    def form(self, rank: int) -> IntegerInput:
        """`rank` is the usual one, for where the file states none."""
        dtype: Any = self.dtype or "int64"
        return IntegerInput(
            keys=self.keys,
            dtype=dtype,
            rank=rank if self.shape is None else len(self.shape),
            size=self.shape[-1] if self.shape and not self.dynamic else 0,
        )


def decoding_for(
    generation: Generation,
    signature: Signature,
    model: ModelInfo,
    given: Collection[int],
    place: str,
) -> Decoding:
    """`given` are the positions of the arguments that the user has passed by name or as state."""
    metadata = model.metadata()
    inputs = [own for own in _inputs(signature) if own.keys[0] not in given]
    tokens = _first(inputs, _TOKENS) or next(
        (x for x in inputs if x.could_be(2) and x.dtype != "int"), None
    )
    if tokens is None or not tokens.could_be(1, 2) or (tokens.shape or (1,))[:-1] not in ((), (1,)):
        raise InvalidValueError(
            f"{place} needs a method that takes one row of integer tokens, but the method is "
            f"{signature}. Choose another method, or write the calls out as a Scenario."
        )
    others = [own for own in inputs if own is not tokens]
    unnamed = (x for x in others if x.shape is not None and x.could_be(0, 1))
    in_cache = _first(others, _CACHE_POSITIONS) or next(unnamed, None)
    positions, mask = (
        in_cache or _first(others, ["position_ids"]),
        _first(others, ["attention_mask"]),
    )

    def stated(*names: str) -> int | None:
        return next((int(metadata[name][0]) for name in names if metadata.get(name)), None)

    cached = generation.cache
    if cached is None:
        flag = stated("use_kv_cache")
        cached = bool(in_cache or generation.state) if flag is None else bool(flag)
    most = 1 if cached and stated("enable_dynamic_shape") == 0 else (tokens.shape or (0,))[-1]
    if cached and most > 1 and not tokens.dynamic:
        raise InvalidValueError(
            f"{place}: {signature.name} takes exactly {most} tokens, so it cannot decode one at a "
            "time. Choose the method that does, or export it with a dynamic number of tokens."
        )
    prompt = token_ids(generation.prompt_ids, "prompt_ids")
    longest = stated("get_max_context_len", "get_max_seq_len") or (0 if cached else most)
    if longest and len(prompt) + generation.tokens - 1 > longest:
        raise InvalidValueError(
            f"{place} has a prompt of {len(prompt):,} tokens and generates {generation.tokens:,}, "
            f"but the model holds {longest:,}. Shorten the prompt, or generate fewer."
        )
    ends = (*metadata.get("get_eos_ids", ()), *metadata.get("get_eos_id", ()))
    return Decoding(
        prompt=prompt,
        count=generation.tokens,
        end=tuple(sorted({*token_ids(generation.end, "end"), *(int(x) for x in ends if x >= 0)})),
        tokens=tokens.form(2),
        positions=positions.form(1 if in_cache else 2) if positions else None,
        only_start=bool(in_cache and _takes_only_start(in_cache)),
        mask=mask.form(2) if mask and mask.dtype in (None, "bool", *_INTEGERS) else None,
        cached=cached,
        most=most,
    )


def _takes_only_start(positions: _Input) -> bool:
    """ExecuTorch's runner goes by the input's size too."""
    if positions.shape is None:
        return positions.name == "start_pos" or positions.dtype == "int"
    return positions.shape in ((), (1,), (1, 1))


def _first(inputs: Sequence[_Input], names: Collection[str]) -> _Input | None:
    return next((own for own in inputs if own.name in names), None)


def _inputs(signature: Signature) -> Iterator[_Input]:
    for position, parameter in enumerate(signature.parameters):
        if parameter.exported is None:
            kinds = {option.kind for option in parameter.type.alternatives()}
            if kinds & {"Tensor", "int"}:
                yield _Input((position,), parameter.name, None if "Tensor" in kinds else "int")
            continue
        for keys, flat in walk(parameter.exported):
            if getattr(flat, "type", None) == "Tensor":
                inner: Any = keys
                name = next((key for key in keys[::-1] if isinstance(key, str)), parameter.name)
                yield _Input((position, *inner), name, flat.dtype, flat.shape, flat.dynamic)
