"""Protects the samples in an output file that a command would overwrite, as a snapshot test does.

A new sample with the same inputs is checked against the recorded answers, and keeps them. A sample
that would be lost stops the command.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from msgspec import structs

from bundler.api.addition import Addition
from bundler.api.kept import recorded_again
from bundler.support.text import first_few
from inflaters.errors import Error, InvalidValueError
from mobile_runtime.api import surviving
from mobile_runtime.checks import with_tolerances
from mobile_runtime.formats import Bundle, bundle_of, open_model, recognise
from mobile_runtime.host import Executor
from mobile_runtime.manifest import Key, Label, Manifest, StoredSample
from mobile_runtime.support import is_same_file, reading
from mobile_runtime.verdicts import Reason, Verdict, VerdictError, reason

_HEAD_BYTES = 32
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Existing:
    """The expected outputs already on disk, which new samples with the same inputs must match."""

    manifest: Manifest  # the new one, with those answers in place
    keys: list[Key] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)  # losses that were allowed

    def samples_of(self, key: Key) -> dict[Key, StoredSample]:
        """Return a sample, or every step of a scenario."""
        keys = [own for own, _ in self.manifest.steps(key)] or [key]
        return {own: self.manifest.sample(own) for own in keys}


def existing_samples(
    addition: Addition,
    manifest: Manifest,
    kept: Manifest,
    replaced: Collection[Label],
    executor: Executor,
) -> Existing:
    """Match the output file's samples, and those `replaced` by name, with the new ones.

    Raise if one would be lost, unless that is allowed.
    """
    found, reasons = Existing(manifest), list[Reason]()
    if replaced:
        places = {kept.by_label()[label] for label in replaced}
        pairs = {old: new for old, new in surviving(kept, manifest).items() if old in places}
        reasons += _clashes(kept, [key for key in places if not pairs.get(key)], addition)
        found = _with_answers(found, kept, pairs)
    if output := _output_bundle(addition):
        same_runtime = output.runtime == addition.model.format.runtime
        pairs = surviving(output.manifest, manifest) if same_runtime else {}
        losses = Verdict.of(_losses(output, pairs), addition.allow)
        if not losses.ok:
            raise VerdictError(losses.reasons, _refusal(addition, losses.failures))
        reasons += losses.reasons
        answers = _under_new_checks(addition, output, manifest, pairs, executor)
        found = _with_answers(found, answers, pairs)
    return replace(found, keys=list(dict.fromkeys(found.keys)), reasons=reasons)


def _output_bundle(addition: Addition) -> Bundle | None:
    """Return the bundle in the existing output file.

    Return None if there is none, if the command reads its samples anyway, or with --replace.
    """
    path, sources = addition.output, [addition.source.path] if addition.source else []
    sources += [] if addition.companion else [addition.model.path]
    is_source = any(is_same_file(source, path) for source in sources)
    if addition.replace_output or is_source or not os.path.isfile(path):
        return None
    with reading(path) as file:
        head = file.read(_HEAD_BYTES)
    try:
        return bundle_of(path) if recognise(head) or head.startswith(_LFS_POINTER) else None
    except Error as error:
        raise InvalidValueError(
            f"{error}\nSo its expected outputs cannot be checked. Pass --replace to overwrite it."
        ) from error


def _clashes(kept: Manifest, keys: Collection[Key], addition: Addition) -> Iterator[Reason]:
    for place in sorted(map(kept.place, keys)):
        if "sample-changed" not in addition.allow:
            raise InvalidValueError(
                f"Two samples are called {place}, and their inputs differ. Give the later one a "
                "name of its own, or pass --allow sample-changed to replace the earlier one."
            )
        yield structs.replace(reason("sample-changed", f"{place} was replaced."), allowed=True)


def _losses(output: Bundle, pairs: Mapping[Key, Key | None]) -> Iterator[Reason]:
    manifest = output.manifest
    for key in manifest.runnable():
        place = manifest.place(key)
        if key not in pairs:
            yield reason("sample-removed", f"{output.path} loses {place}.", sample=place)
        elif pairs[key] is None:
            message = f"{output.path} loses {place} to a sample with other inputs."
            yield reason("sample-changed", message, sample=place)
    for method in manifest.methods:
        if method.opaque:
            place = f"samples for {method.name}"
            yield reason("sample-removed", f"{output.path} loses its {place}.", sample=place)


def _refusal(addition: Addition, losses: Collection[Reason]) -> str:
    places = [str(one.sample) for one in losses]
    has_own = addition.model.bundle.manifest.methods and not addition.companion
    # Only `add` has --from, and it takes the place of any other samples to start from.
    can_keep = not (addition.name or addition.source or has_own)
    keep = f"Pass --from {addition.output} to keep them" if can_keep else "Name another file"
    return (
        f"{addition.output} has samples that this would drop: {first_few(places)}. "
        f"Nothing was written.\n{keep}, or pass --replace to drop all its samples and answers."
    )


def _under_new_checks(
    addition: Addition,
    output: Bundle,
    new: Manifest,
    pairs: Mapping[Key, Key | None],
    executor: Executor,
) -> Manifest:
    """Return the output file's manifest, recorded again for samples whose checks are changing."""
    old, changed = output.manifest, {}
    for then, now in pairs.items():
        sample, options = old.sample(then), new.sample(now).check_options if now else None
        if options and sample.expectation and options.checks != sample.check_options.checks:
            changed[then] = replace(sample, check_options=options)
    if not changed or addition.record_over_output:
        return old
    with open_model(output.path) as model:
        wanted = old.with_samples(changed)
        return recorded_again(executor, model, wanted, addition.libraries, addition.timeout) or old


def _with_answers(found: Existing, old: Manifest, pairs: Mapping[Key, Key | None]) -> Existing:
    """Return `found` with the expected outputs of `old` copied to the paired new samples."""
    manifest, changed, keys = found.manifest, dict[Key, StoredSample](), list(found.keys)
    for then, now in pairs.items():
        if now is None or not (answers := old.sample(then).expectation):
            continue
        for (_, before), (key, step) in zip(old.steps(then), manifest.steps(now), strict=True):
            if before.decoding and step.decoding:
                tokens = before.decoding.generated, before.decoding.count
                step = structs.replace(step, decoding=step.decoding.with_generated(*tokens))
            step = structs.replace(step, digests=before.digests)
            changed[key] = replace(manifest.sample(key), step=step)
        was, options = old.sample(then).check_options, manifest.sample(now).check_options
        if options != was:
            answers = with_tolerances(answers, options.rtol, options.atol, options.outliers)
        sample = changed.get(now) or manifest.sample(now)
        changed[now] = replace(sample, expectation=answers, check_options=was)
        keys.append(now)
    engine = manifest.quantized_engine or (old.quantized_engine if changed else "")
    return Existing(replace(manifest.with_samples(changed), quantized_engine=engine), keys)
