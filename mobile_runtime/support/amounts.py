"""Sizes as people type them: 4 KB, 1.5MiB, 2%."""

import re
from dataclasses import dataclass
from fractions import Fraction

from inflaters.errors import InvalidValueError

_AMOUNT = re.compile(
    r"\+?\s*(?P<number>[0-9][0-9_]{0,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*"
    r"(?:(?P<percent>%)|(?:(?P<prefix>[kmg])(?P<binary>i)?)?(?:b|bytes?)?)",
    re.IGNORECASE,
)
_GROUPED_BYTES = re.compile(r"[0-9]{1,3}(,[0-9]{3})+\s*(b|bytes)?", re.IGNORECASE)


@dataclass(frozen=True)
class Amount:
    text: str
    value: Fraction  # a number of bytes or, if `relative`, a fraction of some whole
    relative: bool

    @classmethod
    def parse(cls, given: object) -> "Amount":
        text = str(given).strip()
        found = _AMOUNT.fullmatch(text.replace(",", "") if _GROUPED_BYTES.fullmatch(text) else text)
        if found is None:
            hint = "Use a point for decimals, and no commas." if "," in text else ""
            raise InvalidValueError(
                f"{given!r} is no size. {hint or 'Write it as in 4 KB, 1.5MiB or 2%.'}"
            )
        value = Fraction(found["number"].replace("_", ""))
        if found["percent"]:
            return cls(text, value / 100, True)
        if found["prefix"]:
            value *= (1024 if found["binary"] else 1000) ** (
                "kmg".index(found["prefix"].lower()) + 1
            )
        elif value.denominator != 1 or "." in text:
            raise InvalidValueError(f"{given!r} needs a unit, as in 1.5 MB or 2%.")
        return cls(text, value, False)

    def of(self, whole: int) -> int:
        """Return the amount in bytes, taking a percentage as a share of `whole`."""
        return int(self.value * whole if self.relative else self.value)
