"""Turns the scenarios of a spec, or of `add`'s flags, into `Scenario` objects."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from bundler.sources.inputs import Reader
from bundler.sources.language import check_tokenizer, runner_notes
from bundler.sources.options import Context
from bundler.sources.spec import CallEntry, ScenarioEntry
from bundler.sources.tokens import Tokenizer
from bundler.support.scenarios import Call, Generation, Result, Scenario, Step, Stream
from inflaters.errors import InvalidValueError
from mobile_runtime.formats import ANY, ModelInfo, Signature
from mobile_runtime.host import default_methods


def read_scenario(
    entry: ScenarioEntry,
    folder: Path,
    model: ModelInfo,
    signature: Callable[[str], Signature],
    context: Context,
) -> Scenario:
    name = "The scenario" if entry.name is None else f"Scenario {entry.name!r}"
    calls = []
    for position, call in enumerate(entry.calls()):
        method = call.method
        if call.prompt is not None and method == "forward":
            method, _ = default_methods(model.signatures)
        place = f"{name}, call {position}"
        calls.append(_step(call, folder, model, signature(method), context, place))
    return Scenario(calls, name=entry.name, note=entry.note)


def _step(
    call: CallEntry,
    folder: Path,
    model: ModelInfo,
    signature: Signature,
    context: Context,
    place: str,
) -> Step:
    reader, types = Reader(folder, context), {p.name: p.type for p in signature.parameters}
    rates: dict[int | str, int | None] = {}

    def read(given: Any, key: int | str, name: str | None) -> Any:
        context.rate = None
        kind = types.get(name or "", ANY)
        value = reader.argument(_with_results(given), kind, f"{place}, {name or key}")
        rates[key] = rates[name or key] = context.rate
        return value

    # A generation's inputs go to whichever arguments its tokens leave free.
    names = dict(enumerate(signature.names if call.prompt is None else ()))
    given, named = call.arguments()
    args = [read(x, position, names.get(position)) for position, x in enumerate(given)]
    kwargs = {name: read(x, name, name) for name, x in named.items()}
    if call.prompt is not None:
        prompt, end = _prompt(call, folder, model, place)
        for note in runner_notes(model, signature.name):
            context.note(note)
        count = call.generate or Generation.tokens
        options: Any = {"args": args, "kwargs": kwargs, "state": call.state, "cache": call.cache}
        return Generation(prompt, count, call.method, end=(*end, *call.end), **options)
    if call.chunk is None:
        return Call(call.method, args, kwargs)
    own_rate = rates.get(call.argument) if call.axis == -1 else None
    return Stream(
        args,
        kwargs,
        chunk=call.chunk,
        axis=call.axis,
        argument=call.argument,
        state=call.state,
        rate=call.rate or own_rate,
        method=call.method,
    )


def _prompt(
    call: CallEntry, folder: Path, model: ModelInfo, place: str
) -> tuple[list[int], tuple[int, ...]]:
    """Return the prompt's tokens, and those that the tokenizer says end an answer."""
    tokenizer = Tokenizer(folder / call.tokenizer) if call.tokenizer else None
    if tokenizer:
        check_tokenizer(model, tokenizer)
    end = tokenizer.end_tokens if tokenizer else ()
    if isinstance(call.prompt, list):
        return call.prompt, end
    if tokenizer is None:
        raise InvalidValueError(
            f"{place} has a prompt as text, which needs a tokenizer. Name its tokenizer.json."
        )
    return tokenizer.encode(call.prompt or "", chat=call.chat), end


def _with_results(given: Any) -> Any:
    """Replace each { result = 0 } or { result = [0, "logits"] } with a `Result`."""
    if isinstance(given, Mapping) and set(given) == {"result"}:
        keys = given["result"]
        return Result(*keys) if isinstance(keys, list) and keys else Result(keys)
    if isinstance(given, Mapping):
        return {key: _with_results(item) for key, item in given.items()}
    return list(map(_with_results, given)) if isinstance(given, list) else given
