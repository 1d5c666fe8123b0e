"""Works out how a language model takes its tokens, from its signature and its own metadata.

It knows ExecuTorch's LLM runner (tokens and a start position), transformers' static cache
(`input_ids` and `cache_position`), and a plain model that is given all tokens each time.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from inflaters.errors import CheckError, InvalidValueError, NotFoundError
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.formats.interface import CONTEXT_LENGTHS
from mobile_runtime.formats.signatures import Signature
from mobile_runtime.manifest.steps import Decoding, IntegerInput, Keys
from mobile_runtime.support.wording import no_method
from mobile_runtime.wire.leaves import walk

SHARE_BUFFERS = "MemoryPlanningPass(share_mutable_buffers=True)"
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
        """Return how to feed this input. `rank` is the default, for a file that states no shape."""
        dtype: Any = self.dtype or "int64"
        return IntegerInput(
            keys=self.keys,
            dtype=dtype,
            rank=rank if self.shape is None else len(self.shape),
            size=self.shape[-1] if self.shape and not self.dynamic else 0,
        )


@dataclass(frozen=True)
class _Roles:
    """What a method's inputs are for."""

    tokens: _Input
    positions: _Input | None
    in_cache: bool  # whether those are positions in a cache
    mask: _Input | None

    def forms(self) -> tuple[IntegerInput, IntegerInput | None, IntegerInput | None]:
        positions = self.positions.form(1 if self.in_cache else 2) if self.positions else None
        return self.tokens.form(2), positions, self.mask.form(2) if self.mask else None


@dataclass(frozen=True)
class Generator:
    """The method of a model that generates, and what its user has said of it."""

    model: ModelInfo
    signature: Signature
    prefill: str = ""  # another method, which takes the prompt
    given: Collection[int] = ()  # the positions of the arguments that the user passes
    passes_state: bool = False  # whether its cache goes in and out
    cache: bool | None = None  # whether it remembers tokens; None if the file is to tell

    def decoding(
        self, prompt: Sequence[int], count: int, end: Collection[int], place: str
    ) -> Decoding:
        """Return how to generate `count` tokens. Raise if they would not be the model's own."""
        decoding = replace(self.form(place), prompt=tuple(prompt), count=count)
        longest = self.longest(decoding)
        if longest and len(prompt) + count - 1 > longest:
            raise InvalidValueError(
                f"{place} has a prompt of {len(prompt):,} tokens and generates {count:,}, "
                f"but the model holds {longest:,}. Shorten the prompt, or generate fewer."
            )
        if flaw := generation_flaw(self.model, self.signature.name, decoding, self.passes_state):
            raise CheckError(f"{place}: {flaw}.")
        return replace(decoding, end=tuple(sorted({*end, *stated_ends(self.model)})))

    def form(self, place: str) -> Decoding:
        """Return how the method takes its tokens, with a stand-in for the prompt."""
        model, roles = self.model, _roles(self.signature, self.given, place)
        if self.prefill:
            roles = self._prefill_roles(roles, place)
        cached = self.cache
        if cached is None:
            flag = _stated(model, "use_kv_cache")
            cached = roles.in_cache or self.passes_state if flag is None else bool(flag)
        one_by_one = cached and _stated(model, "enable_dynamic_shape") == 0
        most = 1 if one_by_one else (roles.tokens.shape or (0,))[-1]
        if cached and most > 1 and not roles.tokens.dynamic:
            raise InvalidValueError(
                f"{place}: {self.prefill or self.signature.name} takes exactly {most} tokens, so "
                "it cannot take fewer. Choose a method that takes one token, or export it with a "
                "dynamic number of tokens."
            )
        tokens, positions, mask = roles.forms()
        return Decoding(
            prompt=(0,),
            count=1,
            tokens=tokens,
            positions=positions,
            only_start=bool(roles.in_cache and roles.positions and _only_start(roles.positions)),
            mask=mask,
            cached=cached,
            most=most,
            prefill=self.prefill,
        )

    def longest(self, decoding: Decoding) -> int:
        """Return how many tokens the model can be given in all, or 0 if the file does not tell."""
        limits = stated_context(self.model), 0 if decoding.cached else decoding.most
        return min(filter(None, limits), default=0)

    def _prefill_roles(self, own: _Roles, place: str) -> _Roles:
        """Return those of the prompt's method. With one token, they must fit this method too."""
        methods = self.model.signatures
        if self.prefill not in methods:
            raise NotFoundError(no_method("The model", self.prefill, methods))
        other = _roles(methods[self.prefill], self.given, place)
        alike = all(
            ours == theirs or (ours and theirs and _fits_one_token(ours, theirs))
            for ours, theirs in zip(own.forms(), other.forms(), strict=True)
        )
        if not alike or methods[self.prefill].types != self.signature.types:
            raise InvalidValueError(
                f"{place} needs {self.prefill} and {self.signature.name} to take the same "
                "arguments, but for the number of tokens. Choose one of them as the method."
            )
        return other


def default_methods(methods: Collection[str]) -> tuple[str, str]:
    """Return the method that generates, and any other for the prompt, as ExecuTorch names them."""
    apart = "forward" not in methods and "prefill" in methods and "decode" in methods
    return ("decode", "prefill") if apart else ("forward", "")


def stated_context(model: ModelInfo) -> int:
    """Return the number of tokens that a program says it can hold, or 0."""
    return max(_stated(model, *CONTEXT_LENGTHS) or 0, 0)


def stated_ends(model: ModelInfo) -> list[int]:
    metadata = model.metadata()
    return [
        int(x) for name in ("get_eos_ids", "get_eos_id") for x in metadata.get(name, ()) if x >= 0
    ]


def generation_flaw(model: ModelInfo, method: str, decoding: Decoding, passes_state: bool) -> str:
    """Say why the tokens of this generation would not be the model's own, if the file shows it."""
    size = decoding.tokens.size
    if size > 1 and (decoding.cached or len(decoding.prompt) < size):  # so zeros fill a call
        shape = model.logits_shape(method)
        if shape and math.prod(shape[:-1]) < size:
            return (
                f"{method} takes exactly {size} tokens and returns only the last one's logits, so "
                "after a shorter text it would continue the padding. Export it with a dynamic "
                "number of tokens, or with logits for every position (in export_llm, "
                "model.enable_dynamic_shape or debug.generate_full_logits)"
            )
    inside = decoding.prefill not in ("", method) and decoding.cached and not passes_state
    if inside and model.has_private_state(decoding.prefill):
        return (
            f"{decoding.prefill} and {method} each have their own copy of the cache, so {method} "
            f"never sees the prompt. Export the program with {SHARE_BUFFERS}"
        )
    return ""


def fed_integers(
    decoding: Decoding, tokens: Sequence[int], start: int
) -> Iterator[tuple[IntegerInput, tuple[int, ...], list[int]]]:
    """Yield each argument with its shape and values, for a call on tokens from that position on."""
    end = start + len(tokens)
    for form, values in (
        (decoding.tokens, tokens),
        (decoding.positions, [start] if decoding.only_start else range(start, end)),
        (decoding.mask, [1] * end if decoding.mask else []),
    ):
        if form:
            padded = [*values, *[0] * (form.size - len(values))]
            yield form, (1, len(padded))[2 - form.rank :], padded


def _stated(model: ModelInfo, *names: str) -> int | None:
    metadata = model.metadata()
    return next((int(metadata[name][0]) for name in names if metadata.get(name)), None)


def _roles(signature: Signature, given: Collection[int], place: str) -> _Roles:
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
    mask = _first(others, ["attention_mask"])
    return _Roles(
        tokens,
        in_cache or _first(others, ["position_ids"]),
        in_cache is not None,
        mask if mask and mask.dtype in (None, "bool", *_INTEGERS) else None,
    )


def _fits_one_token(own: IntegerInput, other: IntegerInput) -> bool:
    return max(own.size, other.size) <= 1 and replace(own, size=other.size) == other


def _only_start(positions: _Input) -> bool:
    """Return whether the positions argument takes only the first position, going by its size."""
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
