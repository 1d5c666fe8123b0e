"""A progress bar that appears only on a terminal, and only after 1.5 seconds."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from mobile_runtime.support import Progress, silent

_PATIENCE = 1.5  # seconds


@contextlib.contextmanager
def progress_bar(total: int | None) -> Iterator[Progress]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield silent
        return
    from rich import progress as bars
    from rich.console import Console

    from bundler.support.text import printable

    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = display.add_task("Starting", total=total, completed=-1)
    timer = threading.Timer(_PATIENCE, display.start)
    timer.start()
    try:
        yield lambda what: display.update(task, advance=1, description=printable(what))
    finally:
        timer.cancel()
        timer.join()
        if display.live.is_started:
            display.stop()
