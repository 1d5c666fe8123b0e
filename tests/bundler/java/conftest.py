import pytest

from tests.support.android.app import App


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    return App(tmp_path_factory.mktemp("app"))
