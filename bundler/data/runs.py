"""One pass over a data set, which the comparisons of several candidates share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bundler.data.models import contestant
from bundler.data.reading import read_data, write_companion
from inflaters.errors import InvalidTypeError, InvalidValueError
from mobile_runtime.checks import parse_checks
from mobile_runtime.data import (
    ACCURACY_DROP,
    AGREEMENT,
    DataRun,
    Evaluation,
    Metric,
    Setting,
    evaluate,
)
from mobile_runtime.formats import ModelInfo
from mobile_runtime.support import PathLike
from mobile_runtime.verdicts import Limit


@dataclass(frozen=True)
class DataOptions:
    data: Any
    limits: Sequence[Limit]
    classes: PathLike | Sequence[str] | None
    metrics: Mapping[str, Metric]

    @classmethod
    def of(
        cls,
        data: Any,
        min_agreement: object,
        max_accuracy_drop: object,
        classes: PathLike | Sequence[str] | None = None,
        metrics: Mapping[str, Metric] | None = None,
    ) -> "DataOptions | None":
        """Return None without a data set, and refuse any option that needs one."""
        given = {AGREEMENT: min_agreement, ACCURACY_DROP: max_accuracy_drop}
        limits = [Limit.parse(name, text) for name, text in given.items() if text is not None]
        if data is None:
            for name, value in (given | {"classes": classes, "metrics": metrics}).items():
                if value is not None:
                    raise InvalidValueError(
                        f"{name} needs a data set. Name one with --data, or as data."
                    )
            return None
        metrics = {} if metrics is None else metrics
        if not isinstance(metrics, Mapping) or not all(
            isinstance(name, str) and callable(metric) for name, metric in metrics.items()
        ):
            raise InvalidTypeError('metrics takes functions by their names, as in {"error": f}.')
        return cls(data, limits, classes, metrics)


class SharedData:
    """The data set of one command. The baseline is the first of the models."""

    def __init__(
        self,
        options: DataOptions,
        models: Sequence[ModelInfo],
        method: str | None,
        check: str | Sequence[str] | None,
    ) -> None:
        self._options, self._contestants = options, list(map(contestant, models))
        checks = parse_checks(check)
        self._data, self._first = read_data(options.data, models, method, checks, options.classes)
        self._evaluations: list[list[Evaluation]] = []

    def run_for(self, candidate: int, *, gives_sample: bool) -> DataRun:
        """Return one candidate's run. The first to be started evaluates all the candidates."""
        data, limits, metrics = self._data, self._options.limits, self._options.metrics

        def run(setting: Setting) -> list[Evaluation]:
            if not self._evaluations:
                self._evaluations = evaluate(self._contestants, data, setting, limits, metrics)
            return self._evaluations[candidate]

        return DataRun(limits, data.classes, data.notes, gives_sample, run)

    def companion(self, model: ModelInfo, stem: Path) -> Path:
        return write_companion(model, self._first, stem)
