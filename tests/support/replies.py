"""What a worker says to the host, and a device that says it again."""

import contextlib
import dataclasses
import functools
from unittest import mock

import numpy as np

import bundler
import mobile_runtime
from bundler.reports import formats
from mobile_runtime.formats import open_model
from mobile_runtime.host import Job, OnDevice, Subject, parse_devices
from mobile_runtime.host.devices.base import Launch
from mobile_runtime.host.devices.local import Local, Native
from mobile_runtime.host.sessions import CallError
from tests.support.paths import FIXTURES
from tests.support.scratch import written

MODEL = FIXTURES / "exported.pte"
_SHAPE = (1, 4)
_benchmark = functools.partial(mobile_runtime.benchmark, MODEL, warmup=1)
REQUESTS = {
    "verify": functools.partial(mobile_runtime.verify, MODEL),
    "bench": functools.partial(_benchmark, processes=2, runs=4),
    "profile": functools.partial(_benchmark, processes=1, runs=1, profile=True),
}


def _session(device="local"):
    """Make a call, one that fails, and one more."""
    (chosen,), found = parse_devices(device, None), []
    with open_model(FIXTURES / "exported.ptl") as model:
        job = Job.of(Subject.of(model), libraries=(), timeout=60)
        with OnDevice(device=chosen).session(job) as session:
            for shape in (_SHAPE, (7,), _SHAPE):
                with contextlib.suppress(CallError):
                    found.append(session.call("forward", [np.ones(shape, np.float32)]))
    return found


_ALL_REQUESTS = REQUESTS | {"session": _session}


@functools.cache
def real_reply(request):
    """What the Python worker says to one of `REQUESTS`, or in a "session"."""
    prepare, copy = Local.prepare, written(b"", "reply")

    def overhear(*arguments):
        launch = prepare(*arguments)
        command = ["sh", "-c", '"$@" | tee "$0"', str(copy), *launch.command]
        return dataclasses.replace(launch, command=command, template=())

    with mock.patch.object(Local, "prepare", overhear):
        _ALL_REQUESTS[request]()
    return copy.read_bytes()


def replayed(request, data):
    """The result of one of `REQUESTS`, on a device that says `data` whatever it is asked."""
    command = ["cat", str(written(data))]
    with (
        mock.patch.object(Native, "prepare", lambda _, f: Launch(command, {x: x for x in f})),
        mock.patch.object(Native, "facts", return_value=""),
    ):
        return _ALL_REQUESTS[request](device="native")


def parse_reply(data):
    """A reply answers one request, so it is refused only if it answers none."""
    results = []
    for request in REQUESTS:
        with contextlib.suppress(bundler.Error):
            results.append(replayed(request, data))
    if not results:
        raise bundler.Error("The reply answers no request.")
    for result in results:
        for kind in ("table", "json", "html"):
            formats.render(result, kind)
