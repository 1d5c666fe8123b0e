"""Adds and removes members of an archive's module, in its source, state and bytecode."""

import pickle
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from bundler.targets.torchscript.debug import HANDLES, Edit, handles_entry, shift_ranges
from bundler.targets.torchscript.literals import literal
from bundler.targets.torchscript.pickle_trees import Node, node_of, parse
from bundler.targets.torchscript.zips import STORAGES, Archive
from inflaters.errors import ModelError
from mobile_runtime.formats.torchscript import METHOD, method_spans

BYTECODE = "bytecode.pkl"
_CONSTANT = re.compile(r"\bCONSTANTS\.c(\d+)")
_WITHOUT_SELF = re.compile(r"^  def (\w+)\((?!self\b)", re.MULTILINE)
_DECLARATION = re.compile(r"^  (\w+) : .*\n", re.MULTILINE)
_NEXT_DEFINITION = re.compile(r"^\S|\Z", re.MULTILINE)


@dataclass(frozen=True)
class CompiledMethod:
    name: str
    source: str  # indented, as it stands in a class
    bytecode: Node | None  # None unless the archive is a lite file


class Editor:
    def __init__(self, archive: Archive, class_name: str | None = None) -> None:
        """Edit the root module.

        With `class_name`, edit submodules of that class, by `remove` only.
        """
        self.archive, self._is_root = archive, class_name is None
        self.class_name = class_name or archive.tree("data.pkl").items[0].items[0].qualified_name
        self._path = source_path(self.class_name)
        self.is_lite = BYTECODE in archive

    @property
    def attributes(self) -> list[str]:
        """The names of the module's attributes, in the order of their slots."""
        if not self._states(self.archive.tree("data.pkl")):  # no module has the class
            return _DECLARATION.findall(self.class_source())
        return list(self._attributes()) if self.keeps_attributes else []

    @property
    def keeps_attributes(self) -> bool:
        """Whether the module is saved as its attributes, and not through __getstate__."""
        is_dict = self._state.code in (pickle.EMPTY_DICT, pickle.SETITEMS)
        return is_dict and "__setstate__" not in self.methods

    @property
    def shares_class(self) -> bool:
        """Whether another module has the root's class, as one behind an interface can."""
        return any(
            node.code == pickle.NEWOBJ and node.items[0].qualified_name == self.class_name
            for node in self._state.walk()
        )

    @property
    def methods(self) -> list[str]:
        if self._path in self.archive:
            return METHOD.findall(self.class_source())
        return list(self._functions())  # of a lite file whose source was removed

    @property
    def unbound_methods(self) -> list[str]:
        """The methods whose first parameter is not `self`. Lite bytecode cannot call them."""
        return _WITHOUT_SELF.findall(self.class_source())

    def class_source(self) -> str:
        text, start, end = self._class()
        return text[start:end]

    def method(self, name: str) -> CompiledMethod:
        """Return a method in a form that another archive with the same class can take."""
        text = self.class_source()
        start, end = method_spans(text).get(name, (0, 0))
        bytecode = self._functions().get(name)
        constants = self.archive.tree("constants.pkl").items
        used = [constants[int(number)] for number in _CONSTANT.findall(text[start:end])]
        if any(x.code != pickle.BINUNICODE for x in used) or (bytecode and bytecode.storages()):
            raise ModelError(
                "The source of a custom value uses a tensor that is a constant of the model. "
                "Pass that tensor as part of the value."
            )
        texts = (literal(constant.value.encode()) for constant in used)
        return CompiledMethod(name, _CONSTANT.sub(lambda _: next(texts), text[start:end]), bytecode)

    def add(
        self, attributes: Mapping[str, tuple[str, Node]], methods: Sequence[CompiledMethod]
    ) -> None:
        """Append `attributes`, each with its type and its value, and `methods`."""
        self._set_attributes(
            self._attributes() | {n: (node_of(n), x) for n, (_, x) in attributes.items()}
        )
        declared = "".join(f"  {name} : {kind}\n" for name, (kind, _) in attributes.items())
        end = self._class()[2]
        self._edit_source([(end, end, declared + "".join(method.source for method in methods))])
        entries = [method.bytecode for method in methods if method.bytecode]
        self._edit_functions(BYTECODE, (), entries)
        self._edit_functions(HANDLES, (), [handles_entry(entry) for entry in entries])

    def remove(self, attributes: Collection[str], methods: Collection[str]) -> None:
        """Remove these members, and the constants and tensors that only they use."""
        storages, constants = self._storages(), self._used_constants()
        text, start, end = self._class()
        spans = method_spans(text[start:end])
        self._edit_source(
            [(start + a, start + b, "") for a, b in (spans[m] for m in methods if m in spans)]
        )
        self._remove_attributes(attributes)
        for record in (BYTECODE, HANDLES):
            self._edit_functions(record, {f"{self.class_name}.{name}" for name in methods}, ())
        if unused := constants - self._used_constants():
            table = self.archive.tree("constants.pkl")
            items = [node_of(None) if i in unused else x for i, x in enumerate(table.items)]
            while len(items) - 1 in unused:
                items.pop()
            self.archive.set_tree("constants.pkl", table.with_items(items))
        for name in storages - self._storages():
            del self.archive[name]

    def _remove_attributes(self, names: Collection[str]) -> None:
        """Remove these attributes.

        Bytecode finds attributes by slot, so one that comes before a used one is replaced by a
        dummy.
        """
        text, start, end = self._class()
        blanks, in_use = {}, False
        for slot, name in reversed(list(enumerate(self.attributes))):
            if name not in names:
                # A submodule's attributes are also used by its owners.
                used = not self._is_root or _mentions(text[start:end], name)
                in_use = in_use or (self.is_lite and used)
            elif in_use:
                blanks[name] = f"_unused_{slot}"
        root = parse(self.archive["data.pkl"])  # a tree of our own, to change in place
        for state in self._states(root):
            items = list(state.items[:1])
            for key, value in zip(state.items[1::2], state.items[2::2], strict=True):
                if key.value in blanks:
                    items += node_of(blanks[key.value]), node_of(0)
                elif key.value not in names:
                    items += key, value
            state.items = items
        self.archive.set_tree("data.pkl", root)
        self._edit_source(
            [
                (*found.span(), f"  {blanks[found[1]]} : int\n" if found[1] in blanks else "")
                for found in _DECLARATION.finditer(text, start, end)
                if found[1] in names
            ]
        )

    @property
    def _state(self) -> Node:
        return self._states(self.archive.tree("data.pkl"))[0]

    def _states(self, root: Node) -> list[Node]:
        """Return the attributes of each module that is edited."""
        if self._is_root:
            return [root.items[1]]
        built = (node.items for node in root.walk() if node.code == pickle.BUILD)
        return [state for new, state in built if new.items[0].qualified_name == self.class_name]

    def _attributes(self) -> dict[str, tuple[Node, Node]]:
        items = self._state.items[1:]
        return {key.value: (key, value) for key, value in zip(items[::2], items[1::2], strict=True)}

    def _set_attributes(self, attributes: Mapping[str, tuple[Node, Node]]) -> None:
        empty = self._state.items[0] if self._state.items else Node(pickle.EMPTY_DICT)
        items = [empty, *(node for pair in attributes.values() for node in pair)]
        state = Node(pickle.SETITEMS, items=items, shared=self._state.shared)
        root = self.archive.tree("data.pkl")
        self.archive.set_tree("data.pkl", root.with_items([root.items[0], state]))

    def _class(self) -> tuple[str, int, int]:
        """Return the text of the class's file, and where the class starts and ends in it."""
        if self._path not in self.archive:
            return "", 0, 0
        text = self.archive[self._path].decode("latin-1")
        start = f"\n{text}".index(f"\nclass {self.class_name.rpartition('.')[2]}(")
        return text, start, next(_NEXT_DEFINITION.finditer(text, start + 1)).start()

    def _edit_source(self, edits: Sequence[Edit]) -> None:
        if edits and self._path in self.archive:
            text = self.archive[self._path].decode("latin-1")
            shift_ranges(self.archive, self._path, [e for e in edits if e[1] < len(text)])
            for start, end, new in sorted(edits, reverse=True):
                text = text[:start] + new + text[end:]
            self.archive[self._path] = text.encode("latin-1")

    def _functions(self) -> dict[str, Node]:
        entries = _entries(self.archive.tree(BYTECODE)) if self.is_lite else []
        named = ((entry.items[0].value.rpartition("."), entry) for entry in entries)
        return {name: entry for (owner, _, name), entry in named if owner == self.class_name}

    def _edit_functions(self, record: str, removed: Collection[str], added: Sequence[Node]) -> None:
        if record in self.archive:
            table = self.archive.tree(record)
            gone = {entry for entry in _entries(table) if entry.items[0].value in removed}
            kept = (item for item in table.items if item not in gone)
            self.archive.set_tree(record, table.with_items([*kept, *added]))

    def _used_constants(self) -> set[int]:
        sources = (name for name in self.archive.records if re.fullmatch(r"code/.*\.py", name))
        texts = (self.archive[name].decode("latin-1") for name in sources)
        return {int(number) for text in texts for number in _CONSTANT.findall(text)}

    def _storages(self) -> set[str]:
        """Return the names of the records that hold tensors which are still in use."""
        data, constants, bytecode = STORAGES
        used = {data + key for key in self.archive.tree("data.pkl").storages()}
        used |= {constants + key for key in self.archive.tree("constants.pkl").storages()}
        if self.is_lite:
            own = {key: bytecode + key for key in self.archive.tree(BYTECODE).storages()}
            used |= {name if name in self.archive else constants + key for key, name in own.items()}
        return used & self.archive.records.keys()


def source_path(qualified_name: str) -> str:
    return f"code/{qualified_name.rpartition('.')[0].replace('.', '/')}.py"


def _entries(table: Node) -> list[Node]:
    return [item for item in table.items if item.is_tuple]  # the first item is the version


def _mentions(source: str, attribute: str) -> bool:
    """Return whether `source` uses the attribute. Without source, assume that it does."""
    name = re.escape(attribute)
    return not source or bool(re.search(rf'self\.{name}\b|getattr\(self, "{name}"', source))
