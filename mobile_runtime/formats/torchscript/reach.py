"""Follows one method through a file's source, to see what it computes in and whether it trains.

Nothing is run. Branches are decided where the saved attributes and the literals decide them, as
`if self.training` is; otherwise both are followed.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mobile_runtime.formats.container import StoredObject, StoredTensor, named_tensors
from mobile_runtime.formats.precision import BATCH_NORM, DROPOUT, QUANTIZED, Behaviour

_UNKNOWN = object()
_MOST_CALLS = 100_000
_HALVES = {5: "float16", 15: "bfloat16"}  # by the codes that casts have in the source
_QUANTIZES = re.compile(r"ops\.quantized\.|torch\._?(fake_)?quantize")
_DROPOUT = re.compile(r"torch\.\w*dropout_?")
_RECURRENT = re.compile(r"torch\.(lstm|gru|rnn_tanh|rnn_relu)")
_NORMS = ("torch.batch_norm", "torch.instance_norm")  # argument 3 is the running mean, 5 training
_ASSIGNED = re.compile(r"^ +\S+\.(\w+) = ", re.MULTILINE)


@dataclass
class _Frame:
    """One path through a function."""

    names: dict[str, Any]
    surely: set[str] = field(default_factory=set)  # what it has done so far
    raised: bool = False

    def copy(self) -> "_Frame":
        return _Frame(dict(self.names), set(self.surely))

    def merge(self, first: "_Frame", second: "_Frame") -> None:
        """Keep what two branches have in common. A branch that raises is ignored."""
        if first.raised or second.raised:
            first = second = second if first.raised else first
        self.names = {k: v for k, v in first.names.items() if second.names.get(k, _UNKNOWN) is v}
        self.surely, self.raised = first.surely & second.surely, first.raised


@dataclass
class Reach:
    definitions: Mapping[str, str]  # the source of each class and function
    constants: Sequence[Any]

    def __post_init__(self) -> None:
        self._parsed: dict[str, dict[str, ast.FunctionDef]] = {}
        self._assigned = {x for text in self.definitions.values() for x in _ASSIGNED.findall(text)}
        self._possibly: set[str] = set()
        self._complete, self._calls = True, 0

    def behaviour(self, root: StoredObject, method: str) -> tuple[Behaviour, bool]:
        """Return what a method does, and whether all that it calls could be followed."""
        frame = _Frame({})
        try:
            self._enter(root.type_name, method, [root], frame, defaults=False)
        except (SyntaxError, LookupError, ValueError, RecursionError):
            self._complete = False  # whether such source loads is for torch to say
        return Behaviour(frozenset(self._possibly), frozenset(frame.surely)), self._complete

    def _enter(
        self, owner: str, name: str, given: list[Any], caller: _Frame, *, defaults: bool = True
    ) -> None:
        self._calls += 1
        if self._calls > _MOST_CALLS:
            raise RecursionError
        if owner not in self._parsed:
            top = ast.parse(self.definitions[owner]).body[0]
            body = top.body if isinstance(top, ast.ClassDef) else [top]
            self._parsed[owner] = {x.name: x for x in body if isinstance(x, ast.FunctionDef)}
        function = self._parsed[owner][name]
        names, frame = [x.arg for x in function.args.args], _Frame({})
        for key, default in zip(names[::-1], function.args.defaults[::-1], strict=False):
            frame.names[key] = self._value(default, frame) if defaults else _UNKNOWN
        frame.names.update(zip(names, given, strict=False))
        self._block(function.body, frame)
        caller.surely |= frame.surely

    def _block(self, statements: Sequence[ast.stmt], frame: _Frame) -> None:
        for statement in statements:
            match statement:
                case ast.If(test=test, body=body, orelse=orelse):
                    self._branch(self._value(test, frame), body, orelse, frame)
                case ast.For(iter=head, body=body) | ast.While(test=head, body=body):
                    _forget(statement, frame)
                    self._value(head, frame)
                    self._block(body, frame.copy())
                case ast.With(body=body) | ast.FunctionDef(body=body):  # the last is a fork
                    self._block(body, frame)
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                ):
                    frame.names[name] = self._value(value, frame)
                case _:
                    self._visit(statement, frame)
                    _forget(statement, frame)

    def _branch(
        self, test: object, body: Sequence[ast.stmt], orelse: Sequence[ast.stmt], frame: _Frame
    ) -> None:
        if isinstance(test, bool):
            self._block(body if test else orelse, frame)
            return
        first, second = frame.copy(), frame.copy()
        self._block(body, first)
        self._block(orelse, second)
        frame.merge(first, second)

    def _visit(self, node: ast.AST, frame: _Frame) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self._value(child, frame)

    def _value(self, node: ast.expr, frame: _Frame) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return frame.names.get(name, _UNKNOWN)
            case ast.Attribute(value=ast.Name(id="CONSTANTS"), attr=name):
                return self._read(self.constants[int(name[1:])])
            case ast.Attribute() if _dotted(node).startswith("__torch__."):
                return node  # a function, to be called later
            case ast.Attribute(value=owner, attr=name) | ast.Call(
                ast.Name(id="getattr"), [owner, ast.Constant(value=str(name))]
            ):
                return self._attribute(self._value(owner, frame), name)
            case ast.Call():
                return self._call(node, frame)
        self._visit(node, frame)
        return _UNKNOWN

    def _attribute(self, owner: object, name: str) -> Any:
        if not isinstance(owner, StoredObject):
            return _UNKNOWN
        if not isinstance(owner.state, dict):  # it has __getstate__, which hides the names
            self._possibly.update(tensor.dtype for _, tensor in named_tensors(owner))
            return _UNKNOWN
        value = self._read(owner.state.get(name))
        return _UNKNOWN if value is None or name in self._assigned else value

    def _read(self, value: object) -> Any:
        if not (isinstance(value, StoredObject) and value.type_name in self.definitions):
            self._possibly.update(tensor.dtype for _, tensor in named_tensors(value))
        return value

    def _call(self, node: ast.Call, frame: _Frame) -> Any:
        given = [self._value(argument, frame) for argument in node.args]
        keywords = {x.arg: self._value(x.value, frame) for x in node.keywords}
        name = _dotted(node.func)
        if name in ("annotate", "unchecked_cast"):
            return given[-1]
        if name == "torch.__not__" and isinstance(given[0], bool):
            return not given[0]
        if name.startswith(("torch.", "ops.")):
            self._operator(name, given, keywords.get("dtype"), frame)
        elif isinstance(node.func, ast.Attribute) and not name.startswith("__torch__."):
            owner = self._value(node.func.value, frame)
            if not isinstance(owner, StoredObject):
                self._complete = False
            elif owner.type_name in self.definitions:
                self._enter(owner.type_name, node.func.attr, [owner, *given], frame)
        elif isinstance(callee := self._value(node.func, frame), ast.Attribute):
            is_function = self.definitions.get(_dotted(callee), "").startswith("def ")
            if is_function:  # and not a NamedTuple
                self._enter(_dotted(callee), callee.attr, given, frame)
        return _UNKNOWN

    def _operator(self, name: str, given: list[Any], dtype: object, frame: _Frame) -> None:
        frame.raised |= name == "ops.prim.RaiseException"
        codes = [dtype, *(given[1:3] if name == "torch.to" else ())]
        words = {_HALVES[code] for code in codes if isinstance(code, int) and code in _HALVES}
        if _QUANTIZES.match(name):
            words.add(QUANTIZED)
        elif _DROPOUT.fullmatch(name) and _drops(*given[1:3]):
            words.add(DROPOUT)
        elif _RECURRENT.fullmatch(name):
            at = next(at for at, x in enumerate([*given, 0.0]) if isinstance(x, float))
            if given[at - 1] != 1 and _drops(*given[at : at + 2]):  # it lies between layers
                words.add(DROPOUT)
        elif name in _NORMS and given[3] is not None and given[5] is not False:
            self._possibly.add(BATCH_NORM)
            if given[5] is True and isinstance(given[3], StoredTensor):
                words.add(BATCH_NORM)
        self._possibly |= words
        frame.surely |= words


def _drops(share: object = 0, training: object = False) -> bool:
    return training is True and isinstance(share, float) and share > 0


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _forget(statement: ast.stmt, frame: _Frame) -> None:
    """Drop what is known of each name that the statement assigns."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            frame.names.pop(node.id, None)
