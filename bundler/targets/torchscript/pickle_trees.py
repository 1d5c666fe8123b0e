"""torch's pickles as trees that can be edited. An unedited tree gives the same bytes again."""

import pickle
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mobile_runtime.formats.torchscript import (
    GETS,
    MARKED,
    PUTS,
    TAKEN,
    TUPLES,
    instructions,
    plain_value,
    take,
)

_PROTOCOL = pickle.PROTO + b"\2"
_BYTE = range(256)


@dataclass(eq=False, slots=True)
class Node:
    """An instruction, and the values that it takes. A shared value is one node, used again."""

    code: bytes
    argument: bytes = b""
    items: Sequence["Node"] = ()
    shared: bool = False

    @property
    def value(self) -> Any:
        return plain_value(self.code, self.argument)

    @property
    def qualified_name(self) -> str:
        """The full name of the class or function that a GLOBAL node refers to."""
        return ".".join(self.argument.decode().split())

    @property
    def is_tuple(self) -> bool:
        return self.code == pickle.TUPLE or self.code in TUPLES

    def with_items(self, items: Sequence["Node"]) -> "Node":
        code = _tuple_code(len(items)) if self.is_tuple else self.code
        return Node(code, self.argument, items, self.shared)

    def walk(self) -> Iterator["Node"]:
        """Yield every node once."""
        pending, seen = [self], set()
        while pending:
            node = pending.pop()
            if node not in seen:
                if node.shared:
                    seen.add(node)
                pending += node.items
                yield node

    def storages(self) -> set[str]:
        """Return the keys of the storages that its tensors lie in."""
        return {n.items[0].items[2].value for n in self.walk() if n.code == pickle.BINPERSID}


def parse(data: bytes) -> Node:
    stack: list[Node] = []
    marks: list[int] = []
    memo: dict[int, Node] = {}
    for code, argument in instructions(data):
        if code in GETS:
            stack.append(memo[int.from_bytes(argument, "little")])
        elif code in PUTS:
            memo[int.from_bytes(argument, "little")] = stack[-1]
            stack[-1].shared = True
        elif code == pickle.MARK:
            marks.append(len(stack))
        elif code in TAKEN or code in MARKED:
            stack.append(Node(code, argument, take(code, stack, marks)))
        elif code != pickle.PROTO:
            stack.append(Node(code, argument))
    (root,) = stack
    return root


def dump(root: Node) -> bytes:
    """Write the tree as a pickle.

    Shared values are numbered again, as torch's reader counts them and ignores their numbers.
    """
    data = bytearray(_PROTOCOL)
    memo: dict[Node, int] = {}
    pending: list[tuple[Node, bool] | None] = [(root, False)]  # None stands for a mark
    while pending:
        if (step := pending.pop()) is None:
            data += pickle.MARK
            continue
        node, items_written = step
        if node in memo:
            data += _numbered(GETS, memo[node])
        elif items_written or not (node.items or node.code in MARKED):
            data += node.code + node.argument
            if node.shared:
                data += _numbered(PUTS, memo.setdefault(node, len(memo)))
        else:
            steps: list[tuple[Node, bool] | None] = [(item, False) for item in node.items]
            if node.code in MARKED:
                steps.insert(TAKEN.get(node.code, 0), None)
            pending += [(node, True), *reversed(steps)]
    return bytes(data + pickle.STOP)


def _tuple_code(length: int) -> bytes:
    return TUPLES[length] if length < len(TUPLES) else pickle.TUPLE


def _numbered(codes: tuple[bytes, bytes], number: int) -> bytes:
    return codes[0] + bytes([number]) if number in _BYTE else codes[1] + struct.pack("<I", number)


def node_of(value: object) -> Node:
    """Return the node for tuples, lists of ints, and plain values. Bytes are written as text."""
    match value:
        case Node():
            return value
        case None | bool():
            return Node({None: pickle.NONE, True: pickle.NEWTRUE, False: pickle.NEWFALSE}[value])
        case int() if value in _BYTE:
            return Node(pickle.BININT1, bytes([value]))
        case int() if 0 <= value < 2**16:
            return Node(pickle.BININT2, struct.pack("<H", value))
        case int() if -(2**31) <= value < 2**31:
            return Node(pickle.BININT, struct.pack("<i", value))
        case int():
            return Node(pickle.LONG1, struct.pack("<Bq", 8, value))
        case float():
            return Node(pickle.BINFLOAT, struct.pack(">d", value))
        case str():
            return node_of(value.encode())
        case bytes():
            return Node(pickle.BINUNICODE, struct.pack("<I", len(value)) + value)
        case list():
            items = Node(pickle.APPENDS, items=[Node(pickle.EMPTY_LIST), *map(node_of, value)])
            return _call("torch.jit._pickle.build_intlist", items)
        case tuple():
            return Node(_tuple_code(len(value)), items=[node_of(item) for item in value])
    raise TypeError(f"A {type(value).__name__} cannot be pickled.")


def byte_tensor(key: str, size: int) -> Node:
    storage = node_of(("storage", global_of("torch.ByteStorage"), key, "cpu", size))
    # torch reads a tensor's sizes only from a tuple with a mark.
    shape, strides = (Node(pickle.TUPLE, items=[node_of(number)]) for number in (size, 1))
    arguments = Node(pickle.BINPERSID, items=[storage]), 0, shape, strides, False
    return _call("torch._utils._rebuild_tensor_v2", *arguments, _call("collections.OrderedDict"))


def empty_object(class_name: str) -> Node:
    instance = Node(pickle.NEWOBJ, items=[global_of(class_name), node_of(())])
    attributes = Node(pickle.SETITEMS, items=[Node(pickle.EMPTY_DICT)])
    return Node(pickle.BUILD, items=[instance, attributes])


def global_of(qualified: str) -> Node:
    module, _, name = qualified.rpartition(".")
    return Node(pickle.GLOBAL, f"{module}\n{name}\n".encode())


def _call(function: str, *arguments: object) -> Node:
    return Node(pickle.REDUCE, items=[global_of(function), node_of(arguments)])
