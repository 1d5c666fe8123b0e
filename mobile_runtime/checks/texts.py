"""Parses and formats checks as text, such as `top1` or `[1]=sqnr:25`."""

import dataclasses
import functools
import re
from collections.abc import Sequence

from inflaters.errors import FormatError, InvalidTypeError, InvalidValueError
from mobile_runtime.checks.base import Check
from mobile_runtime.checks.boxes import Boxes
from mobile_runtime.checks.close import Close
from mobile_runtime.checks.cosine import Cosine
from mobile_runtime.checks.equal import Equal
from mobile_runtime.checks.like_range import LikeRange
from mobile_runtime.checks.mask import Mask
from mobile_runtime.checks.sqnr import Sqnr
from mobile_runtime.checks.top1 import Top1
from mobile_runtime.checks.topk import TopK
from mobile_runtime.support.wording import choices
from mobile_runtime.wire.protocol import path_of

CHECKS = {kind.name: kind for kind in (Close, Top1, TopK, Sqnr, Cosine, Mask, Boxes)}
_STORED = CHECKS | {kind.name: kind for kind in (Equal, LikeRange)}  # which recording chooses
_KEY = re.compile(r"""\[\s*(?:'([^']*)'|"([^"]*)"|([^\[\]'"]+?))\s*\]""")


def parse_checks(value: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return a user's checks in the form in which they are stored, or raise if one is wrong."""
    texts = [value] if isinstance(value, str) else () if value is None else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise InvalidTypeError(
            f"A check is text such as 'top1', or a list of those, not {value!r}."
        )
    parsed = map(parse_check, texts)
    return tuple(
        dict.fromkeys(f"{path}={text_of(x)}" if path else text_of(x) for path, x in parsed)
    )


@functools.lru_cache
def parse_check(text: str) -> tuple[str, Check]:
    """Return the path of the output that is named, if any, and the check."""
    path, equals, rest = text.rpartition("=")
    name, *numbers = (word.strip() for word in rest.lower().split(":"))
    if name not in CHECKS:
        hint = _hint(text, path.strip().lower(), name)
        raise InvalidValueError(f"There is no check {rest.strip()!r}, in {text!r}. {hint}")
    try:
        check = CHECKS[name](*map(float, numbers))
    except (TypeError, ValueError):
        check = None
    if check is None or not check.is_valid():
        raise InvalidValueError(f"The check {text!r} is malformed. Write {CHECKS[name].usage}.")
    return _path(path.strip(), text) if equals else "", check


def _hint(text: str, path: str, name: str) -> str:
    if path in CHECKS:
        return f"A number follows a colon, as in {path}:{name}."
    if re.fullmatch(r"top\d+", name):
        return f"Write topk:{name.removeprefix('top')}."
    if "," in text:
        return "Give several checks as a list, or repeat --check."
    return choices(name, CHECKS)


def _path(given: str, text: str) -> str:
    """Parse an output's path: ['boxes'][0], or without quotes, [boxes][0] or boxes[0]."""
    head, bracket, tail = given.partition("[")
    written = bracket + tail
    if head and not (head == "output" and bracket):
        written = f"[{head}]{written}"
    if not written or _KEY.sub("", written).strip():
        raise InvalidValueError(
            f"The check {text!r} names no output. Write a path, as in [1]=top1 or ['logits']=top1."
        )
    keys = (
        int(bare) if bare.removeprefix("-").isdecimal() else single or double or bare
        for single, double, bare in _KEY.findall(written)
    )
    return path_of(tuple(keys))


def text_of(check: Check) -> str:
    numbers = (number for number in dataclasses.astuple(check) if number is not None)
    return ":".join([check.name, *(repr(float(x)).removesuffix(".0") for x in numbers)])


@functools.lru_cache
def stored_check(text: str) -> Check:
    name, *numbers = text.split(":")
    if name not in _STORED:
        raise FormatError(f"This model-bundler does not know the check {name!r}. Upgrade it.")
    return _STORED[name](*map(float, numbers))
