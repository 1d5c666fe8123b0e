"""Finds the bundle in a model file, and the samples that a user chooses from it."""

import contextlib
import sys
import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING

from inflaters.errors import FormatError, NotFoundError
from mobile_runtime.formats.container import Container, StoredObject, StoredTensor
from mobile_runtime.manifest.blob import model_digest, opened
from mobile_runtime.manifest.model import ATTRIBUTE, Manifest, Method, ModelDigest
from mobile_runtime.support.limits import Limits
from mobile_runtime.support.wording import choices

if TYPE_CHECKING:
    from inflaters.tensors import HostTensor, TensorRecipe

# The chosen indices of each method. None means all, where only running the model would count them.
Selection = dict[str, list[int] | None]


@dataclass(frozen=True)
class Bundle:
    """The samples that were read from a model file or a companion file."""

    path: str
    runtime: str  # that its samples are for
    manifest: Manifest  # for upstream's bundles, only the methods' names
    upstream_counts: dict[str, int]  # samples by method, where the file shows them
    size: int = 0  # of manifest and payload, in the file
    deflated: bool = False

    def method(self, name: str) -> Method:
        methods = self.manifest.by_name
        if not isinstance(name, str) or name not in methods:
            raise NotFoundError(
                f"{self.path} has no samples for {name!r}. {choices(str(name), methods)}"
            )
        return methods[name]

    def indices(self, method: Method) -> list[int] | None:
        """Return the indices of a method's samples and scenarios, or None if unknown."""
        if method.opaque:
            return list(range(self.upstream_counts.get(method.name, 0))) or None
        return [index for index, sample in enumerate(method.samples) if sample.runnable]

    def select(self, method: str | None, sample: int | str | None) -> Selection:
        """Resolve a user's choice of method and sample. None chooses all.

        A scenario is chosen by its name, or by any method that it calls.
        """
        if not self.manifest.methods:
            raise no_samples(self.path)
        found: dict[str, set[int]] = {}
        refusals = []
        for chosen in self.manifest.methods if method is None else [self.method(method)]:
            count = self.upstream_counts.get(chosen.name, len(chosen.samples))
            try:
                indices = (
                    range(count)
                    if sample is None
                    else [sample_index(chosen, count or sys.maxsize, sample)]
                )
            except NotFoundError as refusal:
                refusals.append(refusal)
                continue
            if not indices:
                found[chosen.name] = set()
            for index in indices:
                steps = self.manifest.steps((chosen.name, index))
                name, first = steps[0][0] if steps else (chosen.name, index)
                found.setdefault(name, set()).add(first)
        if not found:
            raise refusals[0]
        return {name: sorted(indices) or None for name, indices in found.items()}


def bundle_attributes(root: StoredObject) -> dict[str, object]:
    """Return the bundle's attribute for each method. A submodule may carry an older bundle."""
    state = root.state if isinstance(root.state, dict) else {}
    return {
        name.removeprefix(ATTRIBUTE): value
        for name, value in state.items()
        if isinstance(name, str) and name.startswith(ATTRIBUTE)
    }


def read_blob(container: Container, tensor: StoredTensor) -> tuple[bytes, bool]:
    """Return the bundle's bytes, and whether they are stored deflated."""
    Limits.current().check("bundle_bytes", container.size_of(tensor.storage), container.path)
    blob = container.read(tensor.storage)[tensor.offset :][: tensor.shape[0]]
    return blob, container.size_in_file(tensor.storage) < len(blob)


def recorded_digest(container: Container) -> ModelDigest | None:
    """Return the digest in a file's bundle. A damaged bundle has none, so it can be stripped."""
    for value in bundle_attributes(container.root).values():
        if isinstance(value, StoredTensor):
            blob = read_blob(container, value)[0]
            with contextlib.suppress(FormatError), opened(blob, container.path) as (_, root):
                return model_digest(root)
    return None


def bundle_in(container: Container, runtime: str, module: StoredObject | None = None) -> Bundle:
    """Read the bundle of one module, by default the root."""
    name, attributes = container.path, bundle_attributes(module or container.root)
    for value in attributes.values():
        if isinstance(value, StoredTensor):
            from mobile_runtime.manifest.reader import read_bundle  # needs NumPy

            blob, deflated = read_blob(container, value)
            manifest, size = read_bundle(blob, name), container.size_in_file(value.storage)
            return Bundle(name, runtime, manifest, {}, size, deflated)
    methods = tuple(Method(method, opaque=True, stateful=True) for method in attributes)
    counts = {key: len(rows) for key, rows in attributes.items() if isinstance(rows, list) and rows}
    return Bundle(name, runtime, Manifest(methods), counts)


class NoSamplesError(NotFoundError):
    """A file has no samples at all."""


def no_samples(path: str) -> NoSamplesError:
    return NoSamplesError(
        f"{path} has no bundled samples. Add some with `model-bundler add` or bundler.bundle."
    )


def sample_index(method: Method, count: int, sample: int | str) -> int:
    """Resolve a name or an index. Digits in a string count as an index unless they are a name."""
    if isinstance(sample, int) and -count <= sample < count:
        return sample % count
    names = [stored.name for stored in method.samples]
    if isinstance(sample, str) and sample in names:
        return names.index(sample)
    # A Mac's file names hold accents apart from their letters, and keyboards type them as one.
    composed = [name and unicodedata.normalize("NFC", name) for name in names]
    if isinstance(sample, str) and (typed := unicodedata.normalize("NFC", sample)) in composed:
        return composed.index(typed)
    if isinstance(sample, str) and sample.isdecimal() and int(sample) < count:
        return int(sample)
    known = choices(str(sample), [name for name in names if name]) if any(names) else ""
    raise NotFoundError(
        f"{method.name} has no sample {sample!r}; its indices run from 0 to {count - 1}. "
        f"{known}".strip()
    )


def regenerated(recipe: "TensorRecipe", checksum: int, place: str) -> "HostTensor":
    """Regenerate a tensor in this process, and check it against its own checksum."""
    Limits.current().check("sample_bytes", recipe.raw_bytes, place)
    tensor = recipe.regenerate()
    if tensor.checksum() != checksum:
        raise FormatError(f"{place} fails its checksum. Copy the model again.")
    return tensor
