"""Adds the decoded text to the tokens in a result, after checking that the tokenizer fits."""

from typing import TypeVar

from msgspec.structs import replace

from bundler.sources.language import check_tokenizer
from bundler.sources.tokens import Tokenizer
from mobile_runtime.formats import open_model
from mobile_runtime.wire import Comparison, TokenDifference, Verification

R = TypeVar("R", Verification, Comparison)


def with_text(result: R, tokenizer: Tokenizer) -> R:
    def spelled(token: TokenDifference | None) -> TokenDifference | None:
        if token is None:
            return None
        then, now = (tokenizer.decode([number]) for number in (token.expected, token.actual))
        return replace(token, expected_text=then, actual_text=now)

    if isinstance(result, Verification):
        if any(row.tokens for row in result.results):
            _check(result.model, tokenizer)
        checks = [
            replace(row, text=tokenizer.decode(row.tokens), token=spelled(row.token))
            if row.tokens
            else row
            for row in result.results
        ]
        return replace(result, results=checks)
    if result.new_bytes is not None:  # or else it is a saved result
        _check(result.new, tokenizer)
    rows = [
        replace(x, answers=replace(x.answers, token=spelled(x.answers.token)))
        for x in result.results
    ]
    return replace(result, results=rows)


def _check(path: str, tokenizer: Tokenizer) -> None:
    with open_model(path) as model:
        check_tokenizer(model, tokenizer)
