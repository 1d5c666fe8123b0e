"""Writes the Java library and its instrumented test into a module of an Android app."""

from pathlib import Path

from inflaters.errors import FileAccessError, MissingFileError
from mobile_runtime.support import make_folder, read_bytes, replacing

_SOURCE_SETS = ("main", "androidTest")  # each is a folder here, and one in the module's src/
_PACKAGE = "modelbundler"


def write_library(module: Path, *, force: bool) -> list[Path]:
    """Write the Java files, and return their paths. Overwriting a different file needs `force`."""
    if not (module / "src/main").is_dir():
        inner = sorted(found.parent.parent for found in module.glob("*/src/main"))
        raise MissingFileError(
            f"{module} is not a module of an Android project, as it has no folder src/main. "
            f"Name the module that uses ExecuTorch, such as {inner[0] if inner else 'app'}."
        )
    files = {
        module / "src" / name / "java" / _PACKAGE / source.name: source.read_bytes()
        for name in _SOURCE_SETS
        for source in sorted(Path(__file__).with_name(name).glob("*.java"))
    }
    outdated = [path for path in files if path.exists() and not _holds(path, files[path])]
    if outdated and not force:
        raise FileAccessError(
            f"{outdated[0]} was edited, or is from another version. Nothing was written. "
            "Add --force to replace it."
        )
    for path, source in files.items():
        if path in outdated or not path.exists():
            make_folder(path.parent)
            with replacing(path) as file:
                file.write(source)
    return list(files)


def _holds(path: Path, source: bytes) -> bool:
    """Return whether the file equals `source`, ignoring line endings, which git may change."""
    return read_bytes(path).splitlines() == source.splitlines()
