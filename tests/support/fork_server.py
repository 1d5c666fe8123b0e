"""Runs a Python program in a fork for each client, until its stdin closes. See `forks`."""

import atexit
import contextlib
import gc
import importlib
import itertools
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import weakref

from tests.support.fork_client import STANDARD_STREAMS

WORKER = "mobile_runtime.worker.serve"
FLAGS = {"-B", "-P", "-u"}


def preload():
    gc.disable()
    importlib.import_module(WORKER)
    del sys.modules[WORKER]  # which runs again, as __main__
    importlib.import_module("numpy.random")
    for finalizer in gc.get_objects():
        if type(finalizer) is weakref.finalize:  # or each fork would unregister torch's operators
            finalizer.atexit = False
    gc.freeze()  # or a collection in a fork would copy every page
    gc.enable()


def serve(listener):
    """Returns only in a fork, with its client's streams and request."""
    ending, connected = {}, {}  # forks, by a descriptor of their process and by their client
    while True:
        ready = select.select([sys.stdin, listener, *connected, *ending], [], [])[0][0]
        if ready is sys.stdin:
            for child in connected.values():
                kill(child)
            os._exit(0)
        elif ready is listener:
            client, _ = listener.accept()
            streams = socket.recv_fds(client, 1, len(STANDARD_STREAMS))[1]
            with client.makefile("rb") as file:
                request = file.read(int(file.readline() or 0))
            if (child := os.fork()) == 0:
                for inherited in (listener, client, *(other for _, other in ending.values())):
                    inherited.close()
                return streams, request
            for stream in streams:
                os.close(stream)
            ending[os.pidfd_open(child)], connected[client] = (child, client), child
        elif ready in connected:  # the client was killed
            kill(connected.pop(ready))
        else:
            child, client = ending.pop(ready)
            connected.pop(client, None)
            os.close(ready)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            with client, contextlib.suppress(BrokenPipeError):
                client.sendall(marshal.dumps(status))


def kill(child):
    os.kill(child, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError):  # it may not have made its group yet
        os.killpg(child, signal.SIGKILL)


def take_over(streams, request):
    """Gives this process the client's pipes, folder and environment."""
    arguments, folder, environment = marshal.loads(request)
    os.setsid()
    for stream, number in zip(streams, STANDARD_STREAMS, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    # The old objects remember what kind of file they began with.
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    return arguments


def run(arguments):
    import numpy as np
    import torch

    torch.seed()  # as in a new process, no two forks draw the same numbers
    np.random.seed()
    sys.path[:1] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    importlib.invalidate_caches()
    flags = list(itertools.takewhile(FLAGS.__contains__, arguments))
    if "-P" not in flags:
        sys.path.insert(0, os.getcwd())
    sys.stdout.reconfigure(line_buffering="-u" in flags)
    match arguments[len(flags) :]:
        case ["-m", module, *rest]:
            sys.argv[1:] = rest
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", source, *rest]:
            sys.argv = ["-c", *rest]
            exec(source, {"__name__": "__main__"})
        case _:
            sys.exit(f"A fork cannot stand in for python {arguments}.")


def leave(statuses):
    """After a plain exit, skips tearing torch down, which takes longer than most commands."""
    if statuses and isinstance(statuses[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(statuses[0])


def main(descriptor, stand_in):
    listener = socket.socket(fileno=int(descriptor))
    if sys.stdin in select.select([listener, sys.stdin], [], [])[0]:
        return  # no test needed a fork
    statuses = []
    atexit.register(leave, statuses)  # first, so that it runs after all the others
    preload()
    sys.executable = stand_in  # so that what a fork starts is a fork too
    try:
        run(take_over(*serve(listener)))
    except SystemExit as end:
        statuses.append(end.code or 0)
        raise
    statuses.append(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
