"""Starts Python programs as forks of a process that has imported torch already.

Importing torch takes most of the time of a short command or worker. A fork is a process of its own,
with the caller's pipes, folder and environment, and it may crash, hang or be killed like any other.
What Python reads only as it starts (its flags, PYTHONHASHSEED, the locale) cannot be set for one,
so tests about starting use `commands.python`, whose workers start afresh too.
"""

import contextlib
import dataclasses
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from mobile_runtime.host.devices.local import Local
from tests.support.paths import ROOT

_STAND_IN = "MODEL_BUNDLER_TEST_PYTHON"
_CLIENT = Path(__file__).with_name("fork_client.py")


def forking(*arguments):
    """The command line that stands in for `python *arguments`."""
    return [os.environ.get(_STAND_IN, sys.executable), *arguments]


def forked_workers():
    """Within this context, the device `local` starts its workers as forks."""
    prepare = Local.prepare

    def prepare_a_fork(*arguments):
        launch = prepare(*arguments)
        template = launch.template and forking(*launch.template[1:])
        return dataclasses.replace(launch, command=forking(*launch.command[1:]), template=template)

    return mock.patch.object(Local, "prepare", prepare_a_fork)


@contextlib.contextmanager
def fork_server():
    if sys.platform != "linux":  # elsewhere, torch does not survive a fork
        yield
        return
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        address, stand_in = f"{folder}/forks", Path(folder, "python")
        listener.bind(address)
        listener.listen()
        client = shlex.join([sys.executable, "-I", "-S", str(_CLIENT), address])
        stand_in.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        stand_in.chmod(0o700)
        descriptor = listener.fileno()
        server = [sys.executable, "-m", "tests.support.fork_server", str(descriptor), stand_in]
        with (
            subprocess.Popen(server, cwd=ROOT, stdin=subprocess.PIPE, pass_fds=[descriptor]),
            mock.patch.dict(os.environ, {_STAND_IN: str(stand_in)}),
        ):
            listener.close()  # so that clients fail, and do not wait, if the server dies
            yield
