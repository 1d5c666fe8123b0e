"""Compares a model's samples and checks with its baseline's, so a change cannot pick its own."""

from collections.abc import Iterator
from dataclasses import replace

from bundler.gate.versions import Version
from mobile_runtime.api import surviving
from mobile_runtime.formats import Bundle
from mobile_runtime.manifest import CheckId, CheckOptions, Key, StoredSample
from mobile_runtime.verdicts import Reason, reason

_TOLERANCES = ("rtol", "atol", "outliers")
_RESTORE = "To restore them, run `model-bundler add` with `--from BASELINE --replace`."


def matched(old: Version, new: Version) -> dict[Key, Key | None]:
    same_runtime = old.format.runtime == new.format.runtime
    return surviving(old.bundle.manifest, new.bundle.manifest, by_inputs=same_runtime)


def sample_reasons(old: Version, new: Version) -> Iterator[Reason]:
    before, after, pairs = old.bundle.manifest, new.bundle.manifest, matched(old, new)
    for key in before.runnable():
        place = before.place(key)
        if kept := pairs.get(key):
            if change := _check_change(before.sample(key), after.sample(kept)):
                yield reason("check-changed", f"The check of {place} was changed: {change}.")
        elif key in pairs:
            yield reason("sample-changed", f"The inputs of {place} were changed. {_RESTORE}")
        else:
            yield reason("sample-removed", f"The sample {place} was removed. {_RESTORE}")
    for method in before.methods:
        if method.opaque and _count(new.bundle, method.name) < _count(old.bundle, method.name):
            yield reason("sample-removed", f"{method.name} has fewer samples. {_RESTORE}")


def own_check_reasons(old: Version, new: Version, *, gate_has_check: bool) -> Iterator[Reason]:
    """Yield a reason for each check or tolerance that the new model's own samples set.

    This is for a baseline without samples, where a model could otherwise choose its own limits.
    """
    manifest = new.bundle.manifest
    for key in manifest.runnable():
        options = manifest.sample(key).check_options
        own = replace(options, checks=()) if gate_has_check else options
        if _settings(own) != _settings(CheckOptions()):
            yield reason(
                "check-changed",
                f"{old.label} has no samples, so {manifest.place(key)} sets its own check: "
                f"{_settings(own)}. Give the gate a `check`, and the sample no tolerance.",
            )


def _count(bundle: Bundle, name: str) -> int:
    """Count samples that upstream's code bundled. Where the file hides their number, it is 1."""
    method = bundle.manifest.by_name.get(name)
    return len(bundle.indices(method) or [None]) if method else 0


def _check_change(old: StoredSample, new: StoredSample) -> str | None:
    """Say how a check differs, unless it is plainly no looser than it was."""
    before, after = old.check_options, new.check_options
    for name in _TOLERANCES:
        then, now = getattr(before, name), getattr(after, name)
        if then is not None and now is not None and now <= then:
            after = replace(after, **{name: then})
    if _settings(before) != _settings(after):
        return f"it was {_settings(before)}, and is {_settings(new.check_options)}"
    if lost := sorted(_outputs(old, with_values=True) & _outputs(new, with_values=False)):
        return f"the values of output{lost[0]} are no longer recorded"
    if _outputs(old, with_values=True) and not (new.expectation and new.expectation.outputs):
        return "its outputs are no longer recorded"
    return None


def _settings(options: CheckOptions) -> str:
    tolerances = ((name, getattr(options, name)) for name in _TOLERANCES)
    given = [f"{name} {value}" for name, value in tolerances if value is not None]
    return " with ".join([*sorted(options.checks), *given]) or "the default"


def _outputs(sample: StoredSample, *, with_values: bool) -> set[str]:
    outputs = sample.expectation.outputs if sample.expectation else ()
    return {
        x.path for x in outputs if (x.check is not CheckId.SHAPE or any(x.checks)) == with_values
    }
