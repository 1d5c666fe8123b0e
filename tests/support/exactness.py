"""The check that every evaluator gives back the very bits."""

import torch

import bundler
import inflaters
from tests.support.saving import lite, manifest_of, reloaded
from tests.support.values import element_bytes, facts


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return (
        [t for item in items for t in tensors_in(item)]
        if isinstance(value, dict | list | tuple)
        else []
    )


def check_everywhere(model, values, **options):
    rows = [(inflaters.exact(value),) for value in values]
    bundled = bundler.bundle(model, rows, expect=None, **options)
    expected = facts([(value,) for value in values])
    assert facts(reloaded(bundled).get_all_bundled_inputs()) == expected
    assert facts(lite(bundled).run_method("get_all_bundled_inputs")) == expected
    for value, sample in zip(values, manifest_of(bundled).methods[0].samples, strict=True):
        for original, recipe in zip(tensors_in(value), sample.tensors(), strict=True):
            assert recipe.regenerate().array.tobytes() == element_bytes(original)
            assert recipe.layout.strides == original.stride()
    return bundled
