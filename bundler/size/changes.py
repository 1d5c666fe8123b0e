"""Compares two size measurements, part by part."""

from bundler.size.parts import backends_in
from bundler.size.records import Change, Difference, Snapshot


def difference(old: Snapshot, new: Snapshot, against: str) -> Difference:
    changes = []
    for part in old.parts | new.parts:
        before, after = old.parts.get(part), new.parts.get(part)
        renumbered = part in old.substance and old.substance[part] == new.substance.get(part)
        if before != after and not renumbered:
            growth = (after or 0) - (before or 0)
            changes.append(Change(part=part, old=before, new=after, growth=growth))
    had, has = ({*size.operators, *size.sample_operators} for size in (old, new))
    if any("." in name for name in had) != any("." in name for name in has):
        had, has = ({name.partition(".")[0] for name in side} for side in (had, has))  # .pt, .ptl
    return Difference(
        against=against,
        old_total=old.total,
        old_download=old.download,
        changes=sorted(changes, key=lambda change: (-abs(change.growth), change.part)),
        renumbering=new.total - old.total - sum(change.growth for change in changes),
        new_operators=sorted(has - had),
        removed_operators=sorted(had - has),
        new_backends=sorted({*backends_in(new.parts)} - {*backends_in(old.parts)}),
    )
