"""`bundle`, `strip` and `save`. torch is imported when one of them is called, and not before."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from bundler.notices import warn
from bundler.progress import progress
from bundler.samples import Samples, by_method
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.packing import Packer
from inflaters.plugins import Inflater
from mobile_runtime.files import MODEL_SUFFIXES, PathLike, as_path, check_writable, replacing
from mobile_runtime.manifest.model import Wish

if TYPE_CHECKING:
    from bundler.targets.torchscript.copies import Model
    from bundler.targets.torchscript.private import Module

DEFAULT_LIMIT = 4096


def bundle(
    model: Model,
    samples: Samples,
    *,
    expect: Literal["fingerprint", "full"] | None = "fingerprint",
    rtol: float | None = None,
    atol: float | None = None,
    limit: int | None = DEFAULT_LIMIT,
    inflaters: Sequence[Inflater] = (),
    compressed: bool = True,
) -> Module:
    """Return a copy of `model` that carries `samples`, in place of any that it had.

    model: a ScriptModule, or the path of one, whose extra files are then kept.
    samples: a list for `forward`, or a dict of lists by method. Each sample is a tuple of
        arguments or a `Sample`.
    expect: how outputs are recorded. With None, the model is not run.
    rtol, atol: an output passes while its distance from the recorded one is at most
        `rtol * norm + atol * sqrt(elements)`. The defaults follow the model's precision.
    limit: the most bytes that one plain tensor may store, or None for no limit.
    inflaters: your own, to try beside the built-in and the registered ones.
    compressed: whether the payload will be deflated, as `save` does. Pass False if you will
        save with torch's own functions, so that recipes are chosen by their raw size.
    """
    _check_options(expect, rtol=rtol, atol=atol, limit=limit)
    methods = by_method(samples)
    from bundler.targets.torchscript.copies import as_module
    from bundler.targets.torchscript.draft import Draft
    from bundler.targets.torchscript.rehearsal import rehearse

    notices: list[str] = []
    with progress(sum(map(len, methods.values())) * (2 if expect else 1)) as step:
        draft = Draft(as_module(model), Packer(limit, inflaters, compressed=compressed), step)
        for name, rows in methods.items():
            draft.add(name, rows, wishes=[Wish(expect == "full", rtol, atol)] * len(rows))
        manifest = draft.attach()
        if expect:
            manifest, notices = rehearse(draft.module, manifest, step)
            draft.store(manifest)
    for notice in [*draft.notices(), *notices]:
        warn(notice)
    return draft.module


def strip(model: Model) -> Module:
    """Return a copy of `model` without its bundle, whether ours or upstream's."""
    from bundler.targets.torchscript.copies import as_module, bare_copy

    return bare_copy(as_module(model))


def save(
    model: Model,
    path: PathLike,
    *,
    debug: bool = False,
    extra_files: Mapping[str, str | bytes] | None = None,
) -> None:
    """Write `model` for the lite interpreter (.ptl) or for full TorchScript (.pt).

    debug: keep the source records that tracebacks use. They hold paths and comments.
    extra_files: added to those that the model was loaded with, as in `torch.jit.save`.
    """
    lite = wants_lite(path)
    added = _as_files(extra_files or {})
    from bundler.targets.torchscript import archive, copies, private

    module = copies.as_module(model)
    stock = private.serialise(module, lite=lite)
    with replacing(path) as file:
        archive.rewrite(stock, file, copies.EXTRA_FILES.get(module, {}) | added, debug)
        if lite:  # torch's exporter writes some files that its interpreter then refuses
            file.flush()
            private.check_loads_in_lite(os.fspath(file.name))


def check_output(path: PathLike) -> None:
    """Find a mistake in what `save` will be given before the work is done."""
    wants_lite(path)
    check_writable(path)


def wants_lite(path: PathLike) -> bool:
    suffix = as_path(path).suffix.lower()
    if suffix not in MODEL_SUFFIXES:
        raise InvalidValueError(
            f"Cannot tell which format {os.fspath(path)} should have. "
            "End its name in .ptl for the lite interpreter, or .pt for full TorchScript."
        )
    return suffix == ".ptl"


def _as_files(files: Mapping[str, str | bytes]) -> dict[str, bytes]:
    if not isinstance(files, Mapping):
        raise InvalidTypeError("extra_files must be a dict from names to their content.")
    for name, content in files.items():
        if not isinstance(name, str) or not isinstance(content, str | bytes):
            raise InvalidTypeError(f"extra_files[{name!r}] needs a str as name, and str or bytes.")
    return {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}


def _check_options(expect: object, **amounts: object) -> None:
    if expect not in ("fingerprint", "full", None):
        raise InvalidValueError(f'expect must be "fingerprint", "full" or None, not {expect!r}.')
    for name, amount in amounts.items():
        if amount is not None and not (isinstance(amount, int | float) and 0 <= amount < math.inf):
            raise InvalidValueError(f"{name} must be a number from 0 up, or None, not {amount!r}.")
