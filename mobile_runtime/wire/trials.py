"""One run of one sample or scenario, as the host sees it, wherever it ran."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from inflaters.units import format_tensor
from mobile_runtime.manifest.model import Key, Kind, Method, Role
from mobile_runtime.wire.leaves import Leaf, scalar_text
from mobile_runtime.wire.protocol import InputReport, path_of


@dataclass(frozen=True)
class Trial:
    method: str
    index: int
    engine: str
    inputs: list[InputReport] | None  # None if regenerating them is what failed
    leaves: list[Leaf]
    randomness: str = ""  # what drew random numbers: "input", "method" or nothing
    error: str | None = None
    seen: tuple[str, ...] = ()  # by a probe that could watch the operators: see formats.precision
    steps: Sequence["Trial"] = ()  # of a scenario, as far as it ran
    calls: Sequence[list[Leaf]] = ()  # of such a step: the leaves of each call that is checked
    next_call: "Trial | None" = None  # the same call once more, on the state that this one left
    flaw: str = ""  # of a scenario: why the model is wrong, whatever its outputs are
    hint: str = ""  # of a step: a likely cause, if its outputs turn out to be wrong

    @property
    def key(self) -> Key:
        return self.method, self.index


def input_mismatch(method: Method, index: int, reports: Sequence[InputReport]) -> str | None:
    """Describe the first way in which regenerated arguments differ from the manifest, if any."""
    actual = {path_of(report.keys): report for report in reports}
    arguments = zip(method.argument_names, method.samples[index].arguments, strict=True)
    for position, (name, argument) in enumerate(arguments):
        for path, value in argument.leaves(""):
            if value.kind is Kind.CUSTOM:  # users' code need not give the same bits everywhere
                continue
            if value.role is Role.PLACEHOLDER:
                continue
            report, tensor = actual.get(f"[{position}]{path}"), value.tensor
            if report is None:
                return f"{name}{path} is missing"
            if tensor is None:
                text = report.text
                with contextlib.suppress(ValueError):
                    text = str(float(text)) if report.dtype == "float" else text
                if text != scalar_text(value.scalar):
                    return f"{name}{path} is {report.text!r}, expected {value.scalar!r}"
            elif (report.dtype, report.shape) != (tensor.dtype.name, tensor.layout.shape):
                return (
                    f"{name}{path} is {format_tensor(report.dtype, report.shape)}, "
                    f"expected {format_tensor(tensor.dtype.name, tensor.layout.shape)}"
                )
            elif report.strides != tensor.layout.strides:
                return (
                    f"{name}{path} has strides {report.strides}, expected {tensor.layout.strides}"
                )
            elif report.checksum != value.checksum:
                return f"{name}{path} was regenerated with other values than were bundled"
    return None
