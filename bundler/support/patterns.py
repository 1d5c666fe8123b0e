"""Expands users' glob patterns. A pattern that matches nothing is an error."""

import glob
from pathlib import Path

from inflaters.errors import MissingFileError


def is_pattern(text: str) -> bool:
    return bool(set(text) & set("*?["))


def expand(pattern: str, folder: Path) -> list[Path]:
    names = glob.glob(pattern, root_dir=folder, recursive=True)
    for name in names:  # which would otherwise be left out without a word
        if not (folder / name).exists():
            raise MissingFileError(f"{folder / name} is a link to nothing. Fix it, or remove it.")
    found = sorted(file for name in names if (file := folder / name).is_file())
    if not found:
        raise MissingFileError(
            f"No file matches {folder / pattern}. Check the pattern and its case."
        )
    return found
