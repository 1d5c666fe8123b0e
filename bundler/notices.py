"""Warnings about a bundle that was made, but checks less than its maker may think."""

import warnings


class BundleWarning(UserWarning):
    """The bundle was made, but something about it deserves a look."""


def warn(message: str) -> None:
    """For public functions to call, so that the warning points at their caller."""
    warnings.warn(message, BundleWarning, stacklevel=3)
