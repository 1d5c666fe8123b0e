"""Compiles generated TorchScript to the lite interpreter's bytecode, without torch.

It knows assignments, `if`, `for`, `return`, displays, subscripts, arithmetic, the calls in
`operators.py`, and calls of the module's methods. Those are not inlined, as torch's exporter would
do, so they cost a few bytes; the caller has to pass every argument. One form serves every bytecode
version from 4 on.
"""

import ast
import math
import re
from collections.abc import Mapping, Sequence

from bundler.targets.torchscript.assembler import Assembler, Scope
from bundler.targets.torchscript.operators import find_operator
from mobile_runtime.formats.torchscript import QUALIFIED_NAME

_ARITHMETIC: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.RShift: "__rshift__",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Gt: "gt",
    ast.Lt: "lt",
    ast.Is: "__is__",
    ast.IsNot: "__isnot__",
}
_BUILTINS = {"int": "Int", "float": "Float", "len": "len"}
_NAMED_NUMBERS = {"inf": math.inf, "nan": math.nan}
_IS_FUNCTION = re.compile(r"(torch|ops\.prim)\.\w+")


def compile_methods(source: str, scope: Scope) -> list["Function"]:
    """Compile each method. One must come before its callers, or be in `scope.returns`."""
    definitions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
    return [Function(definition, scope) for definition in definitions]


class Function(Assembler):
    def __init__(self, definition: ast.FunctionDef, scope: Scope) -> None:
        arguments = [
            (argument.arg, ast.unparse(argument.annotation or ast.Name("Tensor")))
            for argument in definition.args.args[1:]
        ]
        super().__init__(definition.name, arguments, scope)
        self._block(definition.body)
        if definition.returns:
            self._result = ast.unparse(definition.returns)
        scope.returns[definition.name] = self._result

    def _operator(
        self, name: str, types: Sequence[str], keywords: Mapping[str | None, ast.expr] | None = None
    ) -> str:
        """Call an operator whose first arguments, of these types, are on the stack."""
        operator, given = find_operator(name, types), dict(keywords or {})
        for key, default in list(operator.defaults.items())[len(types) - len(operator.required) :]:
            self._value(given.pop(key, ast.Constant(default)))  # type: ignore[arg-type]
        if given:
            raise NotImplementedError(f"{name} takes no {list(given)}.")
        key_in_table = operator.name, operator.overload
        self._emit("OP", self.operators.setdefault(key_in_table, len(self.operators)))
        return operator.result_type(types)

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(name)], value):
                self._store(name, self._value(value))
            case ast.Assign([ast.Tuple(names)], value):
                self._value(value)
                self._operator("TupleUnpack", ["Any"])
                for item in reversed(names):
                    self._store(ast.unparse(item), "Any")
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                self._value(value, ast.unparse(annotation))
                self._store(name, ast.unparse(annotation))
            case ast.AugAssign(ast.Name(name) as target, operation, value):
                self._store(name, self._value(ast.BinOp(target, operation, value)))
            case ast.Assign([ast.Subscript(container, key)], value):
                self._operator("_set_item", [self._value(x) for x in (container, key, value)])
            case ast.Assign([ast.Attribute(ast.Name("self"))]):
                pass  # an attribute is only ever given its own value, to keep it from freezing
            case ast.Expr(value):
                if self._value(value) != "None":
                    self._emit("DROP")
            case ast.Return(ast.expr() as value):
                self._result = self._value(value)
                self._emit("RET")
            case ast.If(test, body, otherwise):
                self._value(test)
                skip = self._emit("JF")
                self._block(body)
                leave = self._emit("JMP") if otherwise else None
                self._patch_jump(skip)
                self._block(otherwise)
                if leave is not None:
                    self._patch_jump(leave)
            case ast.For(ast.Name(name), items, body):
                self._loop(name, items, body)
            case _:
                raise NotImplementedError(ast.unparse(node))

    def _loop(self, name: str, items: ast.expr, body: Sequence[ast.stmt]) -> None:
        self._constant(0)
        match items:
            case ast.Call(ast.Name("range"), [count]):
                listed = None
                self._value(count)
            case _:
                listed = f"items of {name}"
                self._store(listed, self._value(items))
                self._operator("len", [self._load(listed)])
        self._constant(True)
        start = self._emit("LOOP", count=2)
        self._store(name, "int")
        if listed:
            self._store(name, self._operator("__getitem__", [self._load(listed), self._load(name)]))
        outside = set(self._variables)
        self._block(body)
        # Freeing a turn's tensors lets the next turn use the same memory, which is in the cache.
        for local in [variable for variable in self._variables if variable not in outside]:
            if self._variables.pop(local) == "Tensor":
                self._emit("DROPR", self._registers[local])
        self._constant(True)
        self._emit("JMP", start - len(self.instructions))
        self._patch_jump(start)

    def _value(self, node: ast.expr, declared: str = "") -> str:
        """Emit instructions that push the expression's value, and return its type."""
        match node:
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return self._constant(ast.literal_eval(node))
            case ast.Name(name) if name in _NAMED_NUMBERS:
                return self._constant(_NAMED_NUMBERS[name])
            case ast.Name(name):
                return self._load(name)
            case ast.Attribute(ast.Name("self"), name):
                self._load("self")
                self._emit("GET_ATTR", self._scope.attributes.index(name))
                return "Tensor"
            case ast.Attribute(value, name):
                return self._operator(name, [self._value(value)])
            case ast.Tuple(items):
                kinds = [self._value(item) for item in items]
                self._emit("TUPLE_CONSTRUCT", len(items))
                return f"Tuple[{', '.join(kinds) or '()'}]"
            case ast.List(items):
                kinds = [self._value(item) for item in items]
                kind = declared or f"List[{kinds[0]}]"
                self._emit("LIST_CONSTRUCT", self._type_index(kind), len(kinds))
                return kind
            case ast.Dict(keys, values):
                kinds = [
                    self._value(x) for pair in zip(keys, values, strict=True) for x in pair if x
                ]
                kind = declared or f"Dict[{kinds[0]}, {kinds[1]}]"
                self._emit("DICT_CONSTRUCT", self._type_index(kind), len(kinds))
                return kind
            case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
                kinds = [self._value(left), self._value(right)]
                return self._operator(_ARITHMETIC[type(operation)], kinds)
            case ast.Subscript(value, index):
                return self._subscript(self._value(value), index)
            case ast.Call():
                return self._call(node)
        raise NotImplementedError(ast.unparse(node))

    def _subscript(self, kind: str, index: ast.expr) -> str:
        kinds = [kind, self._constant(0)] if kind == "Tensor" else [kind]
        if isinstance(index, ast.Slice):
            bounds = {"start": index.lower, "end": index.upper, "step": index.step}
            return self._operator("slice", kinds, {key: x for key, x in bounds.items() if x})
        name = "select" if kind == "Tensor" else "__getitem__"
        return self._operator(name, [*kinds, self._value(index)])

    def _call(self, node: ast.Call) -> str:
        called, arguments = ast.unparse(node.func), node.args
        if called == "annotate":
            return self._value(arguments[1], ast.unparse(arguments[0]))
        name = _BUILTINS.get(called, called.rpartition(".")[2])
        is_named = QUALIFIED_NAME.fullmatch(called)
        if isinstance(node.func, ast.Attribute) and not (
            is_named or _IS_FUNCTION.fullmatch(called)
        ):
            arguments = [node.func.value, *arguments]
        kinds = [self._value(argument) for argument in arguments]
        keywords = {keyword.arg: keyword.value for keyword in node.keywords}
        if is_named:
            self._emit("NAMED_TUPLE_CONSTRUCT", self._type_index(called), len(kinds))
            return called
        if called == f"self.{name}":
            self._emit("INTERFACE_CALL", self._constant_index(name), len(kinds))
            return self._scope.returns.get(name, "Any")
        if name == "view_copy":  # which came in 1.12; source cannot name what stands for it here
            return self._operator("clone", [self._operator("view", kinds, keywords)])
        if name == "tolist":  # of one axis of ints
            kinds += [self._constant(1), self._constant(0)]
        return self._operator(name, kinds, keywords)
