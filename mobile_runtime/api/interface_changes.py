"""Lists the changes between two models that can break an app written for the old one."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence

from msgspec import UNSET

from mobile_runtime.checks.agreement import compare_leaves
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.formats.interface import CONTEXT_LENGTHS, MethodInterface, Slot
from mobile_runtime.formats.signatures import parse_type
from mobile_runtime.host.jobs import Job, Subject
from mobile_runtime.host.on_device import OnDevice
from mobile_runtime.host.sessions import CallError
from mobile_runtime.support.wording import counted
from mobile_runtime.verdicts import Reason, reason
from mobile_runtime.wire.leaves import Leaf

# Names of classes and constants, which torch numbers again with each export.
_NUMBERED = re.compile(r"__torch__[\w.]*|CONSTANTS\.c\d+")
_SHOWN = 60  # characters of a value


def interface_reasons(old: ModelInfo, new: ModelInfo) -> list[Reason]:
    """Return the breaking changes that the two files show, without running them.

    `computed_constant_reasons` finds the rest.
    """
    same_runtime = old.format.runtime == new.format.runtime
    before, after, reasons = old.interface.by_name, new.interface.by_name, list[Reason]()
    for name in _public_methods(old):
        if name in after:
            changes = list(_constant_changes(before[name], after[name]))
            if same_runtime:  # an app for another runtime is written again
                changes += _call_changes(before[name], after[name])
                changes += _state_changes(old, before[name], after[name])
            reasons += (reason("method-changed", f"{change}.") for change in changes)
        elif same_runtime and old.format.for_phones:
            reasons.append(reason("method-removed", f"The method {name} was removed."))
    files = {file.name: file for file in new.interface.extra_files}
    for file in old.interface.extra_files if same_runtime else ():
        if files.get(file.name) != file:
            what = "has other contents" if file.name in files else "is gone"
            reasons.append(reason("extra-file-changed", f"The extra file {file.name} {what}."))
    return reasons


def computed_constant_reasons(
    old: ModelInfo, new: ModelInfo, executor: OnDevice, job: Job
) -> Iterator[Reason]:
    """Run the methods that take no arguments and have no samples, and yield changed results.

    Only the libraries, the timeout and the samples' methods are taken from `job`.
    """
    before, after = old.interface.by_name, new.interface.by_name
    sampled = {name for subject in job.subjects for name in subject.manifest.called_methods}
    names = [
        name
        for name in _public_methods(old)
        if name in after and name not in sampled and before[name].outputs
        if not (before[name].inputs or after[name].inputs)
        if UNSET in (before[name].value, after[name].value)
    ]
    if not names:
        return
    then, now = (_results(model, names, executor, job) for model in (old, new))
    for name in names:
        (first, again), (other, _) = then[name], now[name]
        if isinstance(first, str) or _difference(first, again):  # it raises, or is random
            continue
        if change := _difference(first, other):
            yield reason("method-changed", f"{name}() returns something else: {change}.")


_Result = list[Leaf] | str  # or what the method raised


def _results(
    model: ModelInfo, names: Sequence[str], executor: OnDevice, job: Job
) -> dict[str, list[_Result]]:
    found: dict[str, list[_Result]] = {name: [] for name in names}
    alone = Job.of(Subject.of(model), libraries=job.libraries, timeout=job.timeout)
    with executor.session(alone) as session:
        for name in [*names, *names]:
            if model.interface.by_name[name].stateful:
                session.reset()
            try:
                found[name].append(session.call(name, ()))
            except CallError as error:
                found[name].append(f"it raises {error.reason}")
    return found


def _difference(old: list[Leaf], new: _Result) -> str:
    if isinstance(new, str):
        return new
    judgement = compare_leaves(old, new).judgement
    return "" if judgement.passes else judgement.detail


def _public_methods(model: ModelInfo) -> list[str]:
    """Return the methods that an app may call.

    Full TorchScript also keeps helpers, so there only those with samples or no inputs count, and
    `forward`.
    """
    known = {"forward", *model.bundle.manifest.called_methods}
    return [
        method.name
        for method in model.interface.methods
        if not method.name.startswith("_")
        if model.format.for_phones or method.name in known or not method.inputs
    ]


def _constant_changes(old: MethodInterface, new: MethodInterface) -> Iterator[str]:
    then, now = old.value, new.value
    if UNSET in (then, now) or _text(then) == _text(now):
        return
    if old.name in CONTEXT_LENGTHS and type(then) is type(now) is int and now > then:
        return  # a wider bound
    place = ""
    while key := _first_difference(then, now):
        place, then, now = f"{place}[{key[0]!r}]", then[key[0]], now[key[0]]
    if isinstance(then, list) and isinstance(now, list) and len(then) != len(now):
        yield f"{old.name}(){place} had {counted(len(then), 'item')}, and has {len(now):,}"
    else:
        yield f"{old.name}(){place} was {_shown(then)}, and is {_shown(now)}"


def _first_difference(old: object, new: object) -> tuple[object] | None:
    """Return the first key at which two lists of one length, or two like dicts, differ."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return next(((key,) for key in old if _text(old[key]) != _text(new[key])), None)
    return None


def _text(value: object) -> str:
    """Return the value as JSON, for comparing. That way NaN equals itself."""
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _shown(value: object) -> str:
    text = _text(value)
    return text if len(text) <= _SHOWN else f"{text[: _SHOWN - 1]}…"


def _call_changes(old: MethodInterface, new: MethodInterface) -> Iterator[str]:
    for word, before, after in (
        ("input", old.inputs, new.inputs),
        ("output", old.outputs, new.outputs),
    ):
        if moves := _moves(before, after):
            yield f"The {word}s of {old.name} changed places: {', '.join(moves)}"
        elif word == "input":
            yield from _input_changes(old, new)
        elif old.returns and new.returns:
            if _without_numbering(old.returns) != _without_numbering(new.returns) or _types(
                before
            ) != _types(after):
                yield f"{old.name} returned {_result(old)}, and returns {_result(new)}"
        elif old.returns == new.returns:
            yield from _output_changes(old, new)


def _moves(before: Sequence[Slot], after: Sequence[Slot]) -> list[str]:
    """Describe the inputs or outputs that changed position.

    They are matched by name, and then by path, as a .pte without samples has no argument names.
    """
    for keys_of in (_names, _paths):
        places = {key: at for at, key in enumerate(keys_of(after))}
        moved = [(at, places[x]) for at, x in enumerate(keys_of(before)) if places.get(x, at) != at]
        if moved:
            return [f"{before[then].name} from {then} to {now}" for then, now in moved]
    return []


def _names(slots: Sequence[Slot]) -> list[str]:
    return [slot.name for slot in slots]


def _paths(slots: Sequence[Slot]) -> list[str]:
    """Return each name with its argument's position in place of that argument's name."""
    parts = [slot.name.partition("[") for slot in slots]
    arguments = list(dict.fromkeys(argument for argument, _, _ in parts))
    return [f"{arguments.index(argument)}[{rest}" for argument, _, rest in parts]


def _input_changes(old: MethodInterface, new: MethodInterface) -> Iterator[str]:
    """Yield the breaking changes to a method's inputs, including changed defaults."""
    for at, (then, now) in enumerate(itertools.zip_longest(old.inputs, new.inputs)):
        if then is None:
            if now.default is None:
                yield f"{old.name} needs a further input, {now.name}: {now}"
        elif now is None:
            yield f"{old.name} no longer takes input {at}, {then.name}: {then}"
        elif cause := _narrowing(then, now):
            yield f"Input {at} of {old.name} ({then.name}) was {then}, and is {now}: {cause}"


def _narrowing(old: Slot, new: Slot) -> str:
    """Return why the new input refuses or misreads a value that the old one took, or ""."""
    if not parse_type(_without_numbering(new.type)).accepts(
        parse_type(_without_numbering(old.type))
    ):
        return "its type changed"
    if old.default is not None and _without_numbering(old.default) != _without_numbering(
        new.default
    ):
        return "its default changed"
    if old.value != new.value:
        return "it is fixed to another value"
    if old.shape is None or new.shape is None:
        return ""
    if cause := _other_form(old, new):
        return cause
    sizes = list(zip(old.shape, new.shape, strict=True))
    if (old.dynamic and not new.dynamic) or any(a is None and b is not None for a, b in sizes):
        return "a dynamic size became fixed"
    if new.dynamic:
        shrank = any(a is not None and b is not None and b < a for a, b in sizes)
        return "a bound shrank" if shrank else ""
    return "its shape changed" if any(b not in (None, a) for a, b in sizes) else ""


def _other_form(old: Slot, new: Slot) -> str:
    if (old.type, old.dtype) != (new.type, new.dtype):
        return "its dtype changed"
    if len(old.shape or ()) != len(new.shape or ()):
        return "its rank changed"
    return "its memory format changed" if old.memory_format != new.memory_format else ""


def _output_changes(old: MethodInterface, new: MethodInterface) -> Iterator[str]:
    if UNSET not in (old.value, new.value):  # whose values are compared
        return
    if len(old.outputs) != len(new.outputs):
        yield f"{old.name} had {counted(len(old.outputs), 'output')}, and has {len(new.outputs)}"
        return
    # A dynamic output follows the inputs, so a wider bound on those moves its bound too.
    for at, (then, now) in enumerate(zip(old.outputs, new.outputs, strict=True)):
        reshaped = then.shape != now.shape and not (then.dynamic or now.dynamic)
        if cause := _other_form(then, now) or ("its shape changed" if reshaped else ""):
            yield f"Output {at} of {old.name} ({then.name}) was {then}, and is {now}: {cause}"


def _state_changes(model: ModelInfo, old: MethodInterface, new: MethodInterface) -> Iterator[str]:
    """Yield a change in whether the method keeps or shares state, as far as the files show."""
    samples = model.bundle.manifest.method(old.name).samples
    had_state = old.state or any(x.expectation and x.expectation.leaves_state for x in samples)
    if had_state and old.stateful and not new.stateful:
        yield f"{old.name} carried state from call to call, and no longer does"
    elif new.state and not old.stateful:
        yield f"{old.name} kept no state from call to call, and now does"
    elif old.shares_state and not new.shares_state:
        yield (
            f"{old.name} shared its buffers with the other methods, and now has its own. Export "
            "it with MemoryPlanningPass(share_mutable_buffers=True)"
        )


def _types(slots: Sequence[Slot]) -> list[str]:
    return [_without_numbering(slot.type) for slot in slots]


def _result(method: MethodInterface) -> str:
    """Describe the return type, with a NamedTuple's fields in place of its name."""
    fields = ", ".join(f"{x.name.removeprefix('output.')}: {x.type}" for x in method.outputs)
    return f"({fields})" if _NUMBERED.fullmatch(method.returns or "") else str(method.returns)


def _without_numbering(code: object) -> str:
    return _NUMBERED.sub("_", str(code))
