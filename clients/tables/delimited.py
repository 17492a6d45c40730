"""A CSV file's rows. One whose cells cannot be told apart is refused, and never repaired."""

import csv
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa

from clients.errors import DataError
from clients.tables.header import MOST_TITLE_ROWS, find_header, header_fit

_ROWS_AT_ONCE = 500


def separator_of(lines: Sequence[str], wanted: Collection[str]) -> str:
    """The one that gives the best header."""

    def best_fit(separator: str) -> tuple[bool, int]:
        rows = csv.reader(lines[: 2 * MOST_TITLE_ROWS], delimiter=separator, skipinitialspace=True)
        return max((header_fit(row, wanted) for row in rows), default=(False, 0))

    return max(",;\t|", key=best_fit)


def read_lines(
    lines: Sequence[str], separator: str, wanted: Collection[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The rows below the header as text, by their lines, and a remark on any titles."""
    rows = _parsed_rows(lines, separator)
    top = list(islice(rows, MOST_TITLE_ROWS))
    position, remarks = find_header([row for _, row in top], wanted)
    header, body = top[position][1], chain(top[position + 1 :], rows)
    line_numbers, widths, is_checked, pieces = [], [], [], []
    # Python's strings take much memory, so a few rows at a time move into Arrow's.
    while batch := list(islice(body, _ROWS_AT_ONCE)):
        line_numbers += [number for number, _ in batch]
        widths += [len(row) for _, row in batch]
        # An empty row or a footnote may have any width. Having no label, it is skipped later.
        is_checked += [len(row) > 1 and any(row) for _, row in batch]
        pieces.append(pa.array([cell for _, row in batch for cell in row], pa.large_string()))
    cells = pa.chunked_array(pieces, pa.large_string()).combine_chunks()
    counts = pd.Series(widths, pd.Index(line_numbers, name="line"), dtype=int)
    checked = counts[np.array(is_checked, bool)]
    usual_width = int(checked.mode().min()) if len(checked) else len(header)
    row_starts = (counts.cumsum() - counts).to_numpy()
    columns = {}
    for n in range(usual_width):
        positions = pa.array(row_starts + n, mask=counts.to_numpy() <= n)
        columns[n] = pd.arrays.ArrowStringArray(cells.take(positions))
    frame = pd.DataFrame(columns, counts.index)
    return frame.set_axis(_names(header, frame, checked), axis=1), remarks


def _names(header: list[str], frame: pd.DataFrame, widths: pd.Series) -> list[str]:
    """A name for each column, once every row is known to have that many cells."""
    width = frame.shape[1]
    has_cells_beyond_header = (frame.iloc[:, len(header) :].fillna("") != "").any(axis=None)
    if has_cells_beyond_header:
        if width == len(header) + 1 and frame[0].dropna().is_unique and len(frame) > 1:
            header = ["", *header]  # R writes no name above its row names
        width = len(header)
    last_named = max((n for n, name in enumerate(header, 1) if name.strip()), default=0)
    width = max(width, last_named)
    if len(odd := widths[widths != width]):
        raise DataError(
            f"line {odd.index[0]} has {odd.iloc[0]} cells where {width} are expected, so its "
            "values would land in other columns. Add what is missing, or quote text with separators"
        )
    return (header + [""] * width)[:width]


def _parsed_rows(lines: Sequence[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line on which it begins. An empty line is a row with no cells."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for row in reader:
            if reader.line_num > start:
                _refuse_open_quote(lines[start - 1 : reader.line_num], start, len(row), separator)
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"line {start} opens a quote that does not end with its cell ({error})"
        ) from error


def _refuse_open_quote(lines: Sequence[str], start: int, width: int, separator: str) -> None:
    """A cell may hold line breaks. But if its lines look like rows, a stray quote took them in."""
    filled = [line for line in lines if line.strip()]
    like_rows = sum(line.count(separator) >= max(1, width - 1) for line in filled)
    if like_rows >= max(2, len(filled) / 2):
        raise DataError(
            f"line {start} opens a quote that takes in the rows up to line "
            f"{start + len(lines) - 1}. Remove that quotation mark. If this really is one cell, "
            "save the table as a workbook or as Parquet"
        )
