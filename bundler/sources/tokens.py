"""Turns a sentence into token ids, with the tokenizer.json of a Hugging Face model."""

from typing import Literal

import numpy as np

from bundler.sources.options import Positive, TensorOptions
from inflaters.dtypes import Array
from inflaters.errors import FormatError, InvalidValueError


class TokenOptions(TensorOptions, kw_only=True):
    text: str
    key: Literal["input_ids", "attention_mask", "token_type_ids"] = "input_ids"
    length: Positive | None = None


def tokenize(definition: str, options: TokenOptions) -> Array:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise InvalidValueError("text= needs a tokenizer. Install the extra `text`.") from None
    try:
        tokenizer = Tokenizer.from_str(definition)
    except Exception as error:  # the tokenizers library raises a bare Exception
        raise FormatError(f"text= needs a tokenizer.json, and this is none ({error}).") from error
    padding = tokenizer.padding or {}
    tokenizer.no_padding()
    if options.length:
        usual = (tokenizer.token_to_id(token) for token in ("[PAD]", "<pad>", "<|endoftext|>"))
        pad_id = padding.get("pad_id", next((i for i in usual if i is not None), 0))
        direction = padding.get("direction", "right")
        tokenizer.enable_padding(direction=direction, pad_id=pad_id, length=options.length)
        tokenizer.enable_truncation(options.length)
    encoding = tokenizer.encode(options.text)
    field = {"input_ids": "ids", "token_type_ids": "type_ids"}.get(options.key, options.key)
    return np.array([getattr(encoding, field)], np.int64)
