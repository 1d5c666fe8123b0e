"""The default check tells broken variants of a pretrained model from healthy ones."""

import collections
import json

import pytest

from tests.support.commands import python
from tests.support.paths import ROOT


@pytest.mark.network
def test_broken_variants_fail_and_healthy_ones_pass():
    done = python("-m", "benchmarks.verdicts.seeded", cwd=ROOT)
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)
    assert [row for row in rows if row["passes"] != row["healthy"]] == []
    counts = collections.Counter((row["precision"], row["healthy"]) for row in rows)
    for precision in ("float32", "float16", "int8"):
        assert counts[precision, True] == 3
        assert counts[precision, False] >= 3
