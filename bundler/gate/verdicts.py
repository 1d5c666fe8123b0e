"""Takes one model through every step of its gate."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bundler.gate.config import GateConfig
from bundler.gate.pairing import Pairing
from bundler.gate.records import GatedModel
from bundler.gate.samples import matched, own_check_reasons, sample_reasons
from bundler.gate.steps import Steps
from bundler.gate.versions import Version
from bundler.size.rules import Rule
from mobile_runtime.support import Progress
from mobile_runtime.verdicts import Reason, Verdict


def judge_pair(
    pair: Pairing, config: GateConfig, rules: Sequence[Rule], progress: Progress
) -> GatedModel:
    new, old, allowed = pair.new, pair.old, config.allowed(pair.path)
    row = GatedModel(model=pair.path.as_posix(), state=pair.state, against=pair.against, ok=False)
    if new is None:
        return decided(row, pair.reasons, allowed)
    run, reasons = Steps(new, old, config, allowed, progress), list(pair.reasons)
    row = replace(row, verification=run.verify(), size=run.measure([config.rule, *rules]))
    is_changed = old is None or not new.is_same_model(old)
    if old and is_changed:
        run.check_self_test(old)
    if old and old.has_samples:
        reasons += sample_reasons(old, new)
    elif old and is_changed:
        reasons += own_check_reasons(old, new, gate_has_check=bool(config.checks))
    # Whatever kept a model with samples from running would keep it from being compared.
    ran = row.verification is not None
    notes, timed = list(_notes(old, new)) if is_changed else [], False
    if old and is_changed and (ran or (not new.has_samples and (old.has_samples or config.data))):
        timed = config.is_timed and not _has_same_speed(old, new, config)
        if config.is_timed and not timed:
            notes.append("Only its samples changed, so it was not timed against its baseline.")
        row = replace(row, comparison=run.compare(old, timed=timed))
    if old and is_changed and row.comparison is None:
        run.check_interface(old)
    has_untimed = is_changed and not (timed and row.comparison is not None)
    has_new_samples = old and old.has_samples and _added(old, new)
    if config.limits.bounds and ran and (has_untimed or has_new_samples):
        row = replace(row, benchmark=run.benchmark())
    row = replace(row, notes=notes)
    return decided(row, [*reasons, *run.reasons], allowed)


def decided(row: GatedModel, reasons: Sequence[Reason], allowed: frozenset[str]) -> GatedModel:
    verdict = Verdict.of(reasons, allowed)
    return replace(row, reasons=verdict.reasons, ok=verdict.ok)


def _has_same_speed(old: Version, new: Version, config: GateConfig) -> bool:
    """Return whether timing the two together could tell the gate's limits nothing.

    A bound such as 20 ms is then checked on the new model alone, which needs samples of its own.
    """
    if config.limits_loading or (config.limits.bounds and not new.has_samples):
        return False
    return new.differs_only_in_samples(old)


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
