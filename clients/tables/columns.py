"""What each column of a table is: numbers, dates, categories, or nothing to learn from."""

import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clients.data.reading import FEW_VALUES, Kind, Reading
from clients.errors import DataError
from clients.tables.cells import Cells, Flags, are_plain_words

_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|mrn)$|^(patient|subject|participant)$)|[a-z](ID|Id)$")
_ROW_NUMBER = re.compile(r"column \d+|unnamed: \d+|index|row|key", re.IGNORECASE)
_WITH_UNIT = r"[<>~]?[-+]?[\d.,]*\d ?[^\d\s.,:-][^\d]{0,9}\d?"
_FEWEST_ROWS = 30
"""In a shorter table, values that never repeat say nothing about their column."""


def kind_of(cells: Cells, is_categorical: bool) -> Kind:
    if not (is_categorical or isinstance(cells.column.dtype, pd.CategoricalDtype)):
        judged = cells if cells.plain_numbers is None else cells.head
        if _mostly(judged, judged.is_number) and not judged.matching(r"0\d[\d.]*").any():
            return "numbers"
        if cells.is_date.sum() > cells.is_filled.sum() / 2:
            return "dates"
        has_unit = cells.matching(_WITH_UNIT) & ~cells.is_number
        if has_unit.sum() > FEW_VALUES and _mostly(cells, has_unit):
            raise DataError(
                f"column {cells.name!r} has numbers with units, such as {cells.example(has_unit)}. "
                "Write the bare numbers in one unit. A column of codes goes into data.categorical"
            )
    return "exact categories" if spelling_matters(cells, cells.categories(".")) else "categories"


def _mostly(cells: Cells, fits: Flags) -> bool:
    """A few words among many numbers are mistakes, which reading the column then names."""
    strays = np.sum(cells.is_filled & ~fits)
    return bool(strays == 0 or fits.sum() > max(FEW_VALUES, 2 * strays))


def spelling_matters(cells: Cells, keys: NDArray[Any]) -> set[str]:
    """Spellings that share a key, stand in one file, and are not plainly one word typed twice."""
    is_twin = pd.Series(keys).duplicated(keep=False).to_numpy() & cells.is_filled
    if not is_twin.any():
        return set()
    rows = is_twin[cells.codes]
    codes, files = cells.codes[rows], cells.column.index.codes[0][rows]
    spellings = cells.categories(".", is_exact=True)
    groups = pd.Series(spellings[codes]).groupby([files, keys[codes]]).unique()
    twins = [set(group) for group in groups if len(group) > 1]
    # Where one word comes in two spellings, as Yes and YES, the column was typed loosely.
    return set() if not twins or any(map(are_plain_words, twins)) else twins[0]


def why_no_input(cells: Cells, is_whole: bool) -> str | None:
    """Why a column is left out by default, if it is."""
    numbers = pd.to_numeric(pd.Series(cells.head.values), errors="coerce").to_numpy(float)
    if (numbers[np.isfinite(numbers)] % 1).any() and len(numbers) > 2:  # measurements
        return None
    filled, distinct = np.sum(cells.is_filled[cells.codes]), cells.is_filled.sum()
    if is_whole and (distinct == 0 or (distinct == 1 and filled == len(cells.codes) > 1)):
        return "is the same in every row" if distinct else "is empty"
    if _ID.search(cells.name) and distinct > FEW_VALUES:
        return "is an id"
    if filled >= _FEWEST_ROWS and _numbers_the_rows(cells):
        return "numbers the rows"
    if filled >= _FEWEST_ROWS and distinct > 0.9 * filled:
        if _ROW_NUMBER.fullmatch(cells.name):
            return "numbers the rows"
        is_text = ~(cells.is_number | cells.is_date | cells.matching(_WITH_UNIT))
        if is_text[cells.is_filled].mean() > 0.5:
            return "is an id or free text"
    return None


def _numbers_the_rows(cells: Cells) -> bool:
    """Whether the longest file has each whole number of a range once, with few gaps."""
    files = cells.column.index.codes[0]
    codes = cells.codes[files == np.bincount(files).argmax()]
    if len(np.unique(codes)) < max(len(codes), _FEWEST_ROWS):
        return False
    numbers = pd.to_numeric(cells.values[codes], errors="coerce")
    return bool(np.ptp(numbers) < 2 * len(codes))


def is_repeating_id(cells: Cells) -> bool:
    distinct = cells.is_filled.sum()
    return FEW_VALUES < distinct < 0.9 * np.sum(cells.is_filled[cells.codes])


def looks_like_id(name: str) -> bool:
    return bool(_ID.search(name))


def as_arrays(
    columns: Mapping[str, Cells], reading: Reading, separator: str | None, decimal: str | None
) -> tuple[dict[str, NDArray[Any]], Reading]:
    """The columns as `reading` has them, and `reading` with what these cells have shown."""
    numeric = [cells for name, cells in columns.items() if reading.kinds[name] == "numbers"]
    dated = [cells for name, cells in columns.items() if reading.kinds[name] == "dates"]
    decimal = _decimal_mark(numeric, separator, decimal, reading.decimal)
    day_first = _day_first(dated, reading.day_first)
    arrays: dict[str, NDArray[Any]] = {}
    for name, cells in columns.items():
        match reading.kinds[name]:
            case "numbers":
                arrays[name] = cells.numbers(decimal or ".", not reading.is_format_2)
            case "dates":
                arrays[name] = cells.dates(bool(day_first))
            case kind:
                texts = cells.categories(decimal or ".", kind == "exact categories")
                arrays[name] = texts[cells.codes]
    return arrays, reading.model_copy(update={"decimal": decimal, "day_first": day_first})


def _decimal_mark(
    columns: list[Cells], separator: str | None, setting: str | None, earlier: str | None
) -> str | None:
    found = ChainMap(*(cells.decimal_evidence for cells in columns))
    if "." in found and "," in found:
        raise DataError(f"{found['.']}, but {found[',']}. Use one decimal mark")
    if "." in found or "," in found:
        return "." if "." in found else ","
    if setting or not found:
        return setting or earlier
    # Whoever writes decimal commas separates the cells by semicolons, and hardly ever by commas.
    if "1,234" not in found and (separator == "," or (separator != ";" and not earlier)):
        return "."
    if earlier:
        return earlier
    raise DataError(
        f"{found.get('1,234') or found['1.234']}, which could have a decimal mark or a thousands "
        'separator. Set data.decimal to "," or "."'
    )


def _day_first(columns: list[Cells], earlier: bool | None) -> bool | None:
    found = ChainMap(*(cells.order_evidence for cells in columns))
    cure = "Write dates as 2024-12-31"
    if "day" in found and "month" in found:
        raise DataError(f"{found['day']}, but {found['month']}. {cure}")
    if "day" in found or "month" in found:
        return "day" in found
    if found and earlier is None:
        raise DataError(f"{found['either']}, whose day could be its month. {cure}")
    return earlier
