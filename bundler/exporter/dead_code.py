"""Takes out of a TorchScript graph what its outputs do not need."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import torch

from bundler.targets.torchscript.effects import allocates
from bundler.targets.torchscript.private import nodes, parse_schema, types

_PACKING = ("prim::ListConstruct", "prim::ListUnpack", "prim::TupleConstruct", "prim::GetAttr")


def leave_out_others(graph: Any, keys: Collection[Any]) -> None:
    """Stop computing the items of the returned container, except those under `keys`."""
    types._jit_pass_constant_propagation_immutable_types(graph)
    for _ in range(2):  # an item that only another one read is free in the second round
        for container in list(_origins(next(graph.outputs()))):
            if container.node().kind() == "prim::DictConstruct":
                _thin_dict(graph, container, keys)
            elif len(container.uses()) == 1:
                _thin_sequence(graph, container.node(), keys)
        types._jit_pass_dce(graph)


def _origins(value: Any) -> Iterator[Any]:
    node = value.node()
    if node.kind() == "prim::If" and len(value.uses()) == 1:
        for block in node.blocks():
            yield from _origins(list(block.outputs())[value.offset()])
    elif node.kind() in ("prim::TupleConstruct", "prim::ListConstruct", "prim::DictConstruct"):
        yield value


def _thin_sequence(graph: Any, node: Any, keys: Collection[Any]) -> None:
    for position, item in enumerate(list(node.inputs())):
        if position not in keys and item.type().kind() == "TensorType":
            with graph.insert_point_guard(node):
                node.replaceInput(position, graph.insertConstant(torch.zeros(0)))


def _thin_dict(graph: Any, value: Any, keys: Collection[Any]) -> None:
    users = [use.user for use in value.uses() if use.user.kind() != "prim::Return"]
    accesses = ("aten::_set_item", "aten::__getitem__")
    if not all(u.kind() in accesses and u.inputsAt(1).toIValue() is not None for u in users):
        return
    needed = {*keys, *(u.inputsAt(1).toIValue() for u in users if u.kind() == accesses[1])}
    for user in users:
        if user.inputsAt(1).toIValue() not in needed:
            user.destroy()
    node = value.node()
    for position in reversed(range(0, node.inputsSize(), 2)):
        if node.inputsAt(position).toIValue() not in (*needed, None):
            node.removeInput(position + 1)
            node.removeInput(position)


def untie_losses(graph: Any) -> None:
    """Undo a loss's broadcast of its input with the label, which returns the very same tensor.

    The tracer takes every later use of that input to depend on the label too.
    """
    for node in graph.findAllNodes("aten::broadcast_tensors"):
        items = [value for use in node.output().uses() for value in use.user.outputs()]
        pairs = list(zip(items, node.inputsAt(0).node().inputs(), strict=False))
        left_over = not all(value.uses() for value in items)  # the loss itself has gone already
        if left_over and all(new.type().sizes() == old.type().sizes() for new, old in pairs):
            for new, old in pairs:
                new.replaceAllUsesWith(old)


def prune(graph: Any) -> None:
    """Remove dead code, and the checks on inputs and weights that nothing else needs."""
    for number, value in enumerate(
        [*graph.inputs(), *(v for n in nodes(graph) for v in n.outputs())]
    ):
        value.setDebugName(f"v{number}")
    trial = graph.copy()
    for node in list(filter(_is_aside, nodes(trial))):
        _remove(node)
    _sweep(trial)
    needed = {value.debugName() for node in nodes(trial) for value in node.inputs()}
    needed |= {v.debugName() for n in nodes(trial) for b in n.blocks() for v in b.outputs()}
    needed |= {value.debugName() for value in trial.outputs()}
    owners = {attribute_path(n.inputsAt(0)) for n in nodes(trial) if n.kind() == "prim::GetAttr"}
    for node in list(filter(_is_aside, nodes(graph))):
        if not all(
            source.debugName() in needed
            if source.node().kind() == "prim::Param"
            else attribute_path(source)[:-1] in owners
            for source in _sources(node)
        ):
            _remove(node)
    _sweep(graph)


def _sweep(graph: Any) -> None:
    """Remove dead code, including what torch keeps because an in-place write might reach it."""
    types._jit_pass_dce(graph)
    while dead := list(filter(_is_dead, nodes(graph))):
        for node in reversed(dead):  # what is inside a loop before the loop
            node.destroy()
        types._jit_pass_dce(graph)


def _is_dead(node: Any) -> bool:
    if node.kind() == "prim::Loop":
        inside = nodes(next(node.blocks()))
        return not node.hasUses() and all(n.hasUses() and not _writes(n) for n in inside)
    if node.hasUses() or not node.outputsSize() or any(True for _ in node.blocks()):
        return False
    if node.kind() == "aten::append":  # to a list that nothing reads
        items = node.inputsAt(0)
        fresh = items.node().kind() == "prim::ListConstruct"
        return fresh and all(
            use.user.kind() == "aten::append" and not use.offset for use in items.uses()
        )
    if node.kind() in ("aten::batch_norm", "aten::instance_norm"):
        return not node.inputsAt(5).toIValue()  # unless it updates statistics even in eval mode
    if _in_place(node):
        return _unshared(node.inputsAt(0))
    return node.kind() in _PACKING or (
        node.kind().startswith("aten::") and not _writes(node) and node.kind() != "aten::wait"
    )


def _writes(node: Any) -> bool:
    schema = parse_schema(node)
    return bool(schema.is_mutable if schema else node.kind() not in ("prim::Constant", "prim::If"))


def _in_place(node: Any) -> bool:
    return bool(re.fullmatch(r"aten::[a-z]\w*[^_]_", node.kind()))


def _unshared(value: Any) -> bool:
    node = value.node()
    return len(value.uses()) == 1 and (
        allocates(node) or (_in_place(node) and _unshared(node.inputsAt(0)))
    )


def attribute_path(value: Any) -> tuple[str, ...]:
    """Return the names that lead from the module to the attribute that `value` reads."""
    node = value.node()
    return (
        (*attribute_path(node.inputsAt(0)), node.s("name"))
        if node.kind() == "prim::GetAttr"
        else ()
    )


def _is_aside(node: Any) -> bool:
    """Return whether the node has a side effect that no output depends on."""
    if node.kind() == "aten::add_":
        return attribute_path(node.inputsAt(0))[-1:] == ("num_batches_tracked",)
    return node.kind() in ("prim::RaiseException", "aten::warn")


def _remove(node: Any) -> None:
    for value in node.outputs():
        value.replaceAllUsesWith(node.inputsAt(0))
    node.destroy()


def _sources(start: Any) -> Iterator[Any]:
    """Yield the inputs and attributes that decide whether a node runs, and with what."""
    pending, seen, node = list(start.inputs()), set(), start
    while (node := node.owningBlock().owningNode()) is not None:
        pending += node.inputs()
    while pending:
        value = pending.pop()
        if value.unique() in seen:
            continue
        seen.add(value.unique())
        node = value.node()
        if node.kind() == "prim::GetAttr" or (
            node.kind() == "prim::Param" and node.owningBlock().owningNode() is None
        ):
            yield value
        else:
            pending += [*node.inputs(), *(v for block in node.blocks() for v in block.outputs())]
