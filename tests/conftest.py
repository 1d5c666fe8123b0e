import functools
import gc
import hashlib
import subprocess
from importlib.metadata import version
from pathlib import Path

import hypothesis
import pytest
import torch
from filelock import FileLock
from torch._export import utils as export_utils

from mobile_runtime.worker import native
from tests.support.commands import command
from tests.support.forks import fork_server, forked_workers
from tests.support.hosts import not_on_windows
from tests.support.paths import ROOT

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)  # tests run side by side
if torch.backends.quantized.engine == "none":  # as on Apple silicon, where nothing would quantize
    torch.backends.quantized.engine = "qnnpack"
gc.set_threshold(50_000)  # exports and imports make many objects, and little garbage
# Each lowering to a .pte lists torch's C++ operators anew, dozens of times, which takes half of its
# time. No model that the tests lower has an operator that is registered later.
export_utils._materialize_cpp_cia_ops = functools.cache(export_utils._materialize_cpp_cia_ops)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # The longest tests go first, so that no core is left idle at the end of `make test-all`.
    items.sort(key=lambda item: item.path.parent.name != "project")
    for item in items:
        if "runner" in item.fixturenames:
            item.add_marker(pytest.mark.compiler)
        if item.get_closest_marker("compiler"):
            item.add_marker(not_on_windows("the runner is not built for it"))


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
def runner():
    """The native runner for this machine, built as a user would, and again after any change."""
    sources = [path for path in Path(native.__file__).parent.iterdir() if path.is_file()]
    tools = subprocess.check_output("cmake --version; ${CXX:-c++} --version", shell=True)
    libraries = f"{torch.__file__} {version('torch')} {version('executorch')}".encode()
    ingredients = [tools, libraries, *(path.read_bytes() for path in sorted(sources))]
    folder = ROOT / "build/test runners" / hashlib.sha256(b"".join(ingredients)).hexdigest()
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "model-bundler-runner"
    with FileLock(f"{folder}.lock"):
        if not program.exists():
            done = command("runner", "build", "-o", folder)
            assert done.returncode == 0, done.stderr
    return program
