"""`add --app` and `--ops-allowed`: limits a bundle to the operators that one runtime has.

Only recipes change, and never values, so recorded outputs and checksums stay true.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from msgspec import structs

from bundler.api.draft_run import written
from bundler.size.allowed import Allowed
from bundler.size.measuring import measure
from bundler.targets.base import Target
from bundler.targets.table import kind_of, suffix_of
from inflaters import recipes
from inflaters.costs import Costs
from inflaters.deflate import deflated_size
from inflaters.errors import InvalidValueError
from inflaters.restricting import runnable
from inflaters.tensors import TensorRecipe
from inflaters.units import format_bytes
from mobile_runtime.formats import MODEL_FORMATS
from mobile_runtime.manifest import Manifest, Value
from mobile_runtime.support import Progress, counted

_NAMED = 5


def restrict(target: Target, allowed: Allowed, output: str) -> None:
    """Limit the operators that `target` may use. Raise if the model itself needs others."""
    model, suffix = target.model, kind_of(target.model).phone_suffix
    if not model.format.for_phones and suffix_of(output) != suffix:
        raise InvalidValueError(
            f"{output} would be full TorchScript, which hides overloads and some operators, so it "
            f"cannot be checked against {allowed}. Write a {suffix}."
        )
    size = measure(model.path, download=False)
    # Full TorchScript shows its operators only once it is written, and the samples may yet change.
    own = size.operators if model.format.for_phones else []
    allowed.check(structs.replace(size, operators=own, sample_operators=[]))
    target.notes |= dict.fromkeys(allowed.notes(size))
    kind = next(name for name, known in MODEL_FORMATS.items() if known.suffix == suffix)
    target.allows = functools.partial(allowed.allows, kind=kind)


def restricted(target: Target, manifest: Manifest, progress: Progress) -> Manifest:
    """Return the manifest with recipes that use only allowed operators, where possible."""
    costs = Costs(
        target.deflates,
        target.costs(len(manifest.samples())),
        runs=lambda recipe: all(map(target.allows, target.least_operators(recipe))),
    )
    for_tensor = functools.cache(functools.partial(runnable, costs=costs))

    def rebuilt(value: Value) -> Value:
        tensor = value.tensor and for_tensor(value.tensor)
        return replace(value, tensor=tensor, items=tuple(map(rebuilt, value.items)))

    samples = {}
    for key, sample in manifest.samples().items():
        progress(f"Packing {manifest.place(key)}")
        samples[key] = replace(sample, arguments=tuple(map(rebuilt, sample.arguments)))
    return manifest.with_samples(samples)


def check_finished(target: Target, manifest: Manifest, allowed: Allowed, output: str) -> None:
    """Write the file to a temporary folder, and raise if any method needs a forbidden operator."""
    with written(target, manifest, suffix_of(output)) as path:
        allowed.check(measure(path, download=False), self_test=manifest.self_test)


def cost_notes(target: Target, free: Manifest, held: Manifest, allowed: Allowed) -> Iterator[str]:
    """Yield notes on how much more the restricted manifest `held` stores than `free` does."""
    before, after = _tensors(free), _tensors(held)
    changed = [place for place in before if before[place] != after[place]]
    if not changed:
        yield f"The samples already use only operators that are in {allowed}."
        return
    size_of = functools.cache(deflated_size if target.deflates else len)

    def stored(tensors: Iterable[TensorRecipe]) -> int:
        return sum(map(size_of, {blob for x in tensors for blob in recipes.blobs(x.values)}))

    def described(tensor: TensorRecipe) -> str:
        return f"{format_bytes(stored([tensor]))} ({tensor.words})"

    needed = {name for place in changed for name in target.least_operators(before[place].values)}
    yield (
        f"To use only operators that are in {allowed}, the samples store "
        f"{format_bytes(stored(after.values()))} in place of "
        f"{format_bytes(stored(before.values()))}, with the same values. The usual recipes need "
        f"{', '.join(sorted(name for name in needed if not target.allows(name)))}."
    )
    changed.sort(key=lambda place: stored([before[place]]) - stored([after[place]]))
    for place in changed[:_NAMED]:
        yield f"{place} stores {described(after[place])}, not {described(before[place])}."
    if changed[_NAMED:]:
        yield f"So do {counted(len(changed) - _NAMED, 'more tensor')}, at less cost."


def _tensors(manifest: Manifest) -> Mapping[str, TensorRecipe]:
    found = {}
    for key, sample in manifest.samples().items():
        place = manifest.place(key) + (f", call {sample.step.position}, " if sample.step else ".")
        names = manifest.method(key[0]).argument_names
        for name, argument in zip(names, sample.arguments, strict=True):
            for path, leaf in argument.leaves(name):
                # A custom value is one leaf, which may hold several tensors.
                for number, tensor in enumerate(x.tensor for x in leaf.walk() if x.tensor):
                    found[place + path + (f" (tensor {number})" if leaf.items else "")] = tensor
    return found
