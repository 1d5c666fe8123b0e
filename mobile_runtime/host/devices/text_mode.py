"""Reading bytes that came through `adb shell` on Windows, which writes CR before every LF."""

import io
from collections.abc import Iterator
from typing import IO, cast

_CHUNK = 1 << 20


def bytes_after(line: bytes, pipe: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield the `size` bytes that a worker wrote after an event's line, or fewer if it ended.

    No worker ends a line with CR LF, so the line shows whether the stream was changed on its way.
    """
    stream, changed = cast(io.BufferedReader, pipe), line.endswith(b"\r\n")
    while size and (chunk := stream.read(min(size, _CHUNK))):
        if changed:
            if chunk.endswith(b"\r") and stream.peek(1).startswith(b"\n"):
                chunk += stream.read(1)
            chunk = chunk.replace(b"\r\n", b"\n")
        size -= len(chunk)
        yield chunk
