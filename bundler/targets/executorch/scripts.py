"""From a method of a TorchScript module to one of torch's exported programs."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch._export.converter import TS2EPConverter
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree

from bundler.targets.executorch.lowering import quiet
from bundler.targets.executorch.shapes import covering
from bundler.targets.torchscript import private
from bundler.targets.torchscript.literals import source_of
from bundler.targets.torchscript.private import Module, types
from inflaters.errors import ModelError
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
    example, dynamic = covering(samples, method.place)
    with quiet(), torch.no_grad():
        graph = None
        try:
            caller = _as_forward(module, method, example)
            graph = private.method(caller, "forward").inlined_graph
            inputs = _tensors(example)
            _fold_sizes(caller, [_tensors(sample, example) for sample in samples])
            flat = TS2EPConverter(caller, inputs).convert().module()
            return torch.export.export(
                _Nesting(flat, caller(*inputs)), example, dynamic_shapes=dynamic
            )
        except TorchFailure as error:
            kinds = {node.kind() for node in private.nodes(graph)} if graph else set()
            suspects = ", ".join(sorted(filter(_NO_FORM.match, kinds)))
            reason = f"it uses {suspects}" if suspects else cause(error)
            if not suspects and kinds & {"prim::GetAttr", "prim::SetAttr"}:  # which freezing left
                reason = "it changes the model's own state"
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


def _tensors(arguments: tuple[Any, ...], like: Any = None) -> tuple[torch.Tensor, ...]:
    """In the order of `like`, whose dicts may have another."""
    leaves = pytree.tree_structure(like or arguments).flatten_up_to(arguments)
    return tuple(x for x in leaves if isinstance(x, torch.Tensor))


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
    types._jit_pass_dce(probe)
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

    def named(tensor: torch.Tensor) -> str:
        names.append(f"x{len(names)}")
        return names[-1]

    call = (
        f"self.model.{method.name}({', '.join(source_of(x, named, typed=False) for x in example)})"
    )
    caller = private.deserialise(private.serialise(torch.jit.script(_Caller(module).eval())))
    private.define(caller, f"def forward({', '.join(['self', *names])}):\n  return {call}\n")
    frozen: Module = torch.jit.freeze(caller)
    # The converter takes the dots in a value's name for a path, and weight.1 then clashes.
    nodes = private.nodes(private.method(frozen, "forward").graph)
    for number, value in enumerate(value for node in nodes for value in node.outputs()):
        value.setDebugName(f"v{number}")
    return frozen
