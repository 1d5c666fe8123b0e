"""An ExecuTorch program in memory, with the files that hold its weights."""

import contextlib
import filecmp
import io
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from inflaters.errors import Error, InvalidTypeError, InvalidValueError
from mobile_runtime.formats import open_model, parsing
from mobile_runtime.formats.executorch import SUFFIX, PteContainer, data_files, weights_file
from mobile_runtime.support import PathLike, is_same_file, permissions, reading, replacing

_COPY_BYTES = 1 << 20


@dataclass(frozen=True)
class Program:
    """What `bundle` and `strip` return for ExecuTorch. Only `buffer`, the .pte, is public."""

    buffer: bytes = field(repr=False)
    name: str = "the program"
    data: Mapping[str, bytes | Path] = field(default_factory=dict, repr=False)  # by file name
    argument_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)

    def save(self, path: PathLike) -> None:
        save_program(io.BytesIO(self.buffer), self.data, path)


def save_program(
    program: IO[bytes],
    data: Mapping[str, bytes | Path],
    path: PathLike,
    *,
    mode: int = 0o666,
    keeps_old_weights: bool = False,
) -> None:
    """Write the program. Its weights go beside it, unless they are found there already.

    The only files that they replace are those that the bundle at `path` has recorded as part of
    the model which is being replaced, and with `keeps_old_weights` not even these.
    """
    target, beside = Path(path), dict[Path, bytes | Path]()
    if data and not _finds_its_data(program, data, target):
        for name, source in data.items():
            place = target.with_name(f"{target.stem}{SUFFIX}" if len(data) == 1 else name)
            if not place.is_file() or weights_file("", place) != weights_file("", source):
                beside[place] = source
    # All are written before any is renamed, so that a full disk spares the old pair.
    with contextlib.ExitStack() as stack:
        drafts = {target: _copy(program, stack.enter_context(replacing(path, mode)))}
        for place, source in beside.items():
            if place.is_file() and (keeps_old_weights or not _is_part_of(place, target)):
                raise InvalidValueError(
                    f"{target} needs its weights in {place}, which holds other ones. Write it "
                    f"under another name or to another folder, or first move {place} away."
                )
            own_mode = mode if isinstance(source, bytes) else permissions(source)
            with io.BytesIO(source) if isinstance(source, bytes) else reading(source) as content:
                drafts[place] = _copy(content, stack.enter_context(replacing(place, own_mode)))
        if beside or target.with_suffix(SUFFIX).exists():
            for neighbour in sorted(target.parent.glob("*.pte")):
                if not is_same_file(neighbour, target):
                    _check_keeps_weights(neighbour, drafts, target)


def _is_part_of(weights: Path, model: Path) -> bool:
    with contextlib.suppress(Error), open_model(model) as old:
        recorded = None if old.is_companion else old.bundle.manifest.model
        return bool(recorded and weights_file("", weights) in recorded.weights)
    return False


def _copy(source: IO[bytes], file: IO[bytes]) -> Path:
    source.seek(0)
    shutil.copyfileobj(source, file, _COPY_BYTES)
    file.flush()
    return Path(file.name)


def _check_keeps_weights(neighbour: Path, drafts: Mapping[Path, Path], target: Path) -> None:
    """Refuse to write .ptd files that would replace or be mistaken for another program's."""
    now = _weights_of(neighbour, {})
    then = _weights_of(neighbour, drafts) if now else []
    lost = [old for old in now if not any(_same_bytes(old, new) for new in then)]
    if lost:
        own = neighbour.with_suffix(SUFFIX)
        remedy = f", or first copy {lost[0]} to {own}" if len(now) == 1 and not own.exists() else ""
        raise InvalidValueError(
            f"{neighbour} runs on the weights in {lost[0]}, and would lose them if {target} were "
            f"written. Write it to another folder{remedy}."
        )


def _weights_of(path: Path, drafts: Mapping[Path, Path]) -> list[Path]:
    """Return a program's .ptd files, or none if it is damaged or they are ambiguous."""
    with contextlib.suppress(Error, OSError), reading(path) as file, parsing(str(path)):
        return data_files(PteContainer(file, str(path)), path, drafts)
    return []


def _same_bytes(first: Path, second: Path) -> bool:
    return first == second or filecmp.cmp(first, second, shallow=False)


def _finds_its_data(program: IO[bytes], data: Mapping[str, bytes | Path], target: Path) -> bool:
    try:
        found = data_files(PteContainer(program, str(target)), target)
    except (Error, OSError):
        return False
    return len(found) == len(data) and all(
        any(isinstance(own, Path) and _same_bytes(own, file) for file in found)
        for own in data.values()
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
