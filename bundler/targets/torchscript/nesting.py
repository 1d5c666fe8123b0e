"""Code that nests a sample's tensors, numbers and text into a method's arguments."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bundler.targets.torchscript.literals import literal
from bundler.targets.torchscript.machine import Routine
from mobile_runtime.manifest import Kind, Method, Payload, Value

_LEAVES = {
    Kind.NONE: "None",
    Kind.BOOL: "w.pop() > 0",
    Kind.INT: "w.pop()",
    Kind.FLOAT: "float(s.pop())",
    Kind.STR: "text[w.pop():w.pop()]",
    Kind.DEVICE: "torch.device(text[w.pop():w.pop()])",
    Kind.TENSOR: "s.pop()",
}
_Form = tuple[Kind, str]  # with a container's type, or a custom value's helper


def indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]


@dataclass
class _Slot:
    """One place in a method's arguments, with each form that its samples have there."""

    declared: str
    forms: dict[_Form, list["_Slot"]] = field(default_factory=dict)

    def admit(self, value: Value) -> None:
        inner = self.forms.setdefault(_form(value), [])
        for position, item in enumerate(value.items):
            index = _slot_index(value, position)
            if index == len(inner):
                inner.append(_Slot(item.declared))
            inner[index].admit(item)


def _form(value: Value) -> _Form:
    return value.kind, str(value.scalar) if value.kind is Kind.CUSTOM else value.annotation


def _slot_index(container: Value, position: int) -> int:
    return {Kind.LIST: 0, Kind.DICT: position % 2}.get(container.kind, position)


class SampleCode:
    """The code that builds any sample of a method, with a row of numbers for each sample.

    A row is used up from its end: first a routine that leaves the tensors on a stack, then the
    numbers that say how to nest them.
    """

    def __init__(self, method: Method, payload: Payload) -> None:
        self._payload = payload
        self._slots = [_Slot(declared) for declared in method.argument_types]
        for sample in method.samples:
            for slot, value in zip(self._slots, sample.arguments, strict=True):
                slot.admit(value)
        self._text = bytearray()
        self._text_offsets: dict[bytes, int] = {}
        self.instructions: set[int] = set()
        self._names = (f"v{number}" for number in itertools.count())
        self.rows = [self._row(sample.arguments) for sample in method.samples]

    def source(self) -> list[str]:
        """Return lines that build the arguments from the numbers in `w` and the tensors in `s`."""
        lines = []
        if self._text_offsets:
            lines.append(f"text = {literal(bytes(self._text))}")
        results = [self._build(slot, lines) for slot in self._slots]
        return [*lines, f"return {_tuple(results)}"]

    def _row(self, arguments: Sequence[Value]) -> list[int]:
        needs = [
            need
            for slot, value in zip(self._slots, arguments, strict=True)
            for need in self._needs(slot, value)
        ][::-1]
        routine = Routine(self._payload)
        for need in needs:
            if isinstance(need, Value) and need.tensor:
                routine.push(need.tensor)
            elif isinstance(need, float):
                routine.push_float(need)
        self.instructions |= {instruction for instruction, _ in routine.instructions}
        return routine.row([need for need in needs if isinstance(need, int)])

    def _needs(self, slot: _Slot, value: Value) -> Iterator[int | float | Value]:
        """Yield what the code from `_build` pops from the two stacks for `value`, in that order."""
        form = _form(value)
        if len(slot.forms) > 1:
            yield list(slot.forms).index(form)
        if value.kind in (Kind.STR, Kind.DEVICE):
            data = str(value.scalar).encode()
            if data not in self._text_offsets:
                self._text_offsets[data] = len(self._text)
                self._text += data
            yield from (self._text_offsets[data], self._text_offsets[data] + len(data))
        elif value.kind in (Kind.LIST, Kind.DICT) and slot.forms[form]:
            yield len(value.items) // len(slot.forms[form])
        elif isinstance(value.scalar, int | float):
            yield value.scalar
        elif value.tensor:
            yield value
        for position, item in enumerate(value.items):
            yield from self._needs(slot.forms[form][_slot_index(value, position)], item)

    def _build(self, slot: _Slot, lines: list[str]) -> str:
        """Append the code for one slot to `lines`, and return the name of its result."""
        if len(slot.forms) == 1:
            return self._build_form(*next(iter(slot.forms.items())), lines)
        name, tag = next(self._names), next(self._names)
        lines.append(f"{tag} = w.pop()")
        # The compiler joins the types of branches only for a Union, of which lite has no lists.
        union = "Union" in slot.declared
        lines += [] if union else [f"{name}: List[{slot.declared}] = []"]
        for number, (form, inner) in enumerate(slot.forms.items()):
            branch: list[str] = []
            built = self._build_form(form, inner, branch)
            branch.append(
                f"{name}: {slot.declared} = {built}" if union else f"{name}.append({built})"
            )
            test = f"{'elif' if number else 'if'} {tag} == {number}:"
            lines += ["else:" if number == len(slot.forms) - 1 else test, *indented(branch)]
        return name if union else f"{name}[0]"

    def _build_form(self, form: _Form, inner: list[_Slot], lines: list[str]) -> str:
        (kind, detail), name = form, next(self._names)
        if kind in (Kind.LIST, Kind.DICT):
            lines.append(f"{name}: {detail} = {'[]' if kind is Kind.LIST else '{}'}")
            if inner:
                body: list[str] = []
                first, *rest = (self._build(slot, body) for slot in inner)
                body.append(f"{name}[{first}] = {rest[0]}" if rest else f"{name}.append({first})")
                lines += ["for _ in range(w.pop()):", *indented(body)]
            return name
        items = [self._build(slot, lines) for slot in inner]
        if kind is Kind.CUSTOM:
            expression = f"self.{detail}({items[0]})"
        elif kind is Kind.TUPLE and detail.startswith("__torch__"):
            expression = f"{detail}({', '.join(items)})"
        else:
            expression = _tuple(items) if kind is Kind.TUPLE else _LEAVES[kind]
        lines.append(f"{name} = {expression}")
        return name


def _tuple(items: Sequence[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
