"""A seeded part of benchmarks/verdicts: the default tells broken MiniLMs from healthy ones."""

import random

import pytest
import torch

pytestmark = pytest.mark.network
SLOW = ("arm64", "ExecuTorch", "kernels")


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
def test_broken_variants_fail_and_healthy_ones_pass(precision, tmp_path, monkeypatch):
    from benchmarks.verdicts.__main__ import outcome
    from benchmarks.verdicts.tasks import ENCODER
    from benchmarks.verdicts.variants import Family

    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    family = Family(ENCODER, precision, tmp_path)
    variants = [x for x in family.variants() if not x.name.startswith(SLOW)]
    broken = random.Random(precision).sample([x for x in variants if not x.healthy], 5)
    with torch.no_grad():
        healthy = [outcome(family, x) for x in variants if x.healthy]
        changed = [found for x in broken if (found := outcome(family, x))]
    assert len(healthy) == 3
    assert [x.variant.name for x in healthy if "default" in x.failed_by] == []
    assert len(changed) >= 3
    assert [x.variant.name for x in changed if "default" not in x.failed_by] == []
