"""Bounds on what a bundle may ask for. They are checked before anything is allocated."""

import os
from dataclasses import dataclass

from inflaters.errors import FormatError, InvalidValueError

LIMIT_VARIABLE = "MODEL_BUNDLER_LIMIT_FACTOR"
DEFAULT_TIMEOUT = 600.0  # seconds, for each call
SMALL_BYTES = 2**26
DEEPEST = 128  # deeper values would overflow Python's stack, and so would TorchScript's printer
_WORDS = {
    "sample_bytes": "bytes for one sample's tensors",
    "samples": "samples",
    "calls": "calls in its scenarios",
    "depth": "levels of nesting",
    "bundle_bytes": "bytes of manifest and payload",
    "expansion": "times its own size once it is inflated",
}


class LimitError(FormatError):
    """A bundle asks for more than the limits allow."""


@dataclass(frozen=True)
class Limits:
    sample_bytes: int
    samples: int
    calls: int
    depth: int
    bundle_bytes: int
    expansion: int  # of what inflates to more than SMALL_BYTES

    @classmethod
    def current(cls) -> "Limits":
        text = os.environ.get(LIMIT_VARIABLE, "1")
        if not text.isdecimal() or int(text) < 1:
            raise InvalidValueError(
                f"{LIMIT_VARIABLE} is {text!r}. Set it to a whole number, such as 4."
            )
        factor = int(text)
        return cls(
            factor * 4 * 2**30,
            factor * 100_000,
            factor * 100_000,
            min(factor * 32, DEEPEST),
            factor * 2**30,
            factor * 100,
        )

    def check_expansion(self, packed: int, inflated: int, where: str) -> None:
        if inflated > SMALL_BYTES:
            self.check("expansion", -(-inflated // max(packed, 1)), where)

    def check(self, name: str, amount: int, where: str) -> None:
        limit = getattr(self, name)
        if amount > limit:
            raise LimitError(
                f"{where} needs {amount:,} {_WORDS[name]}; the limit is {limit:,}. If that is "
                f"intended, multiply the limits with --limit-factor N, or {LIMIT_VARIABLE}=N in "
                "Python."
            )
