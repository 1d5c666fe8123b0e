"""Sizes, times and shapes, and how they are written for people."""

from collections.abc import Sequence

MAX_AXES = 32  # of a tensor, or of a step of its recipe


def format_bytes(count: int) -> str:
    """Write a size in decimal units, as app stores do: 40 B, 71.2 kB, 1.5 MB."""
    if abs(count) < 1000:
        return f"{count} B"
    for unit, size in (("kB", 1e3), ("MB", 1e6), ("GB", 1e9)):
        if abs(count) < size * 999.95:
            return f"{count / size:.1f} {unit}"
    return f"{count / 1e12:,.1f} TB"


def format_time(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= size * 0.9995:
            return f"{microseconds / size:#.3g} {unit}".replace(". ", " ")
    return f"{microseconds:#.3g} µs".replace(". ", " ")


def format_tensor(dtype: str, shape: Sequence[int]) -> str:
    return f"{dtype}[{','.join(map(str, shape))}]"
