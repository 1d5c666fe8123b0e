"""--bundled-samples: each sample of a model as a test."""

import collections
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import mobile_runtime
from bundler.size.config import matches
from bundler.support.text import printable
from inflaters.errors import Error
from mobile_runtime.formats import Bundle, bundle_of, no_samples
from mobile_runtime.host import parse_devices
from mobile_runtime.verdicts import Reason, parse_allowed

Checks = dict[tuple[str, int | None], list[Reason]]  # None: all of a method's samples


class SampleTests:
    def __init__(self, config: pytest.Config) -> None:
        folder = config.invocation_params.dir
        try:
            parse_devices(config.getoption("bundled_device"), None)
            parse_allowed(config.getoption("bundled_allow"))
            patterns = config.getoption("bundled_samples")
            self._bundles = {p: bundle_of(p) for x in patterns for p in matches(x, folder)}
            for bundle in self._bundles.values():
                if not bundle.manifest.methods:
                    raise no_samples(bundle.path)
        except Error as error:
            raise pytest.UsageError(f"--bundled-samples: {error}") from error

    @pytest.hookimpl(tryfirst=True)  # before -k and --deselect choose among them
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        for path, bundle in self._bundles.items():
            root = session.config.rootpath
            name = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
            model = SampleCollector.from_parent(session, path=path, nodeid=name)
            model.bundle = bundle
            items += session.genitems(model)


class SampleCollector(pytest.File):
    bundle: Bundle

    def collect(self) -> Iterator[pytest.Item]:
        for method in self.bundle.manifest.methods:
            indices = self.bundle.indices(method)
            for index in [None] if indices is None else indices:  # only a generator's run tells
                label = "" if index is None else f"[{printable(method.label(index))}]"
                name = f"{method.name}{label}"
                yield SampleTest.from_parent(self, name=name, model=self, key=(method.name, index))

    def verify(self, method: str | None = None, index: int | None = None) -> Checks:
        options = {name: self.config.getoption(f"bundled_{name}") for name in ("device", "allow")}
        checks: Checks = collections.defaultdict(list)
        result = mobile_runtime.verify(self.path, method=method, sample=index, **options)
        for row in result.results:
            for key in ((row.method, row.index), (row.method, None)):
                checks[key] += (one for one in result.reasons if one.sample == row.place)
        if not result.results:  # for a reason that was allowed
            return collections.defaultdict(lambda: result.reasons)
        return checks

    @functools.cached_property
    def together(self) -> Checks | None:
        """The results of all samples from one worker, or None if one of them ended that worker."""
        try:
            return self.verify()
        except Error:
            return None


class SampleTest(pytest.Item):
    def __init__(
        self, *, model: SampleCollector, key: tuple[str, int | None], **options: Any
    ) -> None:
        super().__init__(**options)
        self._model, self._key = model, key

    def runtest(self) -> None:
        checks = self._model.together
        for reason in (self._model.verify(*self._key) if checks is None else checks)[self._key]:
            if not reason.allowed:
                pytest.fail(f"{reason.kind}: {reason.message}", pytrace=False)
            self.warn(pytest.PytestWarning(f"{reason.kind} (allowed): {reason.message}"))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        refused = isinstance(excinfo.value, Error)
        return str(excinfo.value) if refused else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name} {self.name}"
