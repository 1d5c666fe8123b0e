"""Turns each call, stream or generation of a scenario into arguments to store, and a `Step`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from bundler.support import scenarios
from bundler.support.samples import method_name
from bundler.support.scenarios import Call, Generation, Result, Scenario, Stream, token_ids
from bundler.targets.arguments import Chunked, Placeholder
from bundler.targets.binding import bind
from inflaters.errors import InvalidTypeError, InvalidValueError, NotFoundError
from inflaters.wrappers import Exact
from mobile_runtime.formats import ModelInfo, Signature
from mobile_runtime.host import Generator, default_methods
from mobile_runtime.manifest import Chunks, Keys, Link, Step, Value
from mobile_runtime.support import choices, counted
from mobile_runtime.wire import replaced, walk


def with_default_methods(scenario: Scenario, methods: Collection[str]) -> Scenario:
    """Let generations use `prefill` and `decode`, where a model has those in place of `forward`."""
    method, prefill = default_methods(methods)
    calls = [
        replace(call, method=method, prefill=call.prefill or prefill or None)
        if isinstance(call, Generation) and call.method == "forward"
        else call
        for call in scenario.calls
    ]
    return replace(scenario, calls=calls)


def prepared(
    call: scenarios.Step,
    position: int,
    signature: Signature,
    model: ModelInfo,
    place: str,
) -> tuple[list[Any], Step]:
    """Return a call's value for each parameter, and its `Step`.

    For a stream, the caller adds the chunks, from `chunks_of`.
    """
    links, decoding = [], None
    args, kwargs = call.args, dict(call.kwargs or {})
    if isinstance(call, Stream | Generation):
        for name, source in call.state.items():
            keys = Result(0, *(source if isinstance(source, list | tuple) else [source])).keys
            links.append(
                Link(keys=(_position(signature, name, place),), step=position, source=keys)
            )
    if isinstance(call, Generation):
        named = {_position(signature, name, place) for name in (*kwargs, *call.state)}
        prefill = "" if call.prefill is None else method_name(call.prefill)
        generator = Generator(model, signature, prefill, named, bool(call.state), call.cache)
        prompt, end = token_ids(call.prompt_ids, "prompt_ids"), token_ids(call.end, "end")
        decoding = generator.decoding(prompt, call.tokens, end, place)
        for own in decoding.inputs:
            name = signature.names[int(own.keys[0])]
            kwargs[name] = _with_placeholder(
                kwargs.get(name, signature.parameters[int(own.keys[0])].exported), own.keys[1:]
            )
        free = [name for name in signature.names if name not in kwargs]
        if len(args) > len(free):
            raise InvalidTypeError(
                f"{place} has {counted(len(args), 'argument')} besides its tokens, but the method "
                f"is {signature}. Leave out tokens, positions and mask."
            )
        args, kwargs = (), kwargs | dict(zip(free, args, strict=False))
    values = bind(signature, args, kwargs, place)
    values = [_replace_results(x, (at,), position, links, place) for at, x in enumerate(values)]
    if isinstance(call, Stream):
        cut = _position(signature, call.argument, place)
        values[cut] = Chunked(values[cut])
    return values, Step(position=position, links=tuple(links), decoding=decoding)


def chunks_of(stream: Stream, signature: Signature, stored: Sequence[Value], place: str) -> Chunks:
    position = _position(signature, stream.argument, place)
    tensor, name = stored[position].tensor, signature.names[position]
    shape = tensor.layout.shape if tensor and not tensor.quantization else ()
    if type(stream.axis) is not int or not -len(shape) <= stream.axis < len(shape) or 0 in shape:
        raise InvalidValueError(
            f"{place} cannot cut {name} along the axis {stream.axis!r}, as it is no plain tensor "
            "with elements on that axis. Choose another axis, or another argument."
        )
    axis = stream.axis % len(shape)
    return Chunks(
        keys=(position,), axis=axis, size=stream.chunk, length=shape[axis], rate=stream.rate
    )


def as_written(
    method: str, step: Step, values: Mapping[str, Any], names: Sequence[str], *, cache: bool | None
) -> scenarios.Step:
    """Turn a stored step back into a Call, Stream or Generation, to add it to another model.

    `values` are its arguments in order, by their new names. Only those in `names` are kept.
    """
    given, order = dict(values), list(values)
    for link in step.links:
        if link.step < step.position:
            name = order[int(link.keys[0])]
            given[name] = replaced(given[name], link.keys[1:], Result(link.step, *link.source))
    state = {order[int(x.keys[0])]: x.source for x in step.links if x.step == step.position}
    kwargs = {name: value for name, value in given.items() if name in names}
    options: Any = {"method": method, "state": state}
    if chunks := step.chunks:
        cut = order[int(chunks.keys[0])]
        return Stream(
            (),
            kwargs,
            chunk=chunks.size,
            axis=chunks.axis,
            argument=cut,
            rate=chunks.rate,
            **options,
        )
    if decoding := step.decoding:
        fed = {order[int(own.keys[0])] for own in decoding.inputs}
        kwargs = {name: value for name, value in kwargs.items() if name not in fed}
        options |= {"end": decoding.end, "cache": cache, "prefill": decoding.prefill or None}
        return Generation(decoding.prompt, decoding.count, kwargs=kwargs, **options)
    return Call(method, (), kwargs)


def _position(signature: Signature, argument: int | str, place: str) -> int:
    names = signature.names
    if argument in names:
        return names.index(str(argument))
    if str(argument).isdecimal() and int(argument) < len(names):
        return int(argument)
    raise NotFoundError(
        f"{place}: {signature.name} has no argument {argument!r}. {choices(str(argument), names)}"
    )


def _with_placeholder(tree: Any, keys: Keys) -> Any:
    """Return an exported argument's structure and constants, with a placeholder at `keys`."""
    for own, item in list(walk(tree)) if keys else ():
        tree = replaced(tree, cast(Keys, own), getattr(item, "value", item))
    return replaced(tree, keys, Placeholder())


def _replace_results(value: Any, keys: Keys, position: int, links: list[Link], place: str) -> Any:
    """Return `value` with a placeholder for each `Result` in it, whose link is added to `links`."""
    if isinstance(value, Result):
        step = value.call if value.call >= 0 else position + value.call
        if not 0 <= step < position:
            raise InvalidValueError(
                f"{place} takes {value}, but {counted(position, 'call')} "
                f"{'comes' if position == 1 else 'come'} before it. Count the calls from 0."
            )
        links.append(Link(keys=keys, step=step, source=value.keys))
        return Placeholder()
    if isinstance(value, Exact):
        return Exact(_replace_results(value.value, keys, position, links, place))
    if isinstance(value, dict):
        return {
            k: _replace_results(x, (*keys, k), position, links, place) for k, x in value.items()
        }
    if isinstance(value, list | tuple):
        items = [
            _replace_results(x, (*keys, i), position, links, place) for i, x in enumerate(value)
        ]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
