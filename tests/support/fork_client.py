"""Hands its pipes and arguments to the fork server, and ends as the fork ends.

It starts thousands of times, and importing `socket` and `signal` would double its time.
"""

import _signal as signal
import _socket as socket
import marshal
import os
import sys

STANDARD_STREAMS = [0, 1, 2]


def main(address, *arguments):
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in STANDARD_STREAMS)
    server.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, streams)])
    request = marshal.dumps((arguments, os.getcwd(), dict(os.environ)))
    server.sendall(b"%d\n%b" % (len(request), request))
    with open(server.detach(), "rb") as answer:
        status = marshal.load(answer)
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
