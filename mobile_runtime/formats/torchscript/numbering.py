"""Normalizes a class's source, removing the numbering and order that vary from save to save."""

import collections
import itertools
import re
from collections.abc import Iterator

from mobile_runtime.formats.torchscript.source import STRING

MANGLE = re.compile(r"\.___torch_mangle_\d+")
_CONSTANTS = re.compile(r"(?:^  \w+ : Final\[.*\n)+", re.MULTILINE)
# The body is all that is indented further: with forked functions, without the class's attributes.
_FUNCTION = re.compile(r"^(( *)def (?:.*,\n)*.*:\n)((?:\2 .*\n|\n)*)", re.MULTILINE)
_ASSIGNED = re.compile(r"^ +(?:for )?((?:\w+, )*\w+),?(?: =| :| in) ", re.MULTILINE)
# A string, which matches with no group; or a name that is neither an attribute nor a keyword's.
_VARIABLE = re.compile(rf"{STRING}|(?<![\w.])([A-Za-z_]\w*)\b(?!=)")


def renumbered(definition: str) -> str:
    """Number the variables within their function, and sort the constants."""
    ordered = _CONSTANTS.sub(lambda m: "".join(sorted(m[0].splitlines(True))), definition)
    return _FUNCTION.sub(_renumber_variables, ordered)


def _renumber_variables(function: re.Match[str]) -> str:
    header, _, body = function.groups()
    assigned = dict.fromkeys(
        name for names in _ASSIGNED.findall(body) for name in names.split(", ")
    )
    fixed = {*re.findall(r"\w+", header), *re.findall(r"\.(\w+)", body)}  # conv1 = self.conv1
    numbered = [name for name in assigned if name[-1].isdigit() and name not in fixed]
    taken = set(_VARIABLE.findall(body)).difference(numbered) | fixed
    counters: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
    names = {}
    for name in numbered:
        stem = name.rstrip("0123456789")
        names[name] = next(new for n in counters[stem] if (new := f"{stem}{n}") not in taken)
    return header + _VARIABLE.sub(lambda found: names.get(found[1], found[0]), body)
