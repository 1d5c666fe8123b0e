"""A bundled model in the caller's own process."""

from dataclasses import dataclass
from typing import Any

from inflaters.errors import ModelError, NotFoundError
from mobile_runtime.formats.bundles import find_bundle, no_samples, sample_index
from mobile_runtime.formats.executorch.plans import filled
from mobile_runtime.host.jobs import model_file, plans_of
from mobile_runtime.manifest.model import Method
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.torch_errors import cause, quiet_torch, torch_errors
from mobile_runtime.support.wording import choices
from mobile_runtime.worker.engines import Source, load_engine


@dataclass(frozen=True)
class SampleInfo:
    method: str
    index: int
    name: str | None = None
    note: str | None = None


class LoadedModel:
    """What `load` returns."""

    def __init__(self, path: PathLike) -> None:
        bundle = find_bundle(path)  # before torch is imported, so that a wrong path fails at once
        file = model_file(path)
        self.path, self._plans = bundle.path, plans_of(file)
        self._engine = load_engine(Source(file.path, file.engine, data=file.data))
        self._methods: dict[str, tuple[Method, int]] = {}
        self.samples: list[SampleInfo] = []
        info = self._engine.info()
        for method in bundle.manifest.methods or [Method(name, opaque=True) for name in info]:
            texts = [(sample.name, sample.note) for sample in method.samples]
            if method.opaque:
                count = bundle.upstream_counts.get(method.name) or self._engine.count(method.name)
                notes = info.get(method.name, [])
                texts = [(None, notes[i] if len(notes) == count else None) for i in range(count)]
            self._methods[method.name] = method, len(texts)
            self.samples += [SampleInfo(method.name, i, *text) for i, text in enumerate(texts)]
        if not self.samples:
            raise no_samples(self.path)

    def inputs(self, method: str = "forward", sample: int | str = 0) -> tuple[Any, ...]:
        """A fresh tuple of arguments for one sample, chosen by name or by index."""
        if method not in self._methods:
            raise NotFoundError(
                f"{self.path} has no samples for {method!r}. {choices(method, self._methods)}"
            )
        owner, count = self._methods[method]
        index = sample_index(owner, count, sample)
        try:
            with quiet_torch():
                arguments = self._engine.inputs(method, index)
        except torch_errors() as error:
            place = owner.place(index)
            raise ModelError(f"{self.path} cannot regenerate {place}: {cause(error)}.") from error
        plan = self._plans.get(method)
        return filled(plan.arguments, arguments) if plan else arguments


def load(path: PathLike) -> LoadedModel:
    """Open a bundled model: lite, full TorchScript or ExecuTorch, bundled by us or by upstream."""
    return LoadedModel(path)
