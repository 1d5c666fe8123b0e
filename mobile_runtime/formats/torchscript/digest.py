"""The digest of a TorchScript zip: its attributes, weights, code and extra files, without samples.

It is the same for the .pt and the .ptl of one model, as far as torch prints the same code for both.
Weights count by the checksums in the zip's directory, so none are read.
"""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping

from mobile_runtime.formats.container import StoredObject, StoredTensor
from mobile_runtime.formats.torchscript.numbering import MANGLE, renumbered
from mobile_runtime.formats.torchscript.source import QUALIFIED_NAME, STRING, method_spans
from mobile_runtime.formats.torchscript.zipped import ZipContainer
from mobile_runtime.manifest.model import ATTRIBUTE, GENERATOR

_BUNDLES = rf"{ATTRIBUTE.rstrip('_')}\w*|_unused_\d+"  # attributes, and what `strip` leaves of one
_DECLARATION = re.compile(rf"^  (?:{_BUNDLES}) : .*\n", re.MULTILINE)
_REFERENCE = re.compile(rf"{STRING}|\bCONSTANTS\.c(\d+)|({QUALIFIED_NAME.pattern})")


def zip_digest(
    container: ZipContainer, definitions: Mapping[str, str], added: Mapping[str, Collection[str]]
) -> bytes:
    """Return the SHA-256 of the model. `added` lists by class the bundle's methods, to skip."""
    digest = hashlib.sha256()
    for fact in _Walk(container, definitions, added).facts():
        digest.update(ascii(fact).encode())
    return digest.digest()


class _Walk:
    """Visits all that the root module reaches, and numbers classes in that order."""

    def __init__(
        self,
        container: ZipContainer,
        definitions: Mapping[str, str],
        added: Mapping[str, Collection[str]],
    ) -> None:
        self._container, self._definitions, self._added = container, definitions, added
        self._numbers: dict[str, int] = {}
        self._unread: list[str] = []
        self._values: list[object] = [container.root]

    def facts(self) -> Iterator[tuple[object, ...]]:
        container, seen = self._container, dict[int, int]()
        if not container.has_source:
            for function, body in container.bytecode.items():
                owner, _, name = function.rpartition(".")
                self._values += [] if name in self._added.get(owner, ()) else [body]
        while self._values or self._unread:
            if not self._values:
                yield (self._source(self._unread.pop()),)
                continue
            value = self._values.pop()
            if isinstance(value, StoredTensor):
                stored = self._checksum(value.storage)
                yield value.dtype, value.offset, value.shape, value.strides, stored
                self._values += [*value.scales, value.scheme]
            elif not isinstance(value, StoredObject | dict | list | tuple) or value == ():
                yield (value,)
            elif id(value) in seen:
                yield "again", seen[id(value)]
            else:
                seen[id(value)] = len(seen)
                name, parts = self._opened(value)
                yield name, len(parts)
                self._values += parts
        extra = sorted(name for name in container.records if name.startswith("extra/"))
        yield from ((name, self._checksum(name)) for name in extra)

    def _opened(self, value: object) -> tuple[str, list[object]]:
        if isinstance(value, StoredObject):
            return self._name(value.type_name), [value.state]
        if isinstance(value, dict):
            own = (pair for pair in value.items() if not re.fullmatch(_BUNDLES, str(pair[0])))
            return "dict", [part for pair in own for part in pair]
        return "sequence", list(value) if isinstance(value, list | tuple) else []

    def _checksum(self, name: str) -> tuple[int, int]:
        record = self._container.records[name]
        return record.CRC, record.file_size

    def _name(self, dotted: str) -> str:
        defined = dotted
        while defined and defined not in self._definitions:
            defined = defined.rpartition(".")[0]
        if defined and defined not in self._numbers:
            self._numbers[defined] = len(self._numbers)
            self._unread.append(defined)
        return f"{MANGLE.sub('', dotted)}#{self._numbers.get(defined)}"

    def _source(self, name: str) -> str:
        text = self._definitions[name]
        for method, (start, end) in reversed(method_spans(text).items()):
            if method in self._added.get(name, ()) or method.startswith(GENERATOR):
                text = text[:start] + text[end:]
        return _REFERENCE.sub(self._resolved, renumbered(_DECLARATION.sub("", text)))

    def _resolved(self, found: re.Match[str]) -> str:
        if found[1]:
            self._values.append(self._container.source_constants[int(found[1])])
            return "CONSTANT"
        return self._name(found[2]) if found[2] else found[0]
