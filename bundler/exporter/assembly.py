"""Builds a new ScriptModule from the bodies of its methods. Weights keep their names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from bundler.exporter.bodies import RESULT, Body
from bundler.exporter.dead_code import attribute_path
from bundler.targets.torchscript import private
from bundler.targets.torchscript.literals import source_of
from bundler.targets.torchscript.private import Attribute, Module, types
from inflaters.dtypes import as_dtype
from inflaters.errors import InvalidValueError, ModelError

Path = tuple[str, ...]


@dataclass
class _Part:
    """A module of the source, with the attributes that go into the export."""

    source: Any
    attributes: dict[str, Attribute] = field(default_factory=dict)
    children: dict[str, "_Part"] = field(default_factory=dict)

    def at(self, path: Path) -> "_Part | None":
        """Return the submodule's part, adding it if new, or None if `path` leads to no module."""
        if not path:
            return self
        child = getattr(self.source, path[0], None)
        if not isinstance(child, Module):
            return None
        return self.children.setdefault(path[0], _Part(child)).at(path[1:])

    def keep(self, name: str) -> None:
        if name not in self.attributes:
            self.attributes[name] = private.described(self.source, name)

    def parts(self) -> list["_Part"]:
        return [self, *(part for child in self.children.values() for part in child.parts())]

    def built(self, kinds: dict[int, Any]) -> Module:
        children = {name: child.built(kinds) for name, child in self.children.items()}
        attributes = {**self.attributes, "training": Attribute(types.BoolType.get(), False)}
        module = private.new_module(attributes, children)
        kinds[id(self)] = private.type_of(module)
        return module


def assemble(
    source: Module,
    bodies: Sequence[Body],
    constants: Mapping[str, Any],
    *,
    whole: bool,
    dtype: object,
) -> Module:
    """Return a module that has these methods and constants, and the weights that they use.

    With `whole`, unused weights stay too. With `dtype`, parameters are stored in that type.
    """
    root, reads = _Part(source), []
    for path, part in source.named_modules(remove_duplicate=False) if whole else ():
        for name, _ in (
            *part.named_parameters(recurse=False, remove_duplicate=False),
            *part.named_buffers(recurse=False, remove_duplicate=False),
        ):
            (root.at(tuple(filter(None, path.split(".")))) or root).keep(name)
    for body in bodies:
        for node in list(private.nodes(body.graph)):
            if node.kind() in ("prim::CallMethod", "prim::ModuleContainerIndex") and _on_a_module(
                node
            ):
                raise ModelError(f"{body.method.name} picks a submodule while it runs")
            if node.kind() in ("prim::fork", "prim::awaitable") and any(
                root.at(attribute_path(value)) for value in filter(_from_self, node.inputs())
            ):
                raise ModelError(
                    f"{body.method.name} forks a module, which only a trace can follow"
                )
            if node.kind() in ("prim::GetAttr", "prim::SetAttr") and _from_self(node.inputsAt(0)):
                owner, name = root.at(attribute_path(node.inputsAt(0))), node.s("name")
                value = node.output() if node.outputsSize() else None
                if owner and not owner.at((name,)):
                    owner.keep(name)
                    if value is not None:
                        reads.append((body.graph, value, owner.attributes[name]))
    if dtype is not None:
        _narrow(root, reads, getattr(torch, as_dtype(dtype).name))

    kinds: dict[int, Any] = {}
    module, lines, scope = root.built(kinds), [], {}
    for number, body in enumerate(bodies):
        values = [
            next(body.graph.inputs()),
            *(n.output() for n in body.graph.findAllNodes("prim::GetAttr")),
        ]
        for value in filter(_from_self, values):
            if part := root.at(attribute_path(value)):
                value.setType(kinds[id(part)])
        scope[f"_body{number}"] = types._create_function_from_graph("body", body.graph)
        lines += _method(body, f"_body{number}")
    for name, value in constants.items():
        lines += [f"def {name}(self):", f"  return {source_of(value)}"]
    named = [kind for body in bodies for kind, _ in body.parameters.values()]
    private.define(module, "\n".join([*lines, ""]), scope, named)
    return module


def _from_self(value: Any) -> bool:
    node = value.node()
    if node.kind() == "prim::GetAttr":
        return _from_self(node.inputsAt(0))
    return bool(
        node.kind() == "prim::Param"
        and not value.offset()
        and node.owningBlock().owningNode() is None
    )


def _on_a_module(node: Any) -> bool:
    return "torch.classes" not in node.inputsAt(0).type().annotation_str


def _is_written(value: Any) -> bool:
    """Return whether the graph writes to `value`, directly or through a view of it."""
    for use in value.uses():
        schema = private.parse_schema(use.user)
        alias = (
            schema.arguments[use.offset].alias_info
            if schema and use.offset < len(schema.arguments)
            else None
        )
        if alias and (alias.is_write or any(map(_is_written, use.user.outputs()))):
            return True
    return False


def _narrow(root: _Part, reads: list[tuple[Any, Any, Attribute]], dtype: torch.dtype) -> None:
    """Store parameters as `dtype`, and turn them back where they are read."""
    attributes = [attribute for part in root.parts() for attribute in part.attributes.values()]
    lists = (a.value for a in attributes if isinstance(a.value, list))  # as an LSTM has
    fixed = {id(item) for items in lists for item in items}
    fixed |= {
        id(a.value)
        for _, value, a in reads
        if value.type().kind() != "TensorType" or _is_written(value)
    }
    narrowed = {
        id(a.value): (a.value, a.value.detach().to(dtype).requires_grad_(a.value.requires_grad))
        for a in attributes
        if a.role == "parameter"
        and id(a.value) not in fixed
        and a.value is not None
        and a.value.is_floating_point()
    }
    for name, attribute in (item for part in root.parts() for item in part.attributes.items()):
        wide, narrow = narrowed.get(id(attribute.value), (None, None))
        if narrow is not None and not torch.equal(wide.isfinite(), narrow.isfinite()):
            raise InvalidValueError(
                f"A parameter called {name} has values beyond {dtype}. Use bfloat16."
            )
    for graph, value, attribute in reads:
        if id(attribute.value) in narrowed:
            with graph.insert_point_guard(value.node()):
                code, no = (
                    graph.insertConstant(x) for x in (as_dtype(attribute.value.dtype).code, False)
                )
                cast = graph.insertNode(
                    graph.create("aten::to", [value, code, no, no, graph.insertConstant(None)])
                )
            cast.moveAfter(value.node())
            value.replaceAllUsesAfterNodeWith(cast, cast.output().setType(types.TensorType.get()))
    for attribute in attributes:
        attribute.value = narrowed.get(id(attribute.value), (None, attribute.value))[1]


def _method(body: Body, function: str) -> list[str]:
    parameters = (
        f"{name}: {kind.annotation_str}" + (f" = {default}" if default else "")
        for name, (kind, default) in body.parameters.items()
    )
    return [
        f"def {body.method.name}({', '.join(['self', *parameters])}):",
        *(f"  {statement}" for name, statement in body.guards if name in body.parameters),
        f"  {RESULT} = {function}({', '.join(['self', *(feed for _, feed in body.feeds)])})",
        *(f"  {statement}" for statement in body.checks),
        f"  return {body.result}",
    ]
