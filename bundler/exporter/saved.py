"""Verifies an export as it will be saved, since saving and the lite interpreter can change it."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

from bundler.api.draft_run import check_outputs
from bundler.api.save import save
from inflaters.errors import CheckError, ModelError
from mobile_runtime.formats import open_model
from mobile_runtime.host import Executor, InProcess, Job, Subject
from mobile_runtime.manifest import Key
from mobile_runtime.support import DEFAULT_TIMEOUT, sample_place


class _UnsavableError(ModelError):
    """The format cannot hold the model."""


def verify_saved(
    model: Any,
    suffix: str,
    executor: Executor,
    libraries: tuple[str, ...] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> list[Key]:
    """Save the model to a temporary file of that suffix, verify that, and return its samples."""
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        path = Path(folder, f"export{suffix}")
        try:
            save(model, path)
        except ModelError as error:
            raise _UnsavableError(str(error)) from error
        with open_model(path) as saved:
            subject = Subject.of(saved)
            keys = list(subject.manifest.samples())
            job = Job.of(subject, libraries=libraries, timeout=timeout).running(keys)
            results, _ = check_outputs(executor, job)
    for result in results:
        if not result.ok:
            raise CheckError(
                f"Once saved, {sample_place(result.method, result.sample)} gives {result.status}: "
                f"{result.detail}. So nothing was written. Try another format or --mode."
            )
    return keys


def verify_on_lite(module: Any) -> None:
    """Verify TorchScript as a .ptl. If that cannot hold it, `save` will say so when asked."""
    with contextlib.suppress(_UnsavableError):
        verify_saved(module, ".ptl", InProcess())
