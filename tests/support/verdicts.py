"""Records and judges plain tensors, with no model."""

import numpy as np
import torch

from mobile_runtime.checks.judge import judge_leaves
from mobile_runtime.checks.recording import Evidence, record_leaves
from mobile_runtime.checks.revising import with_tolerances
from mobile_runtime.checks.texts import parse_checks
from mobile_runtime.manifest.model import CheckOptions, Manifest, Method, StoredSample
from mobile_runtime.manifest.reader import read_bundle
from mobile_runtime.manifest.writer import Payload, write_bundle
from mobile_runtime.wire.leaves import output_leaves


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def rand(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def changed(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def recording(output, check=None, arithmetic=(), probed=(), **options):
    evidence = Evidence(arithmetic, [output_leaves(moved) for moved in probed])
    options = CheckOptions(checks=parse_checks(check), **options)
    return record_leaves(output_leaves(output), options, evidence)


def as_file(expectation):
    method = Method("forward", samples=(StoredSample((), expectation=expectation),))
    return write_bundle(Manifest((method,)), Payload())


def judge_of(output, *args, revised=None, **options):
    """Return a function that judges later outputs, against what a file gives back."""
    blob = as_file(with_tolerances(recording(output, *args, **options)[0], **revised or {}))
    expectation = read_bundle(blob, "a test").methods[0].samples[0].expectation

    def judge(later):
        verdict = judge_leaves(expectation, output_leaves(later))
        assert "another form" not in verdict.detail
        assert np.isfinite(list(verdict.metrics.values())).all()
        assert verdict.passes == (verdict.metrics.get("score", 0) <= 1)
        return verdict

    return judge


def stored_bytes(output, *args, **options):
    return len(as_file(recording(output, *args, **options)[0])) - len(as_file(None))
