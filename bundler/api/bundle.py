"""`bundle` and `strip`. torch is imported when one of them is called, and not before."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from bundler.support.notices import warn
from bundler.support.progress import progress_bar
from bundler.support.samples import Sample, Samples, by_method
from bundler.targets.executorch.program import as_program
from inflaters.errors import InvalidValueError
from inflaters.packing import Packer
from inflaters.plugins import Inflater
from mobile_runtime.manifest.model import CheckOptions
from mobile_runtime.support.progress import Progress

if TYPE_CHECKING:
    from bundler.targets.draft import Draft

DEFAULT_LIMIT = 4096


def bundle(
    model: Any,
    samples: Samples,
    *,
    expect: Literal["fingerprint", "full"] | None = "fingerprint",
    rtol: float | None = None,
    atol: float | None = None,
    limit: int | None = DEFAULT_LIMIT,
    inflaters: Sequence[Inflater] = (),
    compressed: bool = True,
) -> Any:
    """Return a copy of `model` that carries `samples`, in place of any that it had.

    model: a ScriptModule, an ExecuTorch program, or the path of either. Extra files are kept.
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
    validate_options(expect, rtol=rtol, atol=atol, limit=limit)
    methods = by_method(samples)
    with progress_bar(sum(map(len, methods.values())) * (2 if expect else 1)) as progress:
        draft = new_draft(model, limit, inflaters, compressed, progress)
        notes = filled(
            draft, methods, CheckOptions(expect == "full", rtol, atol), progress, run=bool(expect)
        )
    for note in notes:
        warn(note)
    return draft.model()


def new_draft(
    model: Any,
    limit: int | None,
    inflaters: Sequence[Inflater],
    compressed: bool,
    progress: Progress,
) -> "Draft":
    from bundler.targets.executorch.draft import ProgramDraft
    from bundler.targets.torchscript.copies import as_module
    from bundler.targets.torchscript.draft import ScriptDraft

    if program := as_program(model):
        return ProgramDraft(program, Packer(limit, inflaters, compressed=False), progress)
    return ScriptDraft(as_module(model), Packer(limit, inflaters, compressed=compressed), progress)


def filled(
    draft: "Draft",
    samples: Mapping[str, list[Sample]],
    check_options: CheckOptions,
    progress: Progress,
    *,
    run: bool = True,
) -> list[str]:
    """Give `draft` its samples and their outputs. Returns what to warn of."""
    from bundler.api.trying import Trying
    from bundler.targets.torchscript.draft import ScriptDraft
    from bundler.targets.torchscript.rehearsal import rehearse

    for name, rows in samples.items():
        draft.add(name, rows, check_options=[check_options] * len(rows))
    draft.attach()
    notes: list[str] = []
    if run and isinstance(draft, ScriptDraft):
        manifest, notes = rehearse(draft.module, draft.manifest, progress)
        draft.store(manifest)
    elif run:  # ExecuTorch aborts on some mistakes, so not in this process
        notes = Trying(".pte", draft.model().name, progress).run(
            draft, list(draft.manifest.samples())
        )
    return [*draft.notes, *notes]


def strip(model: Any) -> Any:
    """Return a copy of `model` without its bundle, whether ours or upstream's."""
    if program := as_program(model):
        return program.stripped()
    from bundler.targets.torchscript.copies import as_module, bare_copy

    return bare_copy(as_module(model))


def validate_options(expect: object, **amounts: object) -> None:
    if expect not in ("fingerprint", "full", None):
        raise InvalidValueError(f'expect must be "fingerprint", "full" or None, not {expect!r}.')
    for name, amount in amounts.items():
        if amount is not None and not (isinstance(amount, int | float) and 0 <= amount < math.inf):
            raise InvalidValueError(f"{name} must be a number from 0 up, or None, not {amount!r}.")
