"""One function of the lite interpreter: its instructions, and the tables that they point into."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from inflaters.errors import InvalidValueError
from mobile_runtime.formats.torchscript import QUALIFIED_NAME

Fields = Sequence[tuple[str, str]]  # names, each with its type
_MOST_VALUES = 0xFFFF  # that one instruction can take
_NOT_IN_SCHEMAS = re.compile(r"\(\)|__torch__|Union")  # the lite loader refuses these types


@dataclass(frozen=True)
class Scope:
    """What the code may refer to in the module that it becomes part of."""

    class_name: str
    attributes: Sequence[str]  # in the order of their slots; code may read those that are tensors
    fields: Callable[[str], Fields] = lambda named_tuple: ()
    returns: dict[str, str] = field(default_factory=dict)  # the type of each method's result


class Assembler:
    def __init__(self, name: str, arguments: Fields, scope: Scope) -> None:
        """Start a method by moving its arguments, and `self`, from the stack into registers."""
        self.name = f"{scope.class_name}.{name}"
        self.instructions: list[tuple[str, int, int]] = []
        self.operators: dict[tuple[str, str], int] = {}
        self._constants: dict[tuple[type, object], int] = {}
        self._types: dict[str, int] = {}
        self._registers: dict[str, int] = {}
        self._variables: dict[str, str] = {}  # their types
        self._scope, self._result = scope, "NoneType"
        self._arguments = [("self", scope.class_name)]
        self._arguments += [(argument, _schema_type(kind)) for argument, kind in arguments]
        for argument, kind in reversed(self._arguments):
            self._store(argument, kind)

    def entry(self) -> tuple[object, ...]:
        """Return the function as bytecode.pkl holds it."""

        def described(arguments: Fields) -> tuple[object, ...]:
            return tuple((("name", n), ("type", t), ("default_value", None)) for n, t in arguments)

        code = (
            ("instructions", tuple(self.instructions)),
            ("operators", tuple(self.operators)),
            ("constants", tuple(value for _, value in self._constants)),
            ("types", tuple(self._types)),
            ("register_size", len(self._registers)),
        )
        returns = described([("", _schema_type(self._result))])
        return self.name, code, (("arguments", described(self._arguments)), ("returns", returns))

    def _emit(self, code: str, index: int = 0, count: int = 0) -> int:
        if count > _MOST_VALUES:
            raise InvalidValueError(
                f"The lite interpreter cannot list {count:,} names or notes; the limit is "
                f"{_MOST_VALUES:,}. Bundle fewer samples for each method."
            )
        self.instructions.append((code, index, count))
        return len(self.instructions) - 1

    def _patch_jump(self, jump: int) -> None:
        """Make an earlier instruction jump to the next one that is emitted."""
        code, _, count = self.instructions[jump]
        self.instructions[jump] = code, len(self.instructions) - jump, count

    def _constant_index(self, value: object) -> int:
        return self._constants.setdefault((type(value), value), len(self._constants))

    def _constant(self, value: object) -> str:
        # In TorchScript, an escape in a string stands for a byte.
        stored = value.encode("latin-1") if isinstance(value, str) else value
        self._emit("LOADC", self._constant_index(stored))
        return type(value).__name__

    def _type_index(self, kind: str) -> int:
        """Return a type's index in the type table.

        A NamedTuple is added before types that use it.
        """
        inside = kind
        if QUALIFIED_NAME.fullmatch(kind):
            inside = ", ".join(f"[{name}, {inner}]" for name, inner in self._scope.fields(kind))
            kind = f"{kind}[NamedTuple, [{inside}]]"
        for name in QUALIFIED_NAME.findall(inside):
            self._type_index(name)
        return self._types.setdefault(kind.replace("[()]", "[]"), len(self._types))

    def _store(self, name: str, kind: str) -> None:
        self._variables[name] = kind
        self._emit("STORE", self._registers.setdefault(name, len(self._registers) + 1))

    def _load(self, name: str) -> str:
        self._emit("LOAD", self._registers[name])
        return self._variables[name]


def _schema_type(kind: str) -> str:
    return "Any" if _NOT_IN_SCHEMAS.search(kind) else kind
