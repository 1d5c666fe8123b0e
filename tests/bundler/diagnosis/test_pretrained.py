"""A small seeded part of benchmarks/diagnose."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.network]


def test_faults_planted_in_minilm_are_found_and_the_healthy_file_has_no_suspect(tmp_path):
    from benchmarks.diagnose.trials import faulty_trials, healthy_trials

    assert [x for x in healthy_trials("minilm", "float32", tmp_path) if not x.right] == []
    failing = [x for x in faulty_trials("minilm", "float32", tmp_path, 13, 2) if x.fails_verify]
    assert len(failing) >= 10
    assert [x for x in failing if not x.right] == []
