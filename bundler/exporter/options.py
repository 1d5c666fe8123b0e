"""What an export is asked to do, and what it gives."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bundler.api.bundle import DEFAULT_LIMIT, validate_options
from bundler.data.runs import DataOptions
from bundler.exporter.backends import Backend
from bundler.support.scenarios import Scenario
from bundler.targets.draft import Draft
from inflaters.dtypes import as_dtype
from inflaters.errors import InvalidValueError
from mobile_runtime.checks import default_rtol, parse_checks
from mobile_runtime.manifest import CheckOptions
from mobile_runtime.support import DEFAULT_TIMEOUT, Progress, choices, require_executorch, silent
from mobile_runtime.verdicts import Allow, Reason, parse_allowed

_MODES = ("auto", "script", "trace", "executorch")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_QUANTIZED_RTOL, _HALF_RTOL = 0.1, 0.02  # against the float32 model, where no check is named


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `export`, which describes them."""

    mode: str = "auto"
    outputs: Any = None
    prune: bool = True
    drop: Collection[str] = ()
    constants: Sequence[str] | Mapping[str, Any] = ()
    dtype: object = None
    freeze: bool = False
    quantize: str | None = None
    backend: Any = None
    data: Any = None
    min_agreement: str | None = None
    max_accuracy_drop: str | None = None
    scenarios: Sequence[Any] = ()
    expect: str = "fingerprint"
    check: str | Sequence[str] | None = None
    rtol: float | None = None
    atol: float | None = None
    outliers: float | None = None
    limit: int | None = DEFAULT_LIMIT
    self_test: bool = False
    allow: Allow = ()

    def checked(self, *, is_program: bool) -> "Options":
        """Raise on options that do not go together, and settle the mode."""
        amounts = {key: getattr(self, key) for key in ("rtol", "atol", "outliers", "limit")}
        validate_options(self.expect or "None", **amounts)
        if self.outliers and self.outliers >= 1:
            raise InvalidValueError(f"outliers is a share below 1, not {self.outliers!r}.")
        if self.mode not in _MODES:
            advice = choices(str(self.mode), _MODES)
            raise InvalidValueError(f"mode cannot be {self.mode!r}. {advice}")
        _ = self.lowering, self.data_options, self.allowed, parse_checks(self.check)
        for_pte = [x for x in ("quantize", "backend", "data") if getattr(self, x) is not None]
        mode = "executorch" if self.mode == "auto" and (for_pte or is_program) else self.mode
        if mode == "executorch":
            require_executorch("Exporting a .pte")
        elif for_pte or is_program:
            what = for_pte[0] if for_pte else "A program from torch.export"
            raise InvalidValueError(f"{what} is for ExecuTorch. Write a .pte, or leave it out.")
        if self.dtype is not None and as_dtype(self.dtype).name not in _FLOATS:
            raise InvalidValueError(
                f"Weights cannot be stored as {self.dtype}. Use float16 or bfloat16."
            )
        if self.dtype is not None and (self.freeze or mode == "executorch"):
            raise InvalidValueError(
                "Freezing and ExecuTorch would turn weights of another dtype back. For a .pte, "
                "quantize to fp16. Or convert the whole model, as with model.half(), and give it "
                "specs of that dtype."
            )
        drop = [self.drop] if isinstance(self.drop, str) else list(self.drop)
        return replace(self, mode=mode, drop=drop)

    @property
    def lowering(self) -> Backend:
        return Backend.of(self.backend, self.quantize)

    @property
    def data_options(self) -> DataOptions | None:
        return DataOptions.of(self.data, self.min_agreement, self.max_accuracy_drop)

    @property
    def allowed(self) -> frozenset[str]:
        """The kinds of reason that pass. A backend for another device implies `unsupported`."""
        named = self.backend is not None and self.backend not in ("xnnpack", "none")
        return parse_allowed(self.allow) | ({"unsupported"} if named else set())

    def checks(self, own: Any = None) -> CheckOptions:
        """Return how a sample is judged. `own` is its check, or all of its settings."""
        own = own if isinstance(own, CheckOptions) else CheckOptions(checks=parse_checks(own))
        return CheckOptions(
            own.full or self.expect == "full",
            _first(own.rtol, self.rtol, self._rtol),
            _first(own.atol, self.atol),
            _first(own.outliers, self.outliers),
            own.checks or parse_checks(self.check),
        )

    @property
    def _rtol(self) -> float | None:
        """The default `rtol`: enough for the rounding that quantizing or `dtype` adds, if any."""
        if self.lowering.has_quantizer:
            return _QUANTIZED_RTOL
        if self.quantize or self.lowering.name == "coreml":
            return _HALF_RTOL
        return None if self.dtype is None else default_rtol([as_dtype(self.dtype).name])


def _first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)


@dataclass(frozen=True)
class Host:
    """The settings that only the command line has, such as progress and the timeout."""

    progress: Progress = silent  # is told of each stage
    libraries: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT
    # Scenarios that can be read only once there is a model, each with its settings.
    scenarios: Callable[[Draft], Sequence[tuple[Scenario, CheckOptions]]] = lambda _: ()


@dataclass
class Result:
    model: Any
    notes: list[str] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)  # that were allowed
    summary: list[str] = field(default_factory=list)  # free sizes, and what was quantized
    kept_in_float: bool = False
