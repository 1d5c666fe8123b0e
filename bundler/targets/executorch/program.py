"""An ExecuTorch program in memory, with the files that hold its weights."""

import contextlib
import filecmp
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from bundler.targets.executorch.graft import opened, without_bundle
from inflaters.errors import Error, InvalidTypeError
from mobile_runtime.formats.executorch.data_files import SUFFIX, data_files
from mobile_runtime.formats.executorch.info import ProgramInfo
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.support.files import PathLike, reading, replacing


@dataclass(frozen=True)
class Program:
    """What `bundle` and `strip` return for ExecuTorch. Only `buffer`, the .pte, is public."""

    buffer: bytes = field(repr=False)
    name: str = "the program"
    data: Mapping[str, bytes | Path] = field(default_factory=dict, repr=False)  # by file name
    argument_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, model: ModelInfo) -> "Program":
        model.check_intact()
        data = {file.name: file for file in cast(ProgramInfo, model).data_files}
        return cls(model.read_bytes(), model.path, data)

    def stripped(self) -> "Program":
        return replace(self, buffer=without_bundle(self.buffer, self.name))

    def save(self, path: PathLike) -> None:
        """Write the program. Its weights go beside it, unless they are found there already."""
        target, files = Path(path), dict[PathLike, bytes | Path]({path: self.buffer})
        if self.data and not self._finds_its_data(target):
            for name, source in self.data.items():
                own = f"{target.stem}{SUFFIX}" if len(self.data) == 1 else name
                files[target.with_name(own)] = source
        # All are written before any is renamed, so that a full disk spares the old pair.
        with contextlib.ExitStack() as drafts:
            for place, source in files.items():
                file = drafts.enter_context(replacing(place))
                if isinstance(source, bytes):
                    file.write(source)
                else:
                    with reading(source) as content:
                        shutil.copyfileobj(content, file)
                file.flush()

    def _finds_its_data(self, target: Path) -> bool:
        try:
            found = data_files(opened(self.buffer), target)
        except (Error, OSError):
            return False
        return len(found) == len(self.data) and all(
            any(isinstance(own, Path) and filecmp.cmp(own, file, False) for file in found)
            for own in self.data.values()
        )


def as_program(model: Any) -> Program | None:
    """Return a program for any of ExecuTorch's own objects, and None for anything else."""
    if isinstance(model, Program):
        return model
    kind = type(model).__name__
    if kind == "EdgeProgramManager":
        return from_manager(model.to_executorch())
    if kind == "ExecutorchProgramManager":
        return from_manager(model)
    if kind == "ExportedProgram":
        raise InvalidTypeError(
            "An ExportedProgram is not lowered yet. Pass "
            "executorch.exir.to_edge_transform_and_lower(program, partitioner=[...])."
        )
    return None


def from_manager(manager: Any) -> Program:
    return Program(bytes(manager.buffer), data=_data_of(manager), argument_names=_names_of(manager))


def _data_of(manager: Any) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        manager.write_tensor_data_to_file(folder)
        return {file.name: file.read_bytes() for file in sorted(Path(folder).iterdir())}


def _names_of(manager: Any) -> dict[str, tuple[str, ...]]:
    found = {}
    for name in manager.methods:
        calls = manager.exported_program(name).module_call_graph
        signature = calls[0].signature if calls else None
        found[name] = tuple(getattr(signature, "forward_arg_names", None) or ())
    return found
