"""Files that inputs are read from."""

import json

import numpy as np

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def write(name, data):
    with open(name, "wb") as file:
        file.write(data.encode() if isinstance(data, str) else data)
    return name


def tokenizer_json(**settings):
    """A tokenizer of seven words that starts each sentence with <s>."""
    words = ["?", "[PAD]", "a", ",", "b", "=", "<s>"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    start = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    definition = {
        "version": "1.0",
        "added_tokens": [{"id": 6, "content": "<s>", "special": True, **flags}],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, second],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [6], "tokens": ["<s>"]}},
        },
        "model": {
            "type": "WordLevel",
            "vocab": {word: number for number, word in enumerate(words)},
            "unk_token": "?",
        },
    }
    return json.dumps(definition | settings)
