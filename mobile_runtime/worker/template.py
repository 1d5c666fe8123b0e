"""A process that imports torch once, and forks a worker for each job. See `host.shared`.

It never reads a request, a model or a library, so every worker starts from the same clean state.
Its stdin is a socket. Each message on it is a number, and is answered with one:

    0, with three descriptors   fork a worker that has those as stdin, stdout and stderr: its id
    the id of a worker          wait for that to end: its exit status

Once the host closes the socket, it ends every worker, so those need no watchdog of their own.
"""

import contextlib
import gc
import os
import signal
import socket

_LONGEST_MESSAGE, _STREAMS = 32, 3


def main() -> None:
    gc.disable()  # importing makes many objects, and little garbage
    from mobile_runtime.worker import serve

    gc.freeze()  # or a collection in a worker would copy every page
    gc.enable()
    workers: set[int] = set()
    with contextlib.suppress(ConnectionError):  # the host is gone
        if streams := _fork_workers(socket.socket(fileno=0), workers):
            workers.clear()
            _take_over(streams)
            serve.main(["calls"])
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
    os._exit(0)  # tearing torch down takes a third of a second


def _fork_workers(host: socket.socket, workers: set[int]) -> list[int]:
    """Answer the host until it is gone. In each new worker, return that one's streams."""
    while True:
        message, streams, _, _ = socket.recv_fds(host, _LONGEST_MESSAGE, _STREAMS)
        if not message:
            return []
        if worker := int(message):
            answer = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            workers.remove(worker)
        elif answer := os.fork():
            workers.add(answer)
        else:
            host.detach()
            return streams
        for stream in streams:
            os.close(stream)
        host.send(b"%d" % answer)


def _take_over(streams: list[int]) -> None:
    """Make this fork as independent as a new process: its own group, pipes and random numbers."""
    import torch

    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    torch.default_generator.seed()


if __name__ == "__main__":
    main()
