"""Renumbers an archive's classes and variables, so that saving a model is reproducible.

torch numbers classes (`___torch_mangle_N`) by how many it has compiled so far, variables by what
else is in their file, and writes constants in the order of a hash table. Here classes are numbered
in the order in which the root module reaches them, variables within their function, and constants
are sorted.
"""

import collections
import pickle
import re
from collections.abc import Iterator, Mapping

from bundler.targets.torchscript.editor import BYTECODE
from bundler.targets.torchscript.pickle_trees import Node, dump, global_of, node_of, parse
from mobile_runtime.formats.torchscript import (
    DEFINITION,
    MANGLE,
    QUALIFIED_NAME,
    STRING,
    renumbered,
)

_STRING_OR_NAME = re.compile(rf"{STRING}|{QUALIFIED_NAME.pattern}")
_TAG_TYPE = "torch.jit._pickle.restore_type_tag"
_VALUES = ("constants", "default_value")  # the fields of bytecode that hold the model's own text


def renumber(records: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the archive's source files and pickles, given by path, with stable numbering."""
    definitions = {
        f"{path.removeprefix('code/').removesuffix('.py').replace('/', '.')}.{found[1]}": found[0]
        for path, source in records.items()
        if path.startswith("code/")
        for found in DEFINITION.finditer(source.decode("latin-1"))
    }
    definitions = {name: renumbered(text) for name, text in definitions.items()}
    pickles = {path: data for path, data in records.items() if not path.startswith("code/")}
    renamer = _Renamer(definitions)
    for path in sorted(pickles, key=lambda path: (path != "data.pkl", path)):
        renamer.visit(pickles[path].decode("latin-1").replace("\n", "."), QUALIFIED_NAME)
    renamer.visit(" ".join(sorted(definitions)), QUALIFIED_NAME)

    files: dict[str, list[str]] = collections.defaultdict(list)
    for new, old in sorted((renamer.names.get(name, name), name) for name in definitions):
        path = f"code/{new.rpartition('.')[0].replace('.', '/')}.py"
        files[path].append(renamer.apply(definitions[old], _STRING_OR_NAME))
    code = {path: "".join(texts).encode("latin-1") for path, texts in files.items()}
    return code | {path: renamer.apply_to_pickle(path, data) for path, data in pickles.items()}


class _Renamer:
    def __init__(self, definitions: Mapping[str, str]) -> None:
        self.names: dict[str, str] = {}
        self._definitions = definitions
        self._uses: collections.Counter[str] = collections.Counter()

    def _defined(self, dotted: str) -> str:
        """Return the longest prefix of the name `dotted` that the archive defines, or ""."""
        while dotted and dotted not in self._definitions:
            dotted = dotted.rpartition(".")[0]
        return dotted

    def visit(self, text: str, pattern: re.Pattern[str]) -> None:
        pending = pattern.findall(text)[::-1]
        while pending:
            name = self._defined(pending.pop())
            if name and name not in self.names:
                base = MANGLE.sub("", name)
                qualifier, _, last = base.rpartition(".")
                uses = self._uses[base]
                self._uses[base] += 1
                self.names[name] = f"{qualifier}.___torch_mangle_{uses}.{last}" if uses else base
                pending += _STRING_OR_NAME.findall(self._definitions[name])[::-1]

    def apply(self, text: str, pattern: re.Pattern[str]) -> str:
        def renamed(found: re.Match[str]) -> str:
            name = self._defined(found[0])
            return self.names[name] + found[0][len(name) :] if name else found[0]

        return pattern.sub(renamed, text)

    def apply_to_pickle(self, path: str, data: bytes) -> bytes:
        if all(old == new for old, new in self.names.items()):
            return data
        root, replacements = parse(data), dict[Node, Node]()
        for node in root.walk():
            if node.code == pickle.GLOBAL:
                node.argument = global_of(self.apply(node.qualified_name, QUALIFIED_NAME)).argument
        # Equal strings share a node, so one that is also the user's text is not changed in place.
        for owner, index in {*_type_tags(root), *(_code_strings(root) if path == BYTECODE else ())}:
            items = list(owner.items)
            old = items[index]
            if (new := self.apply(old.value, QUALIFIED_NAME)) != old.value:
                items[index] = replacements.setdefault(old, node_of(new))
                items[index].shared = old.shared
                owner.items = items
        return dump(root)


def _type_tags(root: Node) -> Iterator[tuple[Node, int]]:
    """Yield the tuple and index of each string that gives the type of a list or dict."""
    for node in root.walk():
        if node.code == pickle.REDUCE and node.items[0].qualified_name == _TAG_TYPE:
            yield node.items[1], 1


def _code_strings(table: Node) -> Iterator[tuple[Node, int]]:
    """Yield the tuple and index of each string in bytecode that is a name, and not a value."""
    strings = [index for index, item in enumerate(table.items) if item.code == pickle.BINUNICODE]
    if 0 in strings and table.items[0].value in _VALUES:
        return
    yield from ((table, index) for index in strings)
    for item in table.items:
        if item.is_tuple:
            yield from _code_strings(item)
