"""A language model's logits at each position of a text, through a session."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from inflaters.dtypes import Array
from inflaters.errors import InvalidValueError, NotFoundError
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.host.decoding import Generator, default_methods, fed_integers
from mobile_runtime.host.sessions import Session
from mobile_runtime.manifest.steps import Decoding
from mobile_runtime.support.wording import no_method
from mobile_runtime.wire.leaves import replaced

_CHUNK = 64  # tokens in one call of a model with a cache, as each brings a row of logits


def longest_text(model: ModelInfo, method: str | None = None) -> int:
    """Return how many tokens `token_logits` can take, or 0 if the file does not tell."""
    generator = _generator(model, method)
    return generator.longest(generator.form(model.path))


def token_logits(
    session: Session, tokens: Sequence[int], method: str | None = None, place: str = "the text"
) -> Iterator[Array]:
    """Yield for each token the logits of the one that follows, starting from the saved state."""
    generator, count = _generator(session.model, method), len(tokens)
    decoding, name = generator.decoding(tokens[:1], count, (), place), generator.signature.name

    def rows(start: int, end: int) -> Array:
        """Return the logits of these tokens, or only of the last."""
        if decoding.cached and not start:
            session.reset()
        callee = decoding.prefill if decoding.prefill and end - start > 1 else name
        arguments = _arguments(session.model, callee, decoding, tokens[start:end], start)
        for leaf in session.call(callee, arguments, place):
            if (
                "float" in leaf.dtype
                and leaf.values is not None
                and leaf.shape
                and leaf.values.size
            ):
                return leaf.values.reshape(-1, leaf.shape[-1])[: end - start]
        raise InvalidValueError(f"{callee} returns no logits. Choose another method.")

    shape = session.model.logits_shape(decoding.prefill or name)
    if shape is None or math.prod(shape[:-1]) > 1:
        step = min(decoding.most or _CHUNK, _CHUNK) if decoding.cached else count
        if len(first := rows(0, min(step, count))) == min(step, count):
            yield from first
            for start in range(step, count, step):
                yield from rows(start, min(start + step, count))
            return
    for position in range(count):
        yield rows(position if decoding.cached else 0, position + 1)[-1]


def _generator(model: ModelInfo, method: str | None) -> Generator:
    methods = model.signatures
    name, prefill = default_methods(methods) if method in (None, "forward") else (str(method), "")
    if name not in methods:
        raise NotFoundError(no_method(model.path, name, methods))
    return Generator(model, methods[name], prefill)


def _arguments(
    model: ModelInfo, method: str, decoding: Decoding, tokens: Sequence[int], start: int
) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for form, shape, values in fed_integers(decoding, tokens, start):
        parameter = model.signatures[method].parameters[int(form.keys[0])]
        value = values[0] if form.dtype == "int" else np.array(values, form.dtype).reshape(shape)
        tree = arguments.get(parameter.name, parameter.exported)
        arguments[parameter.name] = replaced(tree, form.keys[1:], value)
    return arguments
