"""Spells out the tokens in a result, which only a tokenizer can."""

from typing import TypeVar

from msgspec.structs import replace

from bundler.sources.tokens import Tokenizer
from mobile_runtime.wire import Comparison, TokenDifference, Verification

R = TypeVar("R", Verification, Comparison)


def with_text(result: R, tokenizer: Tokenizer) -> R:
    def spelled(token: TokenDifference | None) -> TokenDifference | None:
        if token is None:
            return None
        then, now = (tokenizer.decode([number]) for number in (token.expected, token.actual))
        return replace(token, expected_text=then, actual_text=now)

    if isinstance(result, Verification):
        checks = [
            replace(row, text=tokenizer.decode(row.tokens), token=spelled(row.token))
            if row.tokens
            else row
            for row in result.results
        ]
        return replace(result, results=checks)
    rows = [
        replace(x, answers=replace(x.answers, token=spelled(x.answers.token)))
        for x in result.results
    ]
    return replace(result, results=rows)
