"""Fixtures of the tests in this folder."""

import pytest

from tests.support.models import Net


@pytest.fixture(params=["plain", "hooked"])
def net(request):
    """A module with hooks is written to at once, and one without only after the checks."""
    module = Net().eval()
    if request.param == "hooked":
        module.register_load_state_dict_post_hook(lambda *_: None)
    return module
