"""Runs `verify` or `bench` on several models, so that an error in one does not stop the others."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from bundler.cli.common import F, limit_option
from bundler.support.patterns import expand, is_pattern
from inflaters.errors import Error, MissingFileError
from mobile_runtime.support import Progress
from mobile_runtime.wire import Batch, Benchmark, Verification

Work = Callable[..., Verification | Benchmark | Batch]


def models_argument(command: F) -> F:
    argument = click.argument("model", nargs=-1, required=True, metavar="MODEL...")
    return argument(limit_option(command))


def model_paths(names: Sequence[str]) -> list[str]:
    """Expand patterns, and drop duplicates. A name that matches nothing stays, to fail later."""
    paths: dict[str, str] = {}
    for name in names:
        found = [name]
        with contextlib.suppress(MissingFileError):
            found = list(map(str, expand(name, Path()))) if _is_glob(name) else found
        for path in found:
            paths.setdefault(os.path.abspath(path), path)
    return list(paths.values())


def for_each(names: Sequence[str], work: Work) -> Work:
    """Return a function that calls `work(path, **options)` for every model.

    One plain name gives that model's own result or error. Several, or a pattern, give a batch,
    so that the shape of the JSON does not depend on how many files a pattern finds.
    """

    def run(progress: Progress, **options: Any) -> Verification | Benchmark | Batch:
        if len(names) == 1 and not _is_glob(names[0]):
            return work(names[0], progress=progress, **options)
        from mobile_runtime.host import shared_imports

        with shared_imports():
            return run_all(progress, options)

    def run_all(progress: Progress, options: dict[str, Any]) -> Batch:
        from mobile_runtime.api import model_failure

        models, failures = [], []
        for path in model_paths(names):
            try:
                if _is_glob(path):
                    expand(path, Path())  # to say that it matches nothing
                result = work(path, progress=_naming(path, progress), **options)
            except Error as error:
                failures.append(model_failure(path, error))
                continue
            models += result.models if isinstance(result, Batch) else [result]
            failures += result.failures if isinstance(result, Batch) else []
        return Batch.of(models, failures)

    return run


def _is_glob(name: str) -> bool:
    return is_pattern(name) and not os.path.exists(name)


def _naming(path: str, progress: Progress) -> Progress:
    return lambda step: progress(f"{path}: {step}")
