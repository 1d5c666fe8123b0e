"""Finds the bundle in a model file, without torch."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from inflaters.errors import FormatError, NotFoundError
from mobile_runtime.formats import open_container
from mobile_runtime.formats.container import Container, Format, StoredObject, StoredTensor
from mobile_runtime.manifest.model import ATTRIBUTE, Manifest, Method
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.limits import Limits
from mobile_runtime.support.wording import choices

if TYPE_CHECKING:
    from inflaters.tensors import HostTensor, TensorRecipe


@dataclass(frozen=True)
class BundleFile:
    path: str
    format: Format
    manifest: Manifest  # for upstream's bundles, only the methods' names
    upstream_counts: dict[str, int]  # samples by method, where the file shows them
    size: int = 0  # of manifest and payload, in the file
    deflated: bool = False

    def method(self, name: str) -> Method:
        methods = self.manifest.by_name
        if name not in methods:
            raise NotFoundError(
                f"{self.path} has no samples for {name!r}. {choices(name, methods)}"
            )
        return methods[name]


def bundle_attributes(root: StoredObject) -> dict[str, object]:
    """By method. Only the root's count: a submodule may carry an older bundle."""
    state = root.state if isinstance(root.state, dict) else {}
    return {
        name.removeprefix(ATTRIBUTE): value
        for name, value in state.items()
        if isinstance(name, str) and name.startswith(ATTRIBUTE)
    }


def read_blob(container: Container, tensor: StoredTensor, where: str) -> tuple[bytes, bool]:
    """And whether the container has deflated it."""
    Limits.current().check("bundle_bytes", container.size_of(tensor.storage), where)
    blob = container.read(tensor.storage)[tensor.offset :][: tensor.shape[0]]
    return blob, container.size_in_file(tensor.storage) < len(blob)


def find_bundle(path: PathLike) -> BundleFile:
    with open_container(path) as container:
        return bundle_in(container, os.fspath(path))


def bundle_in(container: Container, name: str) -> BundleFile:
    attributes = bundle_attributes(container.root())
    for value in attributes.values():
        if isinstance(value, StoredTensor):
            from mobile_runtime.manifest.reader import read_bundle  # needs NumPy

            blob, deflated = read_blob(container, value, name)
            manifest, size = read_bundle(blob, name), container.size_in_file(value.storage)
            return BundleFile(name, container.format, manifest, {}, size, deflated)
    methods = tuple(Method(method, opaque=True, stateful=True) for method in attributes)
    counts = {key: len(rows) for key, rows in attributes.items() if isinstance(rows, list) and rows}
    return BundleFile(name, container.format, Manifest(methods), counts)


def no_samples(path: str) -> NotFoundError:
    return NotFoundError(
        f"{path} has no bundled samples. Add some with `model-bundler add` or bundler.bundle."
    )


def sample_index(method: Method, count: int, sample: int | str) -> int:
    """Resolve a name or an index. Digits in a string count as an index unless they are a name."""
    if isinstance(sample, int) and -count <= sample < count:
        return sample % count
    names = [stored.name for stored in method.samples]
    if isinstance(sample, str) and sample in names:
        return names.index(sample)
    if isinstance(sample, str) and sample.isdecimal() and int(sample) < count:
        return int(sample)
    known = choices(str(sample), [name for name in names if name]) if any(names) else ""
    raise NotFoundError(
        f"{method.name} has no sample {sample!r}; its indices run from 0 to {count - 1}. "
        f"{known}".strip()
    )


def regenerated(recipe: "TensorRecipe", checksum: int, place: str) -> "HostTensor":
    """On the host, and checked: the manifest's own checksum does not cover the payload."""
    Limits.current().check("sample_bytes", recipe.raw_bytes, place)
    tensor = recipe.regenerate()
    if tensor.checksum() != checksum:
        raise FormatError(f"{place} fails its checksum. Copy the model again.")
    return tensor
