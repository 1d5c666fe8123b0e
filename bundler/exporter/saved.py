"""Verifies an export as it will be saved, since saving and the lite interpreter can change it."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bundler.api.add import add
from bundler.api.addition import Added, Addition
from bundler.api.draft_run import check_outputs
from bundler.api.save import save
from bundler.targets.executorch.program import Program
from bundler.targets.table import suffix_of
from inflaters.errors import CheckError, ModelError
from mobile_runtime.formats import ModelInfo, open_model
from mobile_runtime.host import Executor, InProcess, Job, OnDevice, Subject
from mobile_runtime.support import DEFAULT_TIMEOUT, silent
from mobile_runtime.verdicts import Reason, Verdict


class _UnsavableError(ModelError):
    """The format cannot hold the model."""


def write_verified(model: Any, output: str, options: Mapping[str, Any]) -> Added:
    """Write the model once its file passes. `options` are fields of an `Addition`."""
    with _saved(model, suffix_of(output)) as saved:
        addition = Addition(saved, output, name=output, **options)
        reasons = []
        if not isinstance(model, Program):  # which was checked as a file already
            reasons = _verify(saved, OnDevice(), addition.libraries, addition.timeout)
        added = add(addition, silent)
        added.keys = list(saved.bundle.manifest.samples())
    added.reasons += Verdict.of(reasons, addition.allow).reasons
    return added


def verify_on_lite(module: Any) -> None:
    """Verify TorchScript as a .ptl. If that cannot hold it, `save` will say so when asked."""
    with contextlib.suppress(_UnsavableError), _saved(module, ".ptl") as saved:
        _verify(saved, InProcess())


@contextlib.contextmanager
def _saved(model: Any, suffix: str) -> Iterator[ModelInfo]:
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        path = Path(folder, f"export{suffix}")
        try:
            save(model, path)
        except ModelError as error:
            raise _UnsavableError(str(error)) from error
        with open_model(path) as saved:
            yield saved


def _verify(
    saved: ModelInfo,
    executor: Executor,
    libraries: tuple[str, ...] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> list[Reason]:
    """Raise on a wrong answer. Return the faults, which recording has already allowed."""
    subject = Subject.of(saved)
    job = Job.of(subject, libraries=libraries, timeout=timeout)
    results, _, faults = check_outputs(executor, job.running(list(subject.manifest.samples())))
    for result in results:
        if not result.ok:
            raise CheckError(
                f"Once saved, {result.place} gives {result.status}: {result.detail}. "
                "So nothing was written. Try another format or --mode."
            )
    return faults
