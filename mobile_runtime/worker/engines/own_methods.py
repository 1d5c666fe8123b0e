"""A copy of a .pte that lists only the model's own methods, for a program with many samples.

ExecuTorch's Python binding looks each method up by name as it loads a program, which takes time in
the square of their number: 0.8 s for 10,000 samples. An app does no such thing.
"""

import contextlib
import os
import shutil
import struct
import tempfile
from collections.abc import Iterator

from mobile_runtime.formats.executorch.pte import PteContainer
from mobile_runtime.formats.executorch.schema import ExecutionPlan, Program
from mobile_runtime.support.fields import Pages

_FEW_METHODS = 100  # for which the lookups take about 0.1 ms
_OPEN_FILES = "/proc/self/fd"  # which names a file that is gone however this process ends
_LENGTH = struct.Struct("<I")  # stands before a FlatBuffer's vector


@contextlib.contextmanager
def with_own_methods(path: str) -> Iterator[str]:
    """Yield the path of such a copy, or `path` itself if that is as quick, or off Linux.

    Only the length of the list of methods differs, so it loads the same bytes as the original.
    """
    with open(path, "rb") as file, contextlib.ExitStack() as stack:
        start, count = Pages(file).table().extent(Program.PLANS, _LENGTH.size)
        if count > _FEW_METHODS and os.path.isdir(_OPEN_FILES):
            program = PteContainer(file, path)
            names = [x.text(ExecutionPlan.NAME) for x in program.program.children(Program.PLANS)]
            while names[1:] and names[-1] in program.added_methods:
                names.pop()
            copy = stack.enter_context(tempfile.TemporaryFile())
            file.seek(0)
            shutil.copyfileobj(file, copy)
            copy.seek(start - _LENGTH.size)
            copy.write(_LENGTH.pack(len(names)))
            copy.flush()
            path = f"{_OPEN_FILES}/{copy.fileno()}"
            del program  # or every fork would carry its tables
        yield path
