"""The real adb, with the text mode in which Windows opens the stdin and stdout of `adb shell`."""

import os
import subprocess
import sys
import threading

CTRL_Z = b"\x1a"


def pass_input(pipe):
    while chunk := os.read(0, 1 << 16):
        text, end, _ = chunk.partition(CTRL_Z)
        pipe.write(text.replace(b"\r\n", b"\n"))
        if end:
            break
    pipe.close()


if __name__ == "__main__":
    pipe = subprocess.PIPE
    adb = subprocess.Popen(["/usr/bin/adb", *sys.argv[1:]], stdin=pipe, stdout=pipe, bufsize=0)
    threading.Thread(target=pass_input, args=[adb.stdin], daemon=True).start()
    while chunk := adb.stdout.read(1 << 16):
        sys.stdout.buffer.write(chunk.replace(b"\n", b"\r\n"))
        sys.stdout.buffer.flush()
    os._exit(adb.wait())
