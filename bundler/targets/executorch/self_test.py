"""The methods with which a .pte judges its outputs. See docs/self-test.md."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from bundler.java.obstacles import java_obstacles
from bundler.targets.executorch.judge import Translator
from bundler.targets.executorch.method import Argument, Calls, MethodWriter, Numbering
from bundler.targets.executorch.one_call import Check, OneCall
from bundler.targets.index import bundled_index
from bundler.targets.self_tests import Judges, Keys, OtherFormError, by_reason, written_inputs
from inflaters.dtypes import as_dtype
from mobile_runtime.formats.executorch import FlatValue, Plan, ProgramInfo, PteContainer
from mobile_runtime.manifest import GET_INDEX, CheckId, Key, Manifest, RecordedOutput, check_method
from mobile_runtime.selftest import HostOnlyError, program_for, takes_any_float
from mobile_runtime.support import Ref
from mobile_runtime.wire import walk

_NUMBERS = {"bool": "?", "int": "q", "float": "d"}
_OTHER_FORM = "its method returns other outputs than were recorded"


class SelfTest:
    def __init__(
        self, model: ProgramInfo, manifest: Manifest, bare: PteContainer | None, name: str
    ) -> None:
        """`bare` is the model without its bundle, which a companion lacks. `name` is the call's."""
        self._model, self._manifest = model, manifest
        judges = self._judges = Judges(manifest, self._check)
        self._not_in_java = java_obstacles(model, manifest)
        self.one_call = bare and OneCall(model, bare, manifest, name, judges.scored)
        self.left_out = self.one_call.left_out if self.one_call else {}
        self.checks: dict[Key, Check | None] = {**judges.found, **dict.fromkeys(judges.failing)}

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

    def check_methods(self, writer: MethodWriter, like: Mapping[Key, Numbering]) -> Iterator[Ref]:
        for key in self._manifest.samples():
            check = self._judges.found.get(key) or _never_passes()
            name = check_method(*key)
            yield writer.write(name, check.calls, [check.score], check.inputs, like=like.get(key))

    def index_method(self, writer: MethodWriter) -> Ref:
        model, manifest, judges = self._model, self._manifest, self._judges
        left_out = judges.left_out | self.left_out
        index = bundled_index(
            model, manifest, manifest.model, judges.reason, left_out, self._not_in_java
        )
        return writer.write(GET_INDEX, Calls(), [index])

    def _check(self, key: Key, outputs: Mapping[Keys, RecordedOutput]) -> Check:
        pairs = self._paired(key, outputs)
        program = program_for([output for flat, output in pairs if flat.type == "Tensor"])
        translator, views = Translator(), iter(program.inputs)
        inputs = [
            translator.input(next(views), _tensor(flat, output))
            if flat.type == "Tensor"
            else _number(flat, output)
            for flat, output in pairs
        ]
        return Check(translator.calls, inputs, translator.run(program))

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


def _in_flat_order(plan: Plan, outputs: Mapping[Keys, RecordedOutput]) -> list[RecordedOutput]:
    """Inputs that a method writes into come out again, before its results."""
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
    """The runtime itself refuses any other value than a method was written with."""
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
