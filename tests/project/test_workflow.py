"""The project's own GitHub workflow."""

import pytest

from tests.support.paths import ROOT
from tests.support.workflows import actionlint

WORKFLOW = ROOT / ".github/workflows/tests.yml"


@pytest.mark.tools
def test_the_workflow_passes_actionlint(tmp_path):
    assert actionlint(WORKFLOW) == ""
    (tmp_path / "typo.yml").write_text(WORKFLOW.read_text().replace("matrix.os", "matrix.so"))
    assert 'property "so" is not defined' in actionlint(tmp_path / "typo.yml")
