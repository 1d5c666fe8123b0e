"""From a method of a TorchScript module to one of torch's exported programs."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch._export.converter import TS2EPConverter
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree

from bundler.targets.executorch.lowering import quiet
from bundler.targets.torchscript import private
from bundler.targets.torchscript.accessors import literal
from bundler.targets.torchscript.private import Module, types
from inflaters.errors import InvalidValueError, ModelError
from mobile_runtime.manifest.model import Method
from mobile_runtime.torch_errors import TorchFailure, cause

BY_HAND = (
    "Export the original module with torch.export or `model-bundler export`, and carry the samples "
    "over with `model-bundler add NEW.pte --from OLD`."
)
_NO_FORM = re.compile(r"quantized::|prepacked::|aten::quantize|prim::(Loop|PythonOp|CallMethod)$")


class _Caller(torch.nn.Module):
    def __init__(self, model: Module) -> None:
        super().__init__()
        self.model = model


def exported(module: Module, method: Method, samples: Sequence[tuple[Any, ...]]) -> Any:
    """Sizes that differ between the samples become dynamic, up to the largest."""
    example, dynamic = _covering(method, samples)
    with quiet(), torch.no_grad():
        graph = None
        try:
            caller = _as_forward(module, method, example)
            graph = private.method(caller, "forward").inlined_graph
            inputs = _tensors(example)
            _fold_sizes(caller, list(map(_tensors, samples)))
            flat = TS2EPConverter(caller, inputs).convert().module()
            return torch.export.export(
                _Nesting(flat, caller(*inputs)), example, dynamic_shapes=dynamic
            )
        except TorchFailure as error:
            kinds = {node.kind() for node in private.nodes(graph)} if graph else set()
            suspects = ", ".join(sorted(filter(_NO_FORM.match, kinds)))
            reason = f"it uses {suspects}" if suspects else cause(error)
            if "data-dependent" in str(error):
                reason = "what it does depends on the values in a tensor, not only on their shape"
            raise ModelError(f"torch cannot convert {method.name}: {reason}.\n{BY_HAND}") from error


class _Nesting(torch.nn.Module):
    """Takes and returns what the method did. torch's converter is reliable only with tensors."""

    def __init__(self, flat: torch.nn.Module, result: Any) -> None:
        super().__init__()
        self.flat, self.form = flat, pytree.tree_structure(result)

    def forward(self, *arguments: Any) -> Any:
        results = pytree.tree_leaves(self.flat(*_tensors(arguments)))
        return pytree.tree_unflatten(results, self.form)


def _tensors(arguments: tuple[Any, ...]) -> tuple[torch.Tensor, ...]:
    return tuple(x for x in pytree.tree_leaves(arguments) if isinstance(x, torch.Tensor))


def _fold_sizes(caller: Module, samples: Sequence[tuple[torch.Tensor, ...]]) -> None:
    """Make constants of the sizes that all samples share.

    A trace computes with sizes as tensors, which the converter takes for data.
    """
    graph = private.method(caller, "forward").graph
    probe = graph.copy()
    own, copied = (g.findAllNodes("aten::size", False) for g in (graph, probe))
    if not own:
        return
    probe.eraseOutput(0)
    sizes = probe.insertNode(probe.create("prim::TupleConstruct", [n.output() for n in copied]))
    probe.registerOutput(
        sizes.output().setType(types.TupleType([n.output().type() for n in copied]))
    )
    probe.eraseInput(0)
    function = types._create_function_from_graph("sizes", probe)
    try:
        # Without values, so that a size which depends on them raises.
        with FakeTensorMode(allow_non_fake_inputs=True) as mode, private.unoptimised():
            rows = [function(*map(mode.from_tensor, tensors)) for tensors in samples]
    except TorchFailure:
        return
    for node, (first, *others) in zip(own, zip(*rows, strict=True), strict=True):
        if all(size == first for size in others):
            with graph.insert_point_guard(node):
                node.output().replaceAllUsesWith(graph.insertConstant(first))
    types._jit_pass_constant_propagation(graph)


def _as_forward(module: Module, method: Method, example: tuple[Any, ...]) -> Module:
    """A frozen module whose forward takes the example's tensors, and has the rest built in."""
    names: list[str] = []

    def source(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            names.append(f"x{len(names)}")
            return names[-1]
        if isinstance(value, dict):
            keys = (literal(k.encode()) if isinstance(k, str) else repr(k) for k in value)
            return f"{{{', '.join(map('{}: {}'.format, keys, map(source, value.values())))}}}"
        if isinstance(value, list | tuple):
            items = "".join(f"{source(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        return f'float("{value!r}")' if isinstance(value, float) else repr(value)

    call = f"self.model.{method.name}({', '.join(map(source, example))})"
    caller = private.deserialise(private.serialise(torch.jit.script(_Caller(module).eval())))
    private.define(caller, f"def forward({', '.join(['self', *names])}):\n  return {call}\n")
    frozen: Module = torch.jit.freeze(caller)
    # The converter takes the dots in a value's name for a path, and weight.1 then clashes.
    nodes = private.nodes(private.method(frozen, "forward").graph)
    for number, value in enumerate(value for node in nodes for value in node.outputs()):
        value.setDebugName(f"v{number}")
    return frozen


def _covering(method: Method, samples: Sequence[tuple[Any, ...]]) -> tuple[tuple[Any, ...], Any]:
    """An example as large as any sample, and which of its sizes vary."""
    rows, forms = zip(*map(pytree.tree_flatten, samples), strict=True)

    def fixed(x: Any) -> object:
        return (x.dtype, x.dim()) if isinstance(x, torch.Tensor) else x

    for index, (row, form) in enumerate(zip(rows, forms, strict=True)):
        if form != forms[0] or list(map(fixed, row)) != list(map(fixed, rows[0])):
            raise InvalidValueError(
                f"{method.place(0)} and {method.place(index)} differ in more than their tensors' "
                "sizes and values, and a method of a .pte takes one nesting, one dtype and one "
                "value of each number. Bundle only samples that agree in those."
            )
    leaves, dynamic = [], torch.export.ShapesCollection()
    for column in zip(*rows, strict=True):
        leaf = column[0]
        if isinstance(leaf, torch.Tensor):
            sizes = list(zip(*(x.shape for x in column), strict=True))
            largest = [x for x in column if list(x.shape) == list(map(max, sizes))]
            leaf = (
                largest[0].clone(memory_format=torch.contiguous_format)
                if largest
                else leaf.new_zeros(list(map(max, sizes)))
            )
            dynamic[leaf] = {
                axis: torch.export.Dim.DYNAMIC(max=max(own))
                for axis, own in enumerate(sizes)
                if len(set(own)) > 1
            }
        leaves.append(leaf)
    example = pytree.tree_unflatten(leaves, forms[0])
    return example, dynamic
