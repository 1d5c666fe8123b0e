"""Holds a model's methods to what an app that was written for its baseline relies on."""

import itertools
import re
from collections.abc import Iterator

from bundler.gate.versions import Version
from mobile_runtime.formats import Signature
from mobile_runtime.verdicts import Reason, reason

# Names of classes and constants, which torch numbers anew with each export.
_NUMBERED = re.compile(r"__torch__[\w.]*|CONSTANTS\.c\d+")


def method_reasons(old: Version, new: Version) -> Iterator[Reason]:
    if old.format != new.format:  # which keep different sets of a module's methods
        return
    if old.bundle.manifest.self_test and not new.bundle.manifest.self_test:
        yield reason("method-removed", "Its self-test was removed. Add it with `add --self-test`.")
    for name in _public(old):
        if name not in new.signatures:
            yield reason("method-removed", f"The method {name} was removed.")
            continue
        before, after = old.signatures[name], new.signatures[name]
        if _breaks_calls(before, after):
            yield reason("method-changed", f"{before} is now {after}.")
        was, returns = old.results.get(name), new.results.get(name)
        if was and returns and _plain(was) != _plain(returns):
            yield reason("method-changed", f"{name} returned {was}, and returns {returns}.")
        then, now = (", ".join(map(str, x.metadata.get(name, ()))) for x in (old, new))
        if then and then != now:
            yield reason(
                "changed-answers", f"{name}() gave {then}, and gives {now or 'no number'}."
            )


def uncompared(old: Version, new: Version) -> list[str]:
    """Return the methods without arguments that nothing checks. `verify` names the others."""
    sampled = (old if old.has_samples else new).bundle.manifest.called_methods
    return [
        name
        for name in _public(new)
        if not (new.signatures[name].parameters or name in sampled or old.metadata.get(name))
    ]


def _public(model: Version) -> list[str]:
    """Full TorchScript also keeps every helper, and does not tell which are meant for apps."""
    return [x for x in model.signatures if model.format.for_phones and not x.startswith("_")]


def _breaks_calls(old: Signature, new: Signature) -> bool:
    """Samples have their defaults filled in, so running them would not show one that changed."""
    for then, now in itertools.zip_longest(old.parameters, new.parameters):
        if now is None or (then is None and now.default is None):
            return True
        if then and then.default is not None and _plain(then.default) != _plain(now.default):
            return True
    return False


def _plain(code: object) -> str:
    return _NUMBERED.sub("_", str(code))
