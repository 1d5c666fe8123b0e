"""Warnings about work that was done, but may not be what its caller thinks."""

import warnings
from typing import Any


class BundleWarning(UserWarning):
    """A call succeeded, but its result may not be what you intended."""


class HyperparameterWarning(BundleWarning):
    """`load_optimizer` changed the setting `name` of a parameter `group` from `old` to `new`."""

    def __init__(self, name: str, group: int, old: Any, new: Any) -> None:
        super().__init__(name, group, old, new)
        self.name, self.group, self.old, self.new = name, group, old, new

    def __str__(self) -> str:
        return (
            f"The saved state changes {self.name} from {self.old!r} to {self.new!r}. To keep "
            f"yours, set optimizer.param_groups[{self.group}][{self.name!r}] after loading."
        )


def warn(message: str) -> None:
    """Warn from a public function, so that the warning points at that function's caller."""
    warnings.warn(message, BundleWarning, stacklevel=3)
