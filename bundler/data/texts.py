"""Splits a text into windows of tokens for a language model to predict."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bundler.sources.spec import TextEntry
from bundler.sources.text import read_text
from bundler.sources.tokens import Tokenizer
from bundler.support.patterns import expand, is_pattern
from inflaters.errors import InvalidValueError
from mobile_runtime.data import Window
from mobile_runtime.formats import ModelInfo
from mobile_runtime.host import longest_text
from mobile_runtime.support import counted

_CONTEXT = 512  # tokens
_FEWEST = 4


def windows(
    text: TextEntry, folder: Path, models: Sequence[ModelInfo], notes: list[str]
) -> Iterator[Window]:
    tokenizer, context = (
        Tokenizer(folder / os.path.expanduser(text.tokenizer)),
        _context(text, models),
    )
    path = folder / os.path.expanduser(text.file)
    for file in (
        expand(text.file, folder) if is_pattern(text.file) and not path.exists() else [path]
    ):
        tokens = tokenizer.encode(read_text(file))
        if len(tokens) < _FEWEST:
            raise InvalidValueError(f"{file} has {counted(len(tokens), 'token')}. Use more text.")
        # If the tokenizer opens a text with a start token, that replaces each window's first.
        start = [x for x in tokenizer.encode("")[:1] if x == tokens[0]]
        size = min(context, len(tokens))
        for at in range(0, len(tokens) - size + 1, size):
            own = [*start, *tokens[at + len(start) : at + size]]
            name = f"{file.name}, tokens {at:,} to {at + size - 1:,}"
            yield Window(name, text.method, own, tokenizer.decode)
        if rest := len(tokens) % size:
            notes.append(
                f"The last {counted(rest, 'token')} of {file.name} do not fill a window of "
                f"{size:,}, and are left out."
            )


def _context(text: TextEntry, models: Sequence[ModelInfo]) -> int:
    """Return the tokens in a window, which every model must be able to hold."""
    limits = [(most, model.path) for model in models if (most := longest_text(model, text.method))]
    most, path = min(limits, default=(text.context or _CONTEXT, ""))
    if (text.context or _FEWEST) > most:
        raise InvalidValueError(
            f"{path} holds {counted(most, 'token')}, and the text's context is "
            f"{text.context or _FEWEST:,}. Lower context, or export the model with a longer one."
        )
    return text.context or min(most, _CONTEXT)
