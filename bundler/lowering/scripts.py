"""Converts the methods of a TorchScript module to torch's exported programs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._export.converter import TS2EPConverter
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree

from bundler.lowering.shapes import covering
from bundler.lowering.xnnpack import quiet
from bundler.targets.torchscript import private
from bundler.targets.torchscript.literals import source_of
from bundler.targets.torchscript.private import Module, types
from inflaters.errors import ModelError
from mobile_runtime.manifest import Method
from mobile_runtime.support import Progress, cause, torch_errors

BY_HAND = (
    "Export the original module with torch.export or `model-bundler export`, and carry the samples "
    "over with `model-bundler add NEW.pte --from OLD`."
)
_NO_FORM = re.compile(r"quantized::|prepacked::|aten::quantize|prim::(Loop|PythonOp|CallMethod)$")


class _Caller(torch.nn.Module):
    def __init__(self, model: Module) -> None:
        super().__init__()
        self.model = model


def exported(
    module: Module, samples: Sequence[tuple[Method, Sequence[tuple[Any, ...]]]], progress: Progress
) -> dict[str, Any]:
    """Return a program for each method. Sizes that differ between samples become dynamic."""
    examples = {method.name: covering(rows, method.place) for method, rows in samples}
    programs = {}
    with quiet(), torch.no_grad():
        try:
            graphs = _frozen(module, {name: example for name, (example, _) in examples.items()})
        except torch_errors() as error:
            raise ModelError(
                f"torch cannot freeze the model: {cause(error)}.\n{BY_HAND}"
            ) from error
        for method, rows in samples:
            progress(f"Converting {method.name}")
            programs[method.name] = _converted(
                method.name, graphs[method.name], rows, *examples[method.name]
            )
    return programs


def _converted(
    name: str,
    graph: Any,
    samples: Sequence[tuple[Any, ...]],
    example: tuple[Any, ...],
    dynamic: Any,
) -> Any:
    kinds = {node.kind() for node in private.nodes(graph)}
    try:
        graph.eraseInput(0)  # the module, of which freezing has left no use unless it has state
        _fold_sizes(graph, [_tensors(sample, example) for sample in samples])
        function, inputs = types._create_function_from_graph(name, graph), _tensors(example)
        flat = TS2EPConverter(function, inputs).convert().module()
        return torch.export.export(
            _Nesting(flat, function(*inputs)), example, dynamic_shapes=dynamic
        )
    except Exception as error:  # torch.fx's pass manager raises a bare Exception
        suspects = ", ".join(sorted(filter(_NO_FORM.match, kinds)))
        reason = f"it uses {suspects}" if suspects else cause(error)
        if not suspects and kinds & {"prim::GetAttr", "prim::SetAttr"}:  # which freezing left
            reason = "it changes the model's own state"
        if "data-dependent" in str(error):
            reason = "what it does depends on the values in a tensor, not only on their shape"
        raise ModelError(f"torch cannot convert {name}: {reason}.\n{BY_HAND}") from error


class _Nesting(torch.nn.Module):
    """Restores a method's nested arguments and results, as the converter needs flat tensors."""

    def __init__(self, flat: torch.nn.Module, result: Any) -> None:
        super().__init__()
        self.flat, self.form = flat, pytree.tree_structure(result)

    def forward(self, *arguments: Any) -> Any:
        results = pytree.tree_leaves(self.flat(*_tensors(arguments)))
        return pytree.tree_unflatten(results, self.form)


def _tensors(arguments: tuple[Any, ...], like: Any = None) -> tuple[torch.Tensor, ...]:
    """Return the tensors in `arguments`, with the items of dicts ordered as in `like`."""
    leaves = pytree.tree_structure(like or arguments).flatten_up_to(arguments)
    return tuple(x for x in leaves if isinstance(x, torch.Tensor))


def _fold_sizes(graph: Any, samples: Sequence[tuple[torch.Tensor, ...]]) -> None:
    """Make constants of the sizes that all samples share.

    A trace computes with sizes as tensors, which the converter takes for data.
    """
    probe = graph.copy()
    own, copied = (g.findAllNodes("aten::size", False) for g in (graph, probe))
    if not own:
        return
    probe.eraseOutput(0)
    sizes = probe.insertNode(probe.create("prim::TupleConstruct", [n.output() for n in copied]))
    probe.registerOutput(
        sizes.output().setType(types.TupleType([n.output().type() for n in copied]))
    )
    types._jit_pass_dce(probe)
    function = types._create_function_from_graph("sizes", probe)
    try:
        # Without values, so that a size which depends on them raises.
        with FakeTensorMode(allow_non_fake_inputs=True) as mode, private.unoptimised():
            shapes = {tuple(x.shape for x in tensors): tensors for tensors in samples}
            rows = [function(*map(mode.from_tensor, tensors)) for tensors in shapes.values()]
    except torch_errors():
        return
    for node, (first, *others) in zip(own, zip(*rows, strict=True), strict=True):
        if all(size == first for size in others):
            with graph.insert_point_guard(node):
                node.output().replaceAllUsesWith(graph.insertConstant(first))
    types._jit_pass_constant_propagation(graph)


def _frozen(module: Module, examples: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
    """Return for each method a graph that takes the example's tensors, with the rest built in."""

    def definition(name: str, example: tuple[Any, ...]) -> str:
        inputs = [f"x{number}" for number in range(len(_tensors(example)))]
        names = iter(inputs)
        arguments = ", ".join(source_of(x, lambda _: next(names), typed=False) for x in example)
        header = f"def flat_{name}({', '.join(['self', *inputs])}):"
        return f"{header}\n  return self.model.{name}({arguments})\n"

    caller = private.deserialise(private.serialise(torch.jit.script(_Caller(module).eval())))
    private.define(caller, "".join(map(definition, examples, examples.values())))
    frozen = torch.jit.freeze(caller, [f"flat_{name}" for name in examples])
    graphs = {name: private.method(frozen, f"flat_{name}").graph.copy() for name in examples}
    # The converter takes the dots in a value's name for a path, and weight.1 then clashes.
    for graph in graphs.values():
        for number, value in enumerate(v for node in private.nodes(graph) for v in node.outputs()):
            value.setDebugName(f"v{number}")
    return graphs
