"""Fixtures for size-regression tests, and bundled samples as tests. See docs/size.md.

pytest loads this in every project where model-bundler is installed, so it imports nothing of ours
until a fixture or an option is used.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from bundler.pytest_plugin.sizes import SizeAsserts


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("model-bundler")
    group.addoption(
        "--update-size-baselines",
        action="store_true",
        help="Write the baselines of assert_size_baseline, instead of comparing with them.",
    )
    group.addoption(
        "--bundled-samples",
        action="append",
        default=[],
        metavar="GLOB",
        help="Verify each bundled sample of these models, as a test of its own.",
    )
    group.addoption(
        "--bundled-device",
        default="local",
        metavar="DEVICE",
        help="The device that runs --bundled-samples: local, native, adb[:SERIAL] or ssh://HOST.",
    )
    group.addoption(
        "--bundled-allow",
        action="append",
        default=[],
        metavar="KINDS",
        help="Do not fail --bundled-samples on these kinds of problem, such as partly-checked.",
    )


def pytest_sessionstart(session: pytest.Session) -> None:
    if session.config.getoption("bundled_samples"):
        from bundler.pytest_plugin.samples import SampleTests

        # Register this early, as pytest-xdist would garble an error raised in its workers.
        session.config.pluginmanager.register(SampleTests(session.config))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    for report in terminalreporter.stats.get("passed", []):
        for name, value in getattr(report, "user_properties", ()):
            if name == "size baseline":
                terminalreporter.write_line(f"Wrote the size baseline {value}")


@pytest.fixture
def _size_asserts(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> "SizeAsserts":
    from bundler.pytest_plugin.sizes import SizeAsserts

    return SizeAsserts(request, tmp_path_factory.mktemp("sizes"))


@pytest.fixture
def assert_size(_size_asserts: "SizeAsserts") -> Callable[..., None]:
    """assert_size(model, "25 MB", part="total") fails if the model or part is any larger."""
    return _size_asserts.size


@pytest.fixture
def assert_sample_growth(_size_asserts: "SizeAsserts") -> Callable[..., None]:
    """assert_sample_growth(bundled, "4 KB") fails if the samples and their code add more."""
    return _size_asserts.sample_growth


@pytest.fixture
def assert_size_baseline(_size_asserts: "SizeAsserts") -> Callable[..., None]:
    """assert_size_baseline(model, "sizes.json", max_growth="2%") limits growth.

    It compares the model, or a part of it, with the size that the baseline file records.
    """
    return _size_asserts.baseline
