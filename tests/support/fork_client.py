"""Hands its pipes and arguments to the fork server, and ends as the fork ends."""

import marshal
import os
import signal
import socket
import sys

STANDARD_STREAMS = [0, 1, 2]


def main(address, *arguments):
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rb") as answer:
        server.connect(address)
        socket.send_fds(server, [b"."], STANDARD_STREAMS)
        request = marshal.dumps((arguments, os.getcwd(), dict(os.environ)))
        server.sendall(b"%d\n%b" % (len(request), request))
        status = marshal.load(answer)
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
