"""A small seeded part of benchmarks/diagnose."""

import re

import pytest

from tests.support.commands import python
from tests.support.paths import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.network]


def test_faults_planted_in_minilm_are_found_and_the_healthy_file_has_no_suspect(tmp_path):
    done = python("-m", "benchmarks.diagnose", tmp_path, "minilm", "--precision=float32", cwd=ROOT)
    assert "2 of 2 healthy float pairs have no suspect" in done.stdout, done.stderr
    failing, right = map(int, re.search(r"\| all \| 13 \| (\d+) \| (\d+)", done.stdout).groups())
    assert right == failing >= 10, done.stderr
