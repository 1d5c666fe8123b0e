"""Every call that bundling makes into torch's private API, so that an upgrade breaks one file."""

import builtins
import contextlib
import io
import math
import re
import typing
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import _jit_internal

from inflaters.errors import ModelError
from mobile_runtime.formats import ValueType, model_in
from mobile_runtime.support import cause, quiet_torch, torch_errors, with_operators

Module = torch.jit.ScriptModule
JitType = Any
types: Any = torch._C  # TensorType, ListType and so on
_TYPE_NAMES = {"str": "StringType", "NoneType": "NoneType", "Device": "DeviceObjType"}
_jit: Any = torch.jit
_SCOPE: dict[str, Any] = {  # the names that generated and custom code may use
    **{
        name: value
        for name, value in vars(builtins).items()
        if name.endswith(("Error", "Exception"))
    },
    **{
        name: getattr(typing, name)
        for name in ("Any", "Dict", "List", "Optional", "Tuple", "Union")
    },
    "Tensor": torch.Tensor,
    "math": math,
    "torch": torch,
}


def _inner(module: torch.nn.Module) -> Any:
    return module._c


def serialise(module: Module, *, lite: bool = False) -> bytes:
    try:
        with quiet_torch():
            inner = _inner(module)
            return bytes(inner._save_to_buffer_for_mobile() if lite else inner.save_to_buffer())
    except torch_errors() as error:
        if lite:
            raise ModelError(_why_not_lite(module, error)) from error
        raise ModelError(f"torch cannot save this model: {cause(error)}.") from error


def _why_not_lite(module: Module, error: Exception) -> str:
    for name in method_names(module):
        if any(node.kind() == "prim::Enter" for node in nodes(method(module, name).inlined_graph)):
            return (
                f"The lite interpreter cannot hold the method {name}, as it uses a `with` block. "
                "Save the model as .pt, trace it, or rewrite that method."
            )
    return f"The lite interpreter cannot hold this model: {cause(error)}. Save it as .pt."


def deserialise(archive: bytes, name: str = "the model") -> Module:
    try:
        with quiet_torch():
            return typing.cast(
                Module, with_operators(lambda: _jit.load(io.BytesIO(archive), "cpu"))
            )
    except torch_errors() as error:
        raise model_in(archive, name).load_error(name, str(error)) from error


def check_loads_in_lite(path: str) -> None:
    with zipfile.ZipFile(path) as archive:
        bytecode = archive.read(next(n for n in archive.namelist() if n.endswith("/bytecode.pkl")))
    if re.search(rb"(List|Dict)\[[ -~]*Union\[", bytecode):  # the loader would crash on it
        raise ModelError("The lite interpreter cannot hold a list or dict of a Union. Save as .pt.")
    try:
        with quiet_torch():
            types._load_for_lite_interpreter(path, torch.device("cpu"))
    except torch_errors() as error:
        reason = cause(error)
        if "Can't find definition for the type" in reason:
            reason = "it cannot take a NamedTuple inside a list, dict or Optional argument"
        raise ModelError(
            f"The lite interpreter would not load this model: {reason}. Save it as .pt."
        ) from error


def unoptimised() -> Any:
    """Return a context in which graphs run unoptimized, as on the lite interpreter."""
    return _jit.optimized_execution(False)


def class_name(module: Module) -> str:
    return str(_inner(module).qualified_name)


def method_names(module: Module) -> list[str]:
    return list(_inner(module)._method_names())


def method(module: Module, name: str) -> Any:
    return _inner(module)._get_method(name)


def attribute(module: Module, name: str) -> Any:
    return _inner(module).getattr(name) if _inner(module).hasattr(name) else None


@dataclass
class Attribute:
    kind: JitType
    value: Any
    role: str = ""  # parameter, buffer, or neither


class Part(torch.nn.Module):
    """Gives its name to the classes of modules that `new_module` makes."""

    _jit_override_qualname = "__torch__.model_bundler.Part"


def jit_type(kind: ValueType) -> JitType:
    """Return torch's own type for tensors, scalars, and plain containers of them."""
    items = list(map(jit_type, kind.items))
    if kind.kind == "Tuple":
        return types.TupleType(items)
    constructor = getattr(types, _TYPE_NAMES.get(kind.kind, f"{kind.kind.title()}Type"))
    return constructor(*items) if items else constructor.get()


def type_of(module: Module) -> JitType:
    return _inner(module)._type()


def described(module: Module, name: str) -> Attribute:
    concrete = types.ConcreteModuleType.from_jit_type(type_of(module))
    kind, is_parameter = concrete.get_attributes()[name]
    is_buffer = types.BufferDict(_inner(module)).contains(name)
    role = "parameter" if is_parameter else "buffer" * is_buffer
    return Attribute(kind, attribute(module, name), role)


def new_module(attributes: Mapping[str, Attribute], children: Mapping[str, Module]) -> Module:
    """Create a module with these members. It has a new class, and no methods."""
    builder = types.ConcreteModuleTypeBuilder(Part)
    for name, own in attributes.items():
        builder.add_attribute(name, own.kind, own.role == "parameter", own.role == "buffer")
    for name, child in children.items():
        builder.add_module(name, child._concrete_type)
    inner = types._create_module_with_type(builder.build().jit_type)
    for name, own in attributes.items():
        inner.setattr(name, own.value)
    for name, child in children.items():
        inner.setattr(name, _inner(child))
    return typing.cast(Module, _jit._recursive.wrap_cpp_module(inner))


def script_methods(module: torch.nn.Module, names: Sequence[str]) -> Module:
    """Script only the named methods. torch.jit.script would also compile `forward`."""
    prepared = _jit._script.call_prepare_scriptable_func(module)
    recursive = _jit._recursive

    def stubs(part: torch.nn.Module) -> Any:
        if part is not prepared:
            return recursive.infer_methods_to_compile(part)
        return [recursive.make_stub_from_method(part, name) for name in names]

    return typing.cast(Module, recursive.create_script_module(prepared, stubs, False))


def field_names(kind: JitType) -> tuple[str, ...]:
    """Return a NamedTuple's field names, parsed from the type's text, or () for a plain tuple."""
    text, names = kind.str(), []
    if not text.startswith("NamedTuple("):
        return ()
    rest = text.removeprefix("NamedTuple(")
    for element in kind.elements():
        name, _, rest = rest.partition(" : ")
        names.append(name)
        rest = rest[len(element.str()) + len(", ") :]
    return tuple(names)


def _named_types(kinds: Sequence[JitType]) -> Iterator[JitType]:
    for kind in kinds:
        if kind.annotation_str.startswith("__torch__"):
            yield kind
        if kind.kind() != "ClassType":
            yield from _named_types(kind.containedTypes())


@contextlib.contextmanager
def _stand_ins(module: Module, more: Sequence[JitType]) -> Iterator[dict[str, object]]:
    """Provide names for the types in the model's own signatures, which have no Python class."""
    schemas = [method(module, name).schema for name in method_names(module)]
    used = _named_types(
        [arg.type for schema in schemas for arg in schema.arguments[1:]] + list(more)
    )
    classes = {type("StandIn", (), {}): kind for kind in used}
    _jit._state._script_classes.update(classes)
    try:
        names: dict[str, object] = {}
        for stand_in, kind in classes.items():
            names[kind.annotation_str] = names[kind.annotation_str.rpartition(".")[2]] = stand_in
        yield names
    finally:
        for stand_in in classes:
            del _jit._state._script_classes[stand_in]


def define(
    module: Module,
    source: str,
    functions: Mapping[str, Any] | None = None,
    kinds: Sequence[JitType] = (),
    *,
    inline: bool = False,
) -> None:
    """Add methods. This changes the module's class, so the module must be our own copy.

    `source` may call `functions` and name `kinds`. With `functions` or `inline`, calls are inlined.
    """
    before = set(method_names(module))
    with _stand_ins(module, kinds) as named, quiet_torch():
        scope = _SCOPE | named | dict(functions or {})
        namespace: Any = SimpleNamespace(**scope)
        resolve = _jit_internal.createResolutionCallbackFromEnv(namespace)
        _inner(module)._define(
            module._concrete_type, source, lambda name: scope.get(name) or resolve(name)
        )
    added = set(method_names(module)) - before
    for name in added if functions or inline else ():
        types._jit_pass_inline(method(module, name).graph)
    forget_source_ranges(module, added)


def forget_source_ranges(module: Module, names: Iterable[str]) -> None:
    """Drop these methods' source locations, which add 2.4 kB each time that torch saves."""
    for name in names:
        graph = method(module, name).graph
        blank = graph.create("prim::Constant", 0)
        for node in nodes(graph):
            node.copyMetadata(blank)


def changed_operators(old_version: int, new_version: int) -> set[str]:
    """Return the operators, without overloads, whose meaning differs between two file versions."""
    return {
        name.partition(".")[0]
        for name, changes in types._get_operator_version_map().items()
        if any(old_version < change.bumped_at_version <= new_version for change in changes)
    }


def nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from nodes(inner)


def parse_schema(node: Any) -> Any:
    text = node.schema()
    return None if text == "(no schema)" else types.parse_schema(text)


def is_composite(node: Any) -> bool:
    """Return whether an operator is composite, and so may return its input undeclared."""
    schema = parse_schema(node)
    name = f"{schema.name}.{schema.overload_name}".rstrip(".")
    return bool(
        types._dispatch_has_kernel(name)
        and types._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd")
    )


def become(module: Module, other: Module) -> None:
    """Turn `module` into `other` in place, keeping its own parameters and buffers."""
    target = module.__dict__.get("_actual_script_module", module)
    pairs = zip(module.modules(), other.modules(), strict=False)
    for mine, theirs in pairs:
        own = [*mine.named_parameters(recurse=False), *mine.named_buffers(recurse=False)]
        for name, tensor in own:
            if _inner(theirs).hasattr(name):
                _inner(theirs).setattr(name, tensor)
    for holder in {module, target}:
        for name, value in list(holder.__dict__.items()):
            if isinstance(value, types.ScriptMethod):
                del holder.__dict__[name]
    target.__dict__.update(other.__dict__)
