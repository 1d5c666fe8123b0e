"""Writes a model to a file."""

from collections.abc import Mapping
from typing import Any

from bundler.targets.table import check_output, open_target, spare_companion, suffix_of
from inflaters.errors import InvalidTypeError
from mobile_runtime.formats import is_companion
from mobile_runtime.support import PathLike, locked


def save(
    model: Any,
    path: PathLike,
    *,
    debug: bool = False,
    extra_files: Mapping[str, str | bytes] | None = None,
) -> None:
    """Save `model` as ExecuTorch (.pte), lite interpreter (.ptl) or full TorchScript (.pt).

    debug: keep the source records that tracebacks use. They hold paths and comments.
    extra_files: added to those that the model was loaded with, as in `torch.jit.save`.
    """
    added = _as_files(extra_files or {})
    suffix_of(path)
    with locked(path), open_target(model) as (kind, target):
        check_output(path, kind)
        if is_companion(path) and not target.model.is_companion:  # which saves a module to tell
            spare_companion(path)
        target.save(path, debug=debug, extra_files=added)


def _as_files(files: Mapping[str, str | bytes]) -> dict[str, bytes]:
    if not isinstance(files, Mapping):
        raise InvalidTypeError("extra_files must be a dict from names to their content.")
    for name, content in files.items():
        if not isinstance(name, str) or not isinstance(content, str | bytes):
            raise InvalidTypeError(f"extra_files[{name!r}] needs a str as name, and str or bytes.")
    return {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
