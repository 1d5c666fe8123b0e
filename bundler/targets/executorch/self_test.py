"""The methods with which a .pte judges its outputs. See docs/apps.md."""

import collections
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from bundler.java.obstacles import java_obstacles
from bundler.targets.executorch.judge import Row, Translator
from bundler.targets.executorch.method import Argument, Calls, MethodWriter
from bundler.targets.executorch.one_call import Check, OneCall
from bundler.targets.executorch.templates import Templates
from bundler.targets.index import bundled_index
from bundler.targets.self_tests import Judges, Keys, OtherFormError, by_reason, written_inputs
from inflaters.dtypes import as_dtype
from mobile_runtime.formats.executorch import FlatValue, Plan, ProgramInfo, PteContainer
from mobile_runtime.manifest import GET_INDEX, CheckId, Key, Manifest, RecordedOutput, check_method
from mobile_runtime.selftest import (
    HostOnlyError,
    Program,
    merge_programs,
    program_for,
    takes_any_float,
)
from mobile_runtime.support import Ref
from mobile_runtime.wire import walk

_NUMBERS = {"bool": "?", "int": "q", "float": "d"}
_OTHER_FORM = "its method returns other outputs than were recorded"


@dataclass(frozen=True)
class _Judge:
    program: Program
    takes: list[FlatValue | Argument]  # for each output: a tensor's form, or else its very value


class SelfTest:
    def __init__(
        self, model: ProgramInfo, manifest: Manifest, bare: PteContainer | None, name: str
    ) -> None:
        """`bare` is the model without its bundle, which a companion lacks. `name` is the call's."""
        self._model, self._manifest = model, manifest
        judges = self._judges = Judges(manifest, self._judge)
        self._checks = dict(_checks(judges.found))
        self._not_in_java = java_obstacles(model, manifest)
        self.one_call = bare and OneCall(model, bare, manifest, name, judges.scored)
        self.left_out = self.one_call.left_out if self.one_call else {}
        self.checks: dict[Key, Check | None] = {**self._checks, **dict.fromkeys(judges.failing)}

    def notes(self, *, weights_outside: bool) -> Iterator[str]:
        yield from self._judges.notes()
        for places, reason in by_reason(self._manifest, self.left_out):
            yield f"The self-test's one call leaves out {places}: {reason}."
        if weights_outside:
            yield (
                "The Java library cannot load this model, as its weights lie in a .ptd. "
                "To test it there, export it without external_constants."
            )
        for places, reason in by_reason(self._manifest, self._not_in_java):
            yield f"Kotlin and Java cannot time {places}: {reason}."

    def check_methods(self, writer: MethodWriter, templates: Templates) -> Iterator[Ref]:
        for key in self._manifest.samples():
            check = self._checks.get(key) or _never_passes()
            name, before = check_method(*key), check.row.selecting() if check.row else ()
            yield templates.write(writer, name, check.calls, [check.score], check.inputs, before)

    def index_method(self, writer: MethodWriter) -> Ref:
        model, manifest, judges = self._model, self._manifest, self._judges
        left_out = judges.left_out | self.left_out
        index = bundled_index(
            model, manifest, manifest.model, judges.reason, left_out, self._not_in_java
        )
        return writer.write(GET_INDEX, Calls(), [index])

    def _judge(self, key: Key, outputs: Mapping[Keys, RecordedOutput]) -> _Judge:
        pairs = self._paired(key, outputs)
        program = program_for([output for flat, output in pairs if flat.type == "Tensor"])
        return _Judge(
            program, [(_tensor if x.type == "Tensor" else _number)(x, then) for x, then in pairs]
        )

    def _paired(
        self, key: Key, outputs: Mapping[Keys, RecordedOutput]
    ) -> list[tuple[FlatValue, RecordedOutput]]:
        """Return each of the method's flat outputs, with what is expected of it."""
        plan, step = self._model.container.plans[key[0]], self._manifest.sample(key).step
        if step and step.decoding:
            logits = next(x for x in plan.outputs if "float" in x.dtype)
            return [(replace(logits, order=()), output) for output in outputs.values()]
        pairs = list(zip(plan.outputs, _in_flat_order(plan, outputs), strict=True))
        if not step or not step.chunks:
            return pairs
        if any(flat.type != "Tensor" for flat in plan.outputs):
            raise HostOnlyError("the stream returns more than tensors")
        return [(replace(flat, order=()), output) for flat, output in pairs]


def _checks(judges: Mapping[Key, _Judge]) -> Iterator[tuple[Key, Check]]:
    """Yield each sample's check. Those of one family have the very same calls."""
    by_tensors: dict[tuple[FlatValue, ...], dict[Key, Program]] = collections.defaultdict(dict)
    for key, judge in judges.items():
        by_tensors[tuple(x for x in judge.takes if isinstance(x, FlatValue))][key] = judge.program
    for tensors, programs in by_tensors.items():
        for keys, family in merge_programs(programs):
            translator, views = Translator(), family.program.inputs
            counter = translator.table(family.columns) if family.columns else None
            taken = [translator.input(*pair) for pair in zip(views, tensors, strict=True)]
            score = translator.run(family.program)
            for number, key in enumerate(keys):
                held = iter(taken)
                inputs = [next(held) if isinstance(x, FlatValue) else x for x in judges[key].takes]
                row = Row(counter, number) if counter else None
                yield key, Check(translator.calls, inputs, score, row)


def _in_flat_order(plan: Plan, outputs: Mapping[Keys, RecordedOutput]) -> list[RecordedOutput]:
    """Return the expected outputs in the method's order: mutated inputs, and then results."""
    written = written_inputs(outputs)
    results = sorted((at, keys) for keys, at in walk(plan.result) if isinstance(at, int))
    expected = {keys for keys, x in outputs.items() if x.dtype != "empty" and x not in written}
    if expected != {keys for _, keys in results}:
        raise OtherFormError(_OTHER_FORM)
    if len(written) + len(results) != len(plan.outputs):
        raise HostOnlyError("its method writes into an input that this call leaves as it is")
    return [*written, *(outputs[keys] for _, keys in results)]


def _tensor(flat: FlatValue, output: RecordedOutput) -> FlatValue:
    """Return the tensor that the check takes, which has the shape that this sample gave."""
    if flat.dtype != output.dtype and not ("float" in flat.dtype and takes_any_float(output)):
        raise OtherFormError(_OTHER_FORM)
    in_order = len(flat.order) != len(output.shape)
    order = tuple(range(len(output.shape))) if in_order else flat.order
    return replace(flat, shape=output.shape, order=order)


def _number(flat: FlatValue, output: RecordedOutput) -> Argument:
    """Return the recorded value of a scalar output, which the runtime itself then enforces."""
    if (flat.type, output.dtype) == ("NoneType", "None"):
        return None
    if flat.type != output.dtype or flat.type not in _NUMBERS or output.check is not CheckId.FULL:
        raise HostOnlyError(f"its method returns a {output.dtype}")
    value: bool | int | float = memoryview(output.data).cast(_NUMBERS[flat.type])[0]  # type: ignore[call-overload]
    return value


def _never_passes() -> Check:
    calls = Calls()
    score = calls.apply("full.out", as_dtype("float32"), (1,), (1,), math.nan)
    return Check(calls, [], score)
