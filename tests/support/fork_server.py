"""Runs a Python program in a fork for each client, until its stdin closes. See `forks`."""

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
import threading

from tests.support.fork_client import STANDARD_STREAMS

WORKER = "mobile_runtime.worker.serve"
FLAGS = {"-B", "-P", "-u"}


def has_client(listener):
    """Waits for a client, or for the tests to end."""
    return sys.stdin not in select.select([listener, sys.stdin], [], [])[0]


def preload():
    gc.disable()
    importlib.import_module(WORKER)
    del sys.modules[WORKER]  # which runs again, as __main__
    gc.freeze()  # or a collection in a fork would copy every page
    gc.enable()


def reap():
    """Ignoring ended forks would do too, but their time would then be missing from `time`."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def serve(listener):
    """Returns only in a fork, with the connection to its client."""
    signal.signal(signal.SIGCHLD, lambda *_: reap())
    while has_client(listener):
        client, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return client
        client.close()
    os._exit(0)


def supervise(child, client):
    """Tells the client how the child ended, and ends the child if the client is killed."""

    def end_with_the_client():
        client.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)

    threading.Thread(target=end_with_the_client, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with contextlib.suppress(BrokenPipeError):
        client.sendall(marshal.dumps(status))
    os._exit(0)


def take_over(client):
    """Returns in a process that has the client's pipes, folder and environment."""
    streams = socket.recv_fds(client, 1, len(STANDARD_STREAMS))[1]
    with client.makefile("rb") as request:
        arguments, folder, environment = marshal.load(request)
    if child := os.fork():
        supervise(child, client)
    os.setsid()
    client.close()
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


def main(descriptor, stand_in):
    listener = socket.socket(fileno=int(descriptor))
    if has_client(listener):
        preload()
        sys.executable = stand_in  # so that what a fork starts is a fork too
        run(take_over(serve(listener)))


if __name__ == "__main__":
    main(*sys.argv[1:])
