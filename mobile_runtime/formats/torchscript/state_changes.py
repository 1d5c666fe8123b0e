"""Whether calling a method can change the model. Read from its source, and erring towards yes.

Each variable gets the highest `Reach` of anything that is assigned to it. A call of a method stands
for a call of every method of that name, in any class.
"""

import ast
import collections
import enum
import functools
import re
import textwrap
from collections.abc import Mapping, Sequence

from mobile_runtime.formats.container import StoredObject
from mobile_runtime.formats.torchscript.source import method_spans

_ALLOCATING = re.compile(
    r"conv|linear|_norm|pool|matmul|softmax|relu|embedding|lstm|gru|quantize|_run$"
    r"|^(add|sub|mul|div|mm|bmm|addmm|cat|stack|clone|size|dim|len|eq|ne|__is__|__isnot__)$"
)
_VIEWING = re.compile(r"dropout|^(view|reshape|flatten|expand|to|type_as)$")  # its first argument
_ADDING = {"append", "extend", "insert", "update", "setdefault", "_set_item"}
_WRITING = re.compile(r"[^_]_$|^__i(?!s|nit)|^(pop|popitem|clear|remove|reverse|sort|Delete)$")
_KNOWN = re.compile(r"torch\.\w+|ops\.(aten|prim|prepacked|quantized|torchvision)\.\w+|\w+")
_NORMS = ("batch_norm", "instance_norm")  # they update their running statistics in training
_STATISTICS, _TRAINING = slice(3, 5), 5  # among their arguments


class Reach(enum.IntEnum):
    OWN = 0  # made during the call, or given to it
    HOLDS = 1  # a new container, with something of the model's in it
    MODEL = 2  # perhaps the model's own


class _ChangeError(Exception):
    """Raised to end the search at the first possible change."""


def changes_state(definitions: Mapping[str, str], root: StoredObject, method: str) -> bool:
    """Return whether `method` may change the model. `definitions` has the source by name."""
    search = _Search(definitions, _trains(root))
    own = definitions.get(root.type_name, "")
    try:
        start, end = method_spans(own)[method]
        search.run(own[start:end])
    except (_ChangeError, LookupError, SyntaxError, RecursionError):
        return True
    return False


def _trains(root: StoredObject) -> bool:
    """Return whether any module is in training mode.

    Dynamically quantized layers do not count: they keep the flag set, and ignore it.
    """
    pending, seen = [root], set()
    while pending:
        part = pending.pop()
        if part not in seen and isinstance(part.state, dict):
            seen.add(part)
            if part.state.get("training") is True and ".quantized." not in part.type_name:
                return True
            pending += [value for value in part.state.values() if isinstance(value, StoredObject)]
    return False


class _Function:
    def __init__(self, source: str) -> None:
        self.tree = ast.parse(textwrap.dedent(source))
        arguments = next(x for x in ast.walk(self.tree) if isinstance(x, ast.arguments))
        self.parameters = [argument.arg for argument in arguments.args]
        self.variables: dict[str, Reach] = {"self": Reach.MODEL, "CONSTANTS": Reach.MODEL}
        self.assigned: dict[str, ast.expr] = {}  # torch names a function before it calls it
        self.result = Reach.OWN


class _Search:
    def __init__(self, definitions: Mapping[str, str], training: bool) -> None:
        self._definitions, self._training = definitions, training
        self._reached: dict[str, _Function] = {}
        self._settled = False

    @functools.cached_property
    def _methods(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for text in self._definitions.values():
            for name, (start, end) in method_spans(text).items():
                found[name].append(text[start:end])
        return dict(found)

    def run(self, source: str) -> None:
        root = self._function(source)
        root.variables[root.parameters[0]] = Reach.MODEL  # which need not be named self
        while not self._settled:
            self._settled = True
            for function in list(self._reached.values()):
                self._visit(function, function.tree)

    def _function(self, source: str) -> _Function:
        if source not in self._reached:
            self._reached[source], self._settled = _Function(source), False
        return self._reached[source]

    def _raise(self, function: _Function, name: str, reach: Reach) -> None:
        if reach > function.variables.get(name, Reach.OWN):
            function.variables[name], self._settled = reach, False

    def _visit(self, function: _Function, node: ast.AST) -> None:
        match node:
            case ast.Assign([target], value) | ast.AnnAssign(target, value=ast.expr() as value):
                if isinstance(target, ast.Name):
                    function.assigned[target.id] = value
                self._assign(function, target, self._reach(function, value))
            case ast.Return(ast.expr() as value):
                if (reach := self._reach(function, value)) > function.result:
                    function.result, self._settled = reach, False
            case ast.For(target, items, body):
                self._assign(function, target, _inside(self._reach(function, items)))
                for statement in body:
                    self._visit(function, statement)
            case ast.With() | ast.Delete() | ast.AugAssign():
                raise _ChangeError
            case ast.FunctionDef(body=[ast.Pass()]):  # a file without source shows only this
                raise _ChangeError
            case ast.expr():
                self._reach(function, node)
            case _:
                for child in ast.iter_child_nodes(node):
                    self._visit(function, child)

    def _assign(self, function: _Function, target: ast.expr, reach: Reach) -> None:
        match target:
            case ast.Name(name):
                self._raise(function, name, reach)
            case ast.Tuple(items):
                for item in items:
                    self._assign(function, item, _inside(reach))
            case _:
                raise _ChangeError

    def _reach(self, function: _Function, node: ast.AST) -> Reach:
        if isinstance(node, ast.Name):
            return function.variables.get(node.id, Reach.OWN)
        if isinstance(node, ast.Call):
            return self._call(function, node)
        children = (self._reach(function, child) for child in ast.iter_child_nodes(node))
        most = max(children, default=Reach.OWN)
        is_display = isinstance(node, ast.List | ast.Tuple | ast.Dict)
        return min(most, Reach.HOLDS) if is_display else _inside(most)

    def _call(self, function: _Function, node: ast.Call) -> Reach:
        called = function.assigned.get(_dotted(node.func), node.func)
        path = _dotted(called)
        name = path.rpartition(".")[2]
        given = [self._reach(function, argument) for argument in node.args]
        keywords = {keyword.arg: self._reach(function, keyword.value) for keyword in node.keywords}
        most = max([*given, *keywords.values()], default=Reach.OWN)
        if self._definitions.get(path, "").startswith("def "):
            return self._enter([self._definitions[path]], given)
        if path.startswith("__torch__.") and path in self._definitions:  # a NamedTuple or an enum
            return _inside(most)
        if isinstance(called, ast.Attribute) and not path.startswith(("torch.", "ops.")):
            owner = self._reach(function, called.value)
            if name in self._methods:
                return self._enter(self._methods[name], [owner, *given])
            most = max(most, owner)
        if name in _NORMS and any(given[_STATISTICS]) and self._is_true(node.args[_TRAINING]):
            raise _ChangeError
        if name in ("fork", "awaitable") or keywords.get("out"):
            raise _ChangeError
        if most and not _KNOWN.fullmatch(path):  # a custom operator, or a native class's method
            raise _ChangeError
        if name in _ADDING or _WRITING.search(name):
            return self._write(function, name, node.args[0], given)
        if name == "annotate" or (name in ("add", "mul") and Reach.HOLDS in given):  # of lists
            return most
        if _VIEWING.search(name):
            return _inside(given[0])
        return Reach.OWN if _ALLOCATING.search(name) else _inside(most)

    def _write(
        self, function: _Function, name: str, target: ast.expr, given: Sequence[Reach]
    ) -> Reach:
        if given[0] is Reach.MODEL or (given[0] and name.endswith("_")):
            raise _ChangeError
        if name in _ADDING and any(given[1:]):
            made = function.assigned.get(_dotted(target))
            if not (made and ast.unparse(made).startswith(("[", "{", "annotate("))):
                raise _ChangeError  # the container may go by other names too
            self._raise(function, _dotted(target), Reach.HOLDS)
        if name == "set_" and any(given[1:]):
            raise _ChangeError
        return _inside(given[0])

    def _enter(self, sources: Sequence[str], given: Sequence[Reach]) -> Reach:
        callees = [self._function(source) for source in sources]
        for callee in callees:
            for parameter, reach in zip(callee.parameters, given, strict=False):
                self._raise(callee, parameter, reach)
        return max(callee.result for callee in callees)

    def _is_true(self, flag: ast.expr) -> bool:
        return bool(flag.value) if isinstance(flag, ast.Constant) else self._training


def _inside(reach: Reach) -> Reach:
    """Return the reach of what is taken out of a value, or made as a view of it."""
    return Reach.MODEL if reach else Reach.OWN


def _dotted(node: ast.expr) -> str:
    """Return a name such as torch.relu. Any other expression stands as a question mark."""
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"
