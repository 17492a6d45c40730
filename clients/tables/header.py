"""Finds the header of a CSV file or a sheet, which may stand below titles."""

from collections.abc import Collection, Sequence
from typing import Any

from clients.data.names import counted, folded

MOST_TITLE_ROWS = 30


def header_fit(row: Sequence[Any], wanted: Collection[str]) -> tuple[bool, int]:
    """How much a row looks like the header: it names a wanted column, and is full of words."""
    names = {folded(str(cell)) for cell in row}
    words = [name for name in names if any(map(str.isalpha, name))]
    return not names.isdisjoint(map(folded, wanted)), len(words)


def find_header(rows: Sequence[Sequence[Any]], wanted: Collection[str]) -> tuple[int, list[str]]:
    """Its position among these rows, and a remark on any titles."""
    fits = [header_fit(row, wanted) for row in rows[:MOST_TITLE_ROWS]]
    if not any(cell != "" for row in rows for cell in row):
        raise ValueError("it is empty")
    position = fits.index(max(fits))
    titles = sum(any(cell != "" for cell in row) for row in rows[:position])
    return position, [f"Skipped {counted(titles, 'row')} above the header."] if titles else []
