"""Plain text tables, and the escaping of users' text for a terminal."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len


def printable(text: object) -> str:
    """Return users' text, with an escape for whatever could move the cursor or break a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], right: str = "") -> list[str]:
    """Lay out rows, never wrapped or cut. `right` names the columns to align right."""
    cells = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    numeric = right.split(",")

    def padded(name: str, width: int, cell: str) -> str:
        padding = " " * (width - cell_len(cell))
        return padding + cell if name in numeric else cell + padding

    return ["  ".join(map(padded, header, widths, row)).rstrip() for row in cells]


def first_few(names: Sequence[str], most: int = 5) -> str:
    """Join names as in "a, b and 3 more"."""
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(names[:most]) + more
