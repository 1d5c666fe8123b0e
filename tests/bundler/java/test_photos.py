"""The loops that decode photos run on the kernels of ExecuTorch's Android library."""

import pytest

from tests.support.android.app import COMPILERS
from tests.support.paths import FIXTURES


@pytest.mark.tools
@pytest.mark.parametrize("abi", COMPILERS)
def test_entropy_coded_photos_pass_their_self_test(abi, app, tmp_path):
    photos = FIXTURES.with_name("3") / "photos.pte"
    report = app.instrument(tmp_path, [photos], abi, loads=1, runs=1, warmup=0)
    assert report.outcomes["photos.pte"] == ["passed", ""]
