"""Captures a method's computation as a TorchScript graph, by scripting or by tracing."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from bundler.exporter.dead_code import leave_out_others, untie_losses
from bundler.exporter.input_specs import mapped
from bundler.exporter.methods import ExportedMethod, Function
from bundler.exporter.trace_guards import TraceGuards
from bundler.targets.arguments import infer_type
from bundler.targets.torchscript import private
from bundler.targets.torchscript.literals import key_path, source_of
from bundler.targets.torchscript.private import JitType, Module, types
from inflaters.errors import InvalidTypeError, InvalidValueError, ModelError
from mobile_runtime.wire import walk

RESULT = "_result"


@dataclass
class Body:
    method: ExportedMethod
    graph: Any  # inlined, and with the module as its first input
    parameters: dict[str, tuple[JitType, str]]  # the type and default of each exported parameter
    feeds: list[tuple[str, str]]  # the parameter and expression that feed each later input
    result: str  # what the method returns, as an expression of RESULT
    guards: list[tuple[str, str]] = field(default_factory=list)  # checks, by parameter
    checks: list[str] = field(default_factory=list)  # statements that follow the call

    def needed(self) -> set[str]:
        inputs = zip(self.feeds, list(self.graph.inputs())[1:], strict=True)
        fed = {name for name, _ in self.feeds}
        built_in = {name for name, _ in self.guards} - fed
        return built_in | {name for (name, _), value in inputs if value.uses()}

    def keep(self, names: Sequence[str]) -> None:
        self.parameters = {name: self.parameters[name] for name in names}
        for position in reversed(range(len(self.feeds))):
            if self.feeds[position][0] not in names:
                self.graph.eraseInput(position + 1)
                del self.feeds[position]


def scripted(
    module: torch.nn.Module, methods: Sequence[ExportedMethod], results: Sequence[Any]
) -> tuple[Module, list[Body]]:
    """Script the methods. `results` holds one result of each, with all of its outputs."""
    hooked = module._forward_hooks or module._forward_pre_hooks
    if hooked and any(method.attribute == "forward" for method in methods):
        raise ModelError("it has a forward hook of its own, which only a trace keeps")
    function = torch.jit.script(module.forward) if isinstance(module, Function) else None
    if isinstance(module, Module):
        compiled = module
    else:
        compiled = private.script_methods(
            module, [] if function else [method.attribute for method in methods]
        )
    bodies = []
    for method, result in zip(methods, results, strict=True):
        code = function or private.method(compiled, method.attribute)
        graph = code.inlined_graph.copy()
        if function:
            graph.addInput()
            graph.permuteInputs([len(code.schema.arguments), *range(len(code.schema.arguments))])
        bodies.append(
            _scripted(method, graph, code.schema.arguments[0 if function else 1 :], result)
        )
    return compiled, bodies


def _scripted(method: ExportedMethod, graph: Any, declared: list[Any], result: Any) -> Body:
    own = [declared[place].name if isinstance(place, int) else place for place in method.places]
    names, kinds = dict(zip(own, method.names, strict=True)), {p.name: p.type for p in declared}
    parameters = {names[name]: (kinds[name], "") for name in own}
    feeds = []
    for parameter, value in zip(declared, list(graph.inputs())[1:], strict=True):
        name = names.get(parameter.name, parameter.name)
        feeds.append((name, name))
        if parameter.name in names:
            continue
        if isinstance(parameter.default_value, torch.Tensor | torch.device):
            with graph.insert_point_guard(next(iter(graph.nodes()), graph.return_node())):
                value.replaceAllUsesWith(graph.insertConstant(parameter.default_value))
        else:
            parameters[name] = parameter.type, source_of(parameter.default_value, typed=False)
    keys, expression = method.keys(result), RESULT
    if keys is not None:
        leave_out_others(graph, keys)
        picked = [f"{RESULT}{key_path([key])}" for key in keys]
        expression = (
            picked[0] if isinstance(method.choice, str | int) else f"({', '.join(picked)},)"
        )
        if isinstance(result, dict) and not isinstance(method.choice, str | int):
            expression = f"{{{', '.join(map('{}: {}'.format, map(source_of, keys), picked))}}}"
    return Body(method, graph, parameters, feeds, expression)


def traced(
    module: torch.nn.Module,
    methods: Sequence[ExportedMethod],
    examples: Sequence[list[Any]],
) -> tuple[Module, list[Body]]:
    """Trace the methods. The tracer sees only flat tensors, so generated code handles nesting."""
    facade, results = torch.nn.Module().eval(), {}
    guards = {method.name: TraceGuards(method) for method in methods}
    for name in ("_parameters", "_buffers", "_modules"):
        setattr(facade, name, dict(getattr(module, name)))

    def flat(method: ExportedMethod, example: list[Any]) -> Callable[..., Any]:
        def call(*tensors: torch.Tensor) -> Any:
            given = iter(tensors)
            arguments = mapped(example, lambda x: next(given) if isinstance(x, torch.Tensor) else x)
            before = dict(module.named_buffers())
            with guards[method.name]:
                results[method.name] = method.call(module, arguments)
            for name, value in module.named_buffers():
                if value is not before.get(name, value):
                    raise InvalidValueError(
                        f"{method.name} assigns to {name}, and a trace does not keep that. "
                        "Write into it with copy_(), or script the model."
                    )
            outputs = [x for _, x in _tensors(results[method.name])] or [torch.zeros(())]
            return (*outputs, *guards[method.name].conditions(outputs))

        return call

    inputs = {}
    for method, example in zip(methods, examples, strict=True):
        setattr(facade, f"traced_{method.name}", flat(method, example))
        inputs[f"traced_{method.name}"] = tuple(x.clone() for _, x in _tensors(example))
    state = [(x, x.detach().clone()) for x in (*module.parameters(), *module.buffers())]
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the guards and the comparison take their place
        compiled = torch.jit.trace_module(facade, inputs, check_trace=False)
        for tensor, before in state:
            if not torch.equal(tensor, before):
                tensor.copy_(before)
    graphs = (private.method(compiled, name).inlined_graph.copy() for name in inputs)
    made = list(map(_traced, methods, graphs, examples, results.values()))
    for body in made:
        body.checks = guards[body.method.name].statements(RESULT)
    return compiled, made


def _tensors(tree: Any) -> Iterator[tuple[tuple[Any, ...], torch.Tensor]]:
    return ((keys, x) for keys, x in walk(tree) if isinstance(x, torch.Tensor))


def _traced(method: ExportedMethod, graph: Any, example: list[Any], result: Any) -> Body:
    while graph.findNode("prim::fork"):  # sound only in a trace, which keeps no future in a list
        types._jit_pass_inline_fork_wait(graph)
        types._jit_pass_inline(graph)
    if method.choice is not None:
        untie_losses(graph)
    types._jit_pass_erase_shape_information(graph)
    parameters, feeds, guards = {}, [], []
    for name, argument in zip(method.names, example, strict=True):
        kind = (
            types.OptionalType.ofTensor()
            if argument is None
            else private.jit_type(infer_type(argument, name))
        )
        parameters[name] = kind, ""
        for keys, leaf in walk(argument):
            here = name + key_path(keys)
            if isinstance(leaf, torch.Tensor):
                feeds.append((name, here))
            elif leaf is None or isinstance(leaf, int | float | str):  # the trace has built it in
                test = f"{here} is not None" if leaf is None else f"{here} != {source_of(leaf)}"
                words = source_of(f"{method.name} was traced with {name} fixed, and takes no other")
                guards.append((name, f"if {test}:\n    raise ValueError({words})"))
        if isinstance(argument, list | dict):
            words = source_of(f"{method.name} was traced with {len(argument)} items in {name}")
            guards.append(
                (name, f"if len({name}) != {len(argument)}:\n    raise ValueError({words})")
            )
    places = (f"{RESULT}[{index}]" for index, _ in enumerate(_tensors(result)))
    try:
        expression = source_of(result, tensor=lambda _: next(places))
    except InvalidTypeError as error:
        raise InvalidTypeError(
            f"{method.name} cannot return this: {error} Choose outputs without it."
        ) from error
    return Body(method, graph, parameters, feeds, expression, guards)
