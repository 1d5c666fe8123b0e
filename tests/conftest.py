import gc

import hypothesis
import pytest
import torch
from filelock import FileLock

from tests.support.commands import command
from tests.support.forks import fork_server, forked_workers

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)  # tests run side by side
gc.set_threshold(50_000)  # exports and imports make many objects, and little garbage


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "runner" in item.fixturenames:
            item.add_marker(pytest.mark.compiler)


def pytest_collection_finish():
    """Collections would otherwise walk through all of torch's objects, again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def forks():
    with fork_server(), forked_workers():
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def inside(tmp_path, monkeypatch):
    """The test's own folder is the current one."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ptl(tmp_path):
    return tmp_path / "model.ptl"


@pytest.fixture(scope="session")
def runner(tmp_path_factory):
    """The native runner for this machine, built as a user would, once for all test processes."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if base.name.startswith("popen-") else base) / "my runner"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            done = command("runner", "build", "-o", folder)
            assert done.returncode == 0, done.stderr
    return folder / "model-bundler-runner"
