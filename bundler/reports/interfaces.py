"""A model's interface, as plain text."""

import json
from collections.abc import Iterator

from msgspec import UNSET

from bundler.support.text import printable, shortened, table
from inflaters.units import format_bytes
from mobile_runtime.formats import Interface, LanguageModel, MethodInterface
from mobile_runtime.support import counted

_LONGEST_VALUE = 200
_MOST_BUFFERS = 4


def interface_lines(interface: Interface) -> Iterator[str]:
    public = [method for method in interface.methods if not method.name.startswith("_")]
    constants = [method for method in public if method.value is not UNSET]
    for method in sorted(public, key=lambda method: method.name != "forward"):
        if method.value is UNSET:
            yield from ("", *_method_lines(method))
    if constants:
        yield from ("", "Constant methods")
    for method in constants:
        text = shortened(json.dumps(method.value, ensure_ascii=False), _LONGEST_VALUE)
        yield printable(f"  {method.name}() = {text}")
    if interface.extra_files:
        yield from ("", "Extra files")
    for file in interface.extra_files:
        yield printable(f"  {file.name}: {format_bytes(file.bytes)}")
    if interface.language_model:
        yield from ("", f"Language model: {', '.join(_language_parts(interface.language_model))}")


def _method_lines(method: MethodInterface) -> Iterator[str]:
    backends = f", on {' and '.join(method.backends)}" if method.backends else ""
    yield printable(f"Method {method.name}{backends}")
    rows: list[tuple[object, ...]] = [
        (f"{word} {at}", slot.name, slot)
        for word, slots in (("input", method.inputs), ("output", method.outputs))
        for at, slot in enumerate(slots)
    ]
    rows += (("state", slot.name, slot) for slot in method.state[:_MOST_BUFFERS])
    if more := len(method.state[_MOST_BUFFERS:]):
        rows.append(("state", f"and {counted(more, 'more buffer')}", ""))
    yield from (f"  {line}" for line in table(("", "name", "type"), rows)[1:])
    if method.shares_state:
        yield "  Its state is shared with the other methods."
    elif method.stateful and not method.state:
        yield "  It may keep state from call to call."


def _language_parts(model: LanguageModel) -> Iterator[str]:
    if model.context_length is not None:
        yield f"a context of {counted(model.context_length, 'token')}"
    for word, tokens in (("start", model.start_tokens), ("end", model.end_tokens)):
        if tokens:
            yield f"{word} token {' or '.join(map(str, tokens))}"
