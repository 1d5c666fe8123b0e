"""A bundled model in the caller's own process."""

from dataclasses import dataclass
from typing import Any

from inflaters.errors import ModelError, NotFoundError
from mobile_runtime.api.weights import weights_reasons
from mobile_runtime.formats.bundles import no_samples, sample_index
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.formats.table import open_model
from mobile_runtime.manifest.model import Method
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.torch_messages import cause, quiet_torch, torch_errors
from mobile_runtime.support.wording import choices
from mobile_runtime.verdicts import Allow, Verdict, VerdictError, parse_allowed
from mobile_runtime.worker.engines.base import LoadError


@dataclass(frozen=True)
class SampleInfo:
    method: str
    index: int
    name: str | None = None
    note: str | None = None


class LoadedModel:
    """A model loaded in this process. `samples` lists its samples, and `inputs` gives one."""

    def __init__(self, model: ModelInfo) -> None:
        bundle, file = model.bundle, model.for_worker  # so that damage fails before torch loads
        from mobile_runtime.worker.engines.table import ENGINES

        try:
            self._loaded = ENGINES[file.engine].load(file)
        except LoadError as error:
            raise model.load_error(model.path, error.reason) from error
        self.path, self._nesting = model.path, model.argument_nesting()
        self._methods: dict[str, tuple[Method, int]] = {}
        self.samples: list[SampleInfo] = []
        info = self._loaded.methods_with_samples()
        for method in bundle.manifest.methods or [Method(name, opaque=True) for name in info]:
            texts = [(sample.name, sample.note) for sample in method.samples[: method.count]]
            if method.opaque:
                count = len(bundle.indices(method) or ()) or self._loaded.count(method.name)
                notes = info.get(method.name, [])
                texts = [(None, notes[i] if len(notes) == count else None) for i in range(count)]
            self._methods[method.name] = method, len(texts)
            self.samples += [SampleInfo(method.name, i, *text) for i, text in enumerate(texts)]
        if not self.samples and not bundle.manifest.scenarios:
            raise no_samples(self.path)

    def inputs(self, method: str = "forward", sample: int | str = 0) -> tuple[Any, ...]:
        """Return a fresh tuple of arguments for one sample, chosen by name or by index."""
        if method not in self._methods:
            raise NotFoundError(
                f"{self.path} has no samples for {method!r}. {choices(method, self._methods)}"
            )
        owner, count = self._methods[method]
        index = sample_index(owner, count, sample)
        try:
            with quiet_torch():
                arguments = self._loaded.inputs(method, index)
        except torch_errors() as error:
            place = owner.place(index)
            raise ModelError(f"{self.path} cannot regenerate {place}: {cause(error)}.") from error
        return self._nesting.get(method, tuple)(arguments)


def load(path: PathLike, *, allow: Allow = ()) -> LoadedModel:
    """Load a .pte, .ptl or .pt with samples into this process, to list them and get their inputs.

    Inputs from `torch.utils.bundled_inputs` count as samples too.

    allow: "changed-weights" accepts other .ptd files than those that it got its samples with.
    """
    allowed = parse_allowed(allow)
    with open_model(path) as model:
        verdict = Verdict.of(weights_reasons(model), allowed)
        if not verdict.ok:
            advice = 'To load it as it is, pass allow="changed-weights".'
            raise VerdictError(
                verdict.reasons, f"{verdict.reasons[0].message} {advice}", advise=False
            )
        return LoadedModel(model)
