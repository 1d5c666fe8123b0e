"""Prepares any kind of model so that the values of its layers can be read."""

import contextlib
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import cast

import torch

from bundler.layers.eager import TracedModule
from bundler.layers.pte import traced_program
from bundler.layers.torchscript import traced_script
from bundler.layers.traces import Opener, Session, Traced
from bundler.support.temporary import shown_as
from inflaters.errors import NotFoundError
from mobile_runtime.api import local_session
from mobile_runtime.formats import ModelInfo
from mobile_runtime.formats.executorch import ProgramInfo
from mobile_runtime.formats.torchscript import ScriptInfo
from mobile_runtime.host import Job, Subject
from mobile_runtime.support import no_method

Reference = ModelInfo | torch.nn.Module | torch.export.ExportedProgram
Keywords = Mapping[str, Sequence[str]]


def here(model: ModelInfo) -> AbstractContextManager[Session]:
    return local_session(Job((Subject.of(model),)))


def keywords_of(model: ModelInfo) -> Keywords:
    """Return the arguments that each method was exported to take by name."""
    plans = model.container.plans if isinstance(model, ProgramInfo) else {}
    return {name: plan.keywords for name, plan in plans.items()}


@contextlib.contextmanager
def traced(
    model: Reference, methods: Collection[str], opener: Opener, *, keywords: Keywords | None = None
) -> Iterator[Traced]:
    """Yield `model` ready for tracing. A file is copied, and runs in the session from `opener`.

    Pass `keywords` only for a reference: those of the model that it is compared with.
    """
    if not isinstance(model, ModelInfo):
        yield TracedModule(model, keywords or {})
        return
    model.check_is_model()
    model.check_intact()
    for name in sorted(set(methods) - set(model.signatures)):
        raise NotFoundError(no_method(model.path, name, model.signatures))
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        copy, cut = Path(folder, "tapped"), keywords is not None
        with (
            shown_as(copy, f"the instrumented copy of {model.path}"),
            traced_program(model, methods, copy, opener, cut=cut)
            if isinstance(model, ProgramInfo)
            else traced_script(cast(ScriptInfo, model), methods, copy, opener, cut=cut) as ready,
        ):
            yield ready
