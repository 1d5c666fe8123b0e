"""Broken models with a self-test, which `add` would refuse to write."""

from bundler.targets.table import open_target
from mobile_runtime.formats import open_model


def write_twin(program, original, path):
    """Give the program the samples, answers and self-test of the file `original`."""
    with open_model(original) as info, open_target(program) as (_, target):
        target.write(info.bundle.manifest, path)
