"""Attributes each byte of a model file to exactly one named part, such as a weight."""

import collections
import statistics
from collections.abc import Iterable

from inflaters.deflate import deflated_size
from mobile_runtime.formats import (
    Container,
    StoredTensor,
    bundle_attributes,
    damaged,
    named_tensors,
    read_blob,
)
from mobile_runtime.manifest import ATTRIBUTE, Span, argument_spans

SHARED, MANIFEST = "samples/(shared)", "samples/(manifest)"
_FRAMING_SLACK = 128  # bytes by which padding and its name may lengthen a record's headers


def backends_in(parts: Iterable[str]) -> list[str]:
    """Return the backends that these parts belong to. A baseline has no other record of them."""
    names = (part.removeprefix("delegates/") for part in parts if part.startswith("delegates/"))
    return sorted(name for name in names if name != "(weights)")


class Ledger:
    """The bytes of one model file, by part. The parts add up to the file's size."""

    def __init__(self, container: Container, total: int) -> None:
        self.parts: dict[str, int] = collections.defaultdict(int)
        self.normalized_sizes: dict[str, int] = collections.defaultdict(int)
        self.owners: dict[str, str] = {}  # the part of each storage
        self.views: dict[str, set[StoredTensor]] = collections.defaultdict(set)
        self.upstream_bytes = 0  # of the samples that torch.utils.bundled_inputs stored
        self.sections = container.sections()
        self._container = container

        root = container.root
        for name, tensor in named_tensors(root):
            if not name.startswith(ATTRIBUTE):
                self._claim(tensor, f"weights/{name}:{tensor.dtype}")
        # By shape, as constants have only numbers, which shift when a layer is inserted.
        for _, tensor in named_tensors(container.constants):
            self._claim(tensor, f"constants/[{','.join(map(str, tensor.shape))}]:{tensor.dtype}")
        for method, value in bundle_attributes(root).items():
            self._samples(method, value)
        for storage in container.storages():
            if storage not in self.owners and container.size_in_file(storage):
                self.parts["constants/(unused)"] += container.size_in_file(storage)
        for section in self.sections:
            self.parts[section.name] += section.size
            if section.normalized_size is not None:
                self.normalized_sizes[section.name] += section.normalized_size
        self.parts["container"] = total - sum(self.parts.values())
        if min(self.parts.values()) < 0:
            raise damaged(container.path, "its parts overlap")
        if self.normalized_sizes:  # then it is headers and padding, which follow from the rest
            self.normalized_sizes["container"] = len(container.storages()) + self._stray_bytes()

    def _stray_bytes(self) -> int:
        """Return how much more the container takes than its records' headers can explain."""
        usual = statistics.median_high(section.framing for section in self.sections)
        records = len(self.sections) + len(self._container.storages())
        return max(self.parts["container"] - records * (usual + _FRAMING_SLACK), 0)

    def _claim(self, tensor: StoredTensor, part: str) -> int:
        """Give a tensor's bytes to `part`, and return them. Tied tensors go to the first name."""
        size = 0
        for view in (tensor, *tensor.scales):
            self.views[view.storage].add(view)
            if view.storage not in self.owners:
                self.owners[view.storage] = part
                size += self._container.size_in_file(view.storage)
        if size:
            self.parts[part] += size
        return size

    def _samples(self, method: str, value: object) -> None:
        if isinstance(value, StoredTensor):
            self.owners[value.storage] = MANIFEST
            self._attribute_bundle(value)
            return
        for index, row in enumerate(value if isinstance(value, list) else ()):
            for position, argument in enumerate(row if isinstance(row, tuple | list) else [row]):
                for _, tensor in named_tensors(argument):
                    part = f"samples/{method}/{index}/{position}"
                    self.upstream_bytes += self._claim(tensor, part)

    def _attribute_bundle(self, bundle: StoredTensor) -> None:
        blob, deflated = read_blob(self._container, bundle)
        size = self._container.size_in_file(bundle.storage)
        users: dict[Span, set[str]] = collections.defaultdict(set)
        for place, spans in argument_spans(blob, self._container.path).items():
            part = "/".join(["samples", *place])
            self.parts[part] += 0  # a template stores nothing, but a diff should still name it
            for span in spans:
                users[span].add(part)
        size_of = deflated_size if deflated else len
        alone = {span: size_of(memoryview(blob)[slice(*span)]) for span in users}
        # Samples that resemble each other deflate better together than each would alone.
        whole = max(sum(alone.values()), size, 1)
        shares = {span: own * size // whole for span, own in alone.items()}
        for span, share in shares.items():
            self.parts[SHARED if len(users[span]) > 1 else min(users[span])] += share
        self.parts[MANIFEST] += size - sum(shares.values())
