"""Takes one model through every step of its gate."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bundler.gate import runs
from bundler.gate.config import GateConfig
from bundler.gate.methods import method_reasons, uncompared
from bundler.gate.pairing import Pair
from bundler.gate.reasons import reason
from bundler.gate.records import GatedModel, Reason
from bundler.gate.samples import matched, own_check_reasons, sample_reasons
from bundler.gate.sizes import weigh
from bundler.gate.versions import Version
from bundler.size.config import Rule
from inflaters.errors import Error
from mobile_runtime.support import Progress


def judge_pair(
    pair: Pair, config: GateConfig, rules: Sequence[Rule], progress: Progress
) -> GatedModel:
    new, old, reasons = pair.new, pair.old, list(pair.reasons)
    row = GatedModel(model=pair.path.as_posix(), state=pair.state, against=pair.against, ok=False)
    if new is None:
        return decided(row, reasons, config.allowed)
    verification, found = runs.verified(new, config, progress)
    reasons += found
    size = comparison = benchmark = None
    try:
        size, found = weigh(new, old, [config.rule, *rules], config.app)
        reasons += found
    except Error as error:
        reasons.append(reason("budget-unchecked", str(error)))
    is_changed = old is None or not new.is_same_model(old)
    notes = list(_notes(old, new)) if is_changed else []
    if old:
        reasons += method_reasons(old, new)
    if old and old.has_samples:
        reasons += sample_reasons(old, new)
    elif old and is_changed:
        reasons += own_check_reasons(old, new, gate_has_check=bool(config.checks))
    # Whatever kept a model with samples from running would keep it from being compared.
    can_run = verification is not None or (not new.has_samples and old and old.has_samples)
    if old and is_changed and can_run:
        comparison, found = runs.compared(old, new, config, progress)
        reasons += found
        if comparison is None and not found:
            notes.append("Its answers pass against the earlier model's. It cannot be timed here.")
    untimed = comparison is None or (old and old.has_samples and _added(old, new))
    if config.limits.has_bounds and is_changed and untimed and verification is not None:
        benchmark, found = runs.bounded(new, config, progress)
        reasons += found
    row = replace(
        row,
        verification=verification,
        size=size,
        comparison=comparison,
        benchmark=benchmark,
        notes=notes,
    )
    return decided(row, reasons, config.allowed)


def decided(row: GatedModel, reasons: Sequence[Reason], allowed: frozenset[str]) -> GatedModel:
    marked = [replace(one, allowed=one.kind in allowed) for one in dict.fromkeys(reasons)]
    marked.sort(key=lambda one: one.allowed)
    return replace(row, reasons=marked, ok=all(one.allowed for one in marked))


def _added(old: Version, new: Version) -> list[str]:
    manifest, kept = new.bundle.manifest, {*matched(old, new).values()}
    return [manifest.place(key) for key in manifest.runnable() if key not in kept]


def _notes(old: Version | None, new: Version) -> Iterator[str]:
    if not new.has_samples:
        return
    if old and not old.has_samples:
        none = "no samples and no companion" if new.companion else "no samples"
        yield f"{old.label} has {none}, so both ran on the new model's samples."
    elif old and (added := _added(old, new)):
        yield f"New samples were verified, and not compared: {', '.join(added)}."
    if old and (names := uncompared(old, new)):
        yield f"No sample calls {', '.join(names)}, so that is not compared."
