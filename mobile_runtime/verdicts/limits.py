"""Limits as people type them, in a flag, a config or Python: 2%, 20 ms, samples=4 KB."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from inflaters.errors import InvalidValueError

Given = str | float | Sequence[str | float] | None
_NUMBER = r"(?P<number>[0-9][0-9_]{0,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*"
# A comma stands for the decimal point, unless it may as well group thousands.
_PERCENT = re.compile(
    r"(?P<sign>[-+]?)\s*(?P<number>[0-9]{1,12}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
    r"|0?,[0-9]{1,20}|[0-9]{1,12},(?:[0-9]{1,2}|[0-9]{4,20}))\s*%"
)
_BYTES = re.compile(rf"\+?\s*{_NUMBER}(?:(?P<prefix>[kmg])(?P<binary>i)?)?(?:b|bytes?)?")
_GROUPED_BYTES = re.compile(r"[0-9]{1,3}(,[0-9]{3})+\s*(b|bytes)?")
_MICROSECONDS = {"us": 1, "µs": 1, "μs": 1, "ms": 10**3, "s": 10**6}


@dataclass(frozen=True)
class Limit:
    metric: str  # the name of its flag and of its key, such as "max-p90"
    bound: Fraction  # in bytes, microseconds or tokens a second; if `relative`, a share
    relative: bool
    text: str  # the bound as it was typed
    part: str | None = None  # of a file, for a limit on size that names one

    def __str__(self) -> str:
        return f"{self.metric} {f'{self.part}=' if self.part else ''}{self.text}"

    def of(self, whole: int) -> int:
        """Return the bound in bytes, taking a percentage as a share of `whole`."""
        return int(self.bound * whole if self.relative else self.bound)

    @classmethod
    def parse(cls, metric: str, given: object) -> "Limit":
        form, text = _FORMS[metric], str(given).strip()
        part, _, amount = map(str.strip, text.rpartition("=") if form.has_parts else ("", "", text))
        share = _share("0%" if amount == "0" and not form.read else amount)
        if share is not None:
            bound, valid = share, -1 < share <= 0 if form.falls else 0 <= share <= form.most
        elif form.read and (number := form.read(amount.lower())) is not None:
            bound, valid = number, number > 0 or form.has_parts  # a size of 0 bans a part
        else:
            bound, valid = Fraction(), False
        if not valid:
            comma = " Use a point for decimals, and no commas." if "," in amount else ""
            raise InvalidValueError(f"{metric} takes {form.usage}, not {text!r}.{comma}")
        return cls(metric, bound, share is not None, amount, part or None)


def parse_limits(metric: str, given: Given) -> list[Limit]:
    """Read one limit, a list of them, or None."""
    texts = () if given is None else given if isinstance(given, list | tuple) else [given]
    return list(dict.fromkeys(Limit.parse(metric, text) for text in texts))


def parse_share(name: str, given: str) -> float:
    """Read a percentage, such as a tolerance. `name` is what messages call it."""
    share = _share("0%" if given.strip() == "0" else given.strip())
    if share is None or share < 0:
        raise InvalidValueError(f"{name} takes {_PERCENTAGE.usage}, not {given!r}.")
    return float(share)


def _share(text: str) -> Fraction | None:
    found = _PERCENT.fullmatch(text)
    return Fraction(found["sign"] + found["number"].replace(",", ".")) / 100 if found else None


def _number(found: re.Match[str]) -> Fraction:
    return Fraction(found["number"].replace("_", ""))


def _bytes(text: str) -> Fraction | None:
    found = _BYTES.fullmatch(text.replace(",", "") if _GROUPED_BYTES.fullmatch(text) else text)
    if found and found["prefix"]:
        unit: int = (1024 if found["binary"] else 1000) ** ("kmg".index(found["prefix"]) + 1)
        return _number(found) * unit
    return _number(found) if found and "." not in text else None  # 1.5 needs a unit


def _time(text: str) -> Fraction | None:
    found = re.fullmatch(rf"{_NUMBER}(?P<unit>{'|'.join(_MICROSECONDS)})", text)
    return _number(found) * _MICROSECONDS[found["unit"]] if found else None


def _rate(text: str) -> Fraction | None:
    found = re.fullmatch(_NUMBER, text)
    return _number(found) if found else None


@dataclass(frozen=True)
class _Form:
    usage: str
    read: Callable[[str], Fraction | None] | None = None  # for a bound that is not a percentage
    falls: bool = False  # whether a change needs a minus, as "5%" and "95%" could mean the same
    has_parts: bool = False
    most: float = math.inf  # of a percentage, as a share


def _bound(example: str, change: str = "10%") -> str:
    return f"a bound such as {example}, or a change from the old model such as {change}"


_PERCENTAGE = _Form("a percentage from 0% up, with a percent sign, as in 3%")  # not 0.03 or 3
_SIZE = _Form("a size with its unit, as in 4 KB, 1.5MiB or 2%", _bytes, has_parts=True)
_FORMS = {
    "max-size": _SIZE,
    "max-growth": _SIZE,
    "max-slowdown": _PERCENTAGE,
    "min-agreement": _Form("a percentage up to 100, with a percent sign, as in 97%", most=1),
    "max-accuracy-drop": _Form("percentage points, with a percent sign, as in 1%", most=1),
    "max-p90": _Form(_bound("20 ms"), _time),
    "max-memory": _Form(_bound("200 MB"), _bytes),
    "max-load-time": _Form(_bound("0.5 s"), _time),
    "min-tokens-per-s": _Form(_bound("20", "-5%"), _rate, falls=True),
}
