"""What each column of a table is: numbers, dates, categories, or nothing to learn from."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clients.data.examples import Indices
from clients.data.reading import FEW_VALUES, Kind, Reading
from clients.errors import DataError
from clients.tables.cells import CellError, Cells, Flags

_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|mrn)$|^(patient|subject|participant)$)|[a-z](ID|Id)$")
_ROW_NUMBER = re.compile(r"column \d+|unnamed: \d+|index|row|key", re.IGNORECASE)
_PHONE_NUMBER = r"[+(]*(\d[-() ]{0,2}){9,}"
_CARD_NUMBER = r"((\d ?){15,}(\.0)?|\d(\.\d+)?e\+1[5-9])"
"""Fifteen digits or more. A spreadsheet writes a card's sixteen as 4.11111e+15."""
_WHOLE_NUMBER = r"\d+(\.0)?"
_SHORTEST_SERIAL_NUMBER = 6
_AMOUNT_OR_DAY = r"(\d+00|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d)(\.0)?"
_LEADING_ZERO = r"0\d[\d.]*"
_FEWEST_ROWS = 30
"""In a shorter table, values that never repeat say nothing about their column."""
_HANDFUL = 10
"""A value with no more rows than this may well belong to one person."""
_FEWEST_GROUPS = 5
"""With fewer groups, a real category may match them by chance."""
_MANY_GROUPS = 30
"""Among this many people, some share their age or their height."""


def kind_of(cells: Cells, is_categorical: bool) -> Kind:
    if not (is_categorical or isinstance(cells.column.dtype, pd.CategoricalDtype)):
        sample = cells if cells.plain_numbers is None else cells.head
        if _mostly(sample, sample.is_number) and not sample.matching(_LEADING_ZERO).any():
            return "numbers"
        if cells.is_date.sum() > cells.is_filled.sum() / 2:
            return "dates"
        is_measured = cells.is_more_than_a_number
        if is_measured.sum() > FEW_VALUES and _mostly(cells, is_measured):
            return "numbers"  # reading them as such then refuses them, and says how to mend them
    if rival_spellings(cells, cells.categories(".")):
        return "exact categories"
    return "categories"


def _mostly(cells: Cells, fits: Flags) -> bool:
    """Whether the values that do not fit are so few that they are probably mistakes."""
    strays = np.sum(cells.is_filled & ~fits)
    return bool(strays == 0 or fits.sum() > max(FEW_VALUES, 2 * strays))


def rival_spellings(cells: Cells, keys: NDArray[Any]) -> set[str]:
    """Values of one file that share a key and yet seem to differ in meaning, as `Aa` and `aa`."""
    is_twin = pd.Series(keys).duplicated(keep=False).to_numpy() & cells.is_filled
    if not is_twin.any():
        return set()
    rows = is_twin[cells.codes]
    codes, files = cells.codes[rows], cells.column.index.codes[0][rows]
    spellings = cells.categories(".", is_exact=True)
    groups = pd.Series(spellings[codes]).groupby([files, keys[codes]]).unique()
    twins = [set(group) for group in groups if len(group) > 1]
    # Where one word comes in two spellings, as Yes and YES, the column was typed loosely.
    if not twins or any(map(_are_one_word, twins)):
        return set()
    return twins[0]


def _are_one_word(spellings: set[str]) -> bool:
    """Whether these differ as `Male` and `MALE` do, and not as the genotypes `Aa` and `aa`."""
    letter = r"[^\W\d_]"
    if any(len(re.findall(letter, spelling)) < 3 for spelling in spellings):
        return False
    words = re.findall(f"{letter}+", " ".join(spellings))
    return all(word.islower() or word.isupper() or word.istitle() for word in words)


def why_no_input(cells: Cells, is_whole: bool, groups: Indices | None) -> str | None:
    """Why a column is left out by default, if it is. `groups` has each row's, or -1."""
    numbers = pd.to_numeric(pd.Series(cells.head.values), errors="coerce").to_numpy(float)
    has_fractions = (numbers[np.isfinite(numbers)] % 1).any()
    if has_fractions and len(numbers) > 2:
        return None
    filled_rows, distinct = np.sum(cells.is_filled[cells.codes]), cells.is_filled.sum()
    if is_whole and distinct == 0:
        return "is empty"
    if is_whole and distinct == 1 and filled_rows == len(cells.codes) > 1:
        return "is the same in every row"
    if looks_like_id(cells.name) and distinct > FEW_VALUES:
        return "is an id"
    is_phone = cells.matching(_PHONE_NUMBER) & ~cells.matching(r"[1-9][\d ]*")
    if (is_phone | cells.matching(_CARD_NUMBER))[cells.codes].sum() > 0.9 * filled_rows:
        return "looks like card or phone numbers"
    if groups is not None and _could_be_serial(cells) and _numbers_the_groups(cells, groups):
        return "numbers the groups (if it is a measurement, write it in thousands)"
    if filled_rows >= _FEWEST_ROWS:
        hardly_repeats = distinct > 0.9 * filled_rows
        if _numbers_the_rows(cells) or (hardly_repeats and _ROW_NUMBER.fullmatch(cells.name)):
            return "numbers the rows"
        if distinct > FEW_VALUES and _has_few_rows_a_value(cells) and _is_text(cells):
            if hardly_repeats:
                return "is an id or free text"
            return "has only a few rows for each value, as names and ids do"
    if groups is not None and _follows_the_groups(cells, groups) and _is_text(cells):
        return "only identifies the group"
    return None


def may_number_people(cells: Cells, groups: Indices | None) -> bool:
    """Long whole numbers of one width. Amounts look the same, so this is only worth a remark."""
    if not _could_be_serial(head := cells.head) or head.is_filled.sum() <= FEW_VALUES:
        return False
    widths = head.texts[head.is_filled].str.removesuffix(".0").str.len()
    if not _SHORTEST_SERIAL_NUMBER <= widths.min() == widths.max():
        return False
    return groups is None or _is_one_to_one(_beside_groups(cells, groups))


def _is_text(cells: Cells) -> bool:
    is_text = ~(cells.is_number | cells.is_date | cells.is_more_than_a_number)
    return bool(is_text[cells.is_filled].mean() > 0.5)


def _could_be_serial(cells: Cells) -> bool:
    """Whether it holds whole numbers that are neither round amounts nor days such as 20241231."""
    if not (cells.is_filled.any() and cells.matching(_WHOLE_NUMBER)[cells.is_filled].all()):
        return False
    return bool(cells.matching(_AMOUNT_OR_DAY)[cells.is_filled].mean() < 0.5)


def _beside_groups(cells: Cells, groups: Indices) -> pd.DataFrame:
    """The `value` and the `group` of each row that has both."""
    is_known = cells.is_filled[cells.codes] & (groups >= 0)
    return pd.DataFrame({"value": cells.codes[is_known], "group": groups[is_known]})


def _is_one_to_one(rows: pd.DataFrame) -> bool:
    pairs = rows.drop_duplicates()
    return bool(pairs["value"].is_unique and pairs["group"].is_unique)


def _numbers_the_groups(cells: Cells, groups: Indices) -> bool:
    """Whether each of many groups repeats one value, which no other group has."""
    rows = _beside_groups(cells, groups)
    repeating = (rows["group"].value_counts() > 1).sum()
    return repeating >= _MANY_GROUPS and _is_one_to_one(rows)


def _has_few_rows_a_value(cells: Cells) -> bool:
    """By the typical row, since a real category may also have a long tail of rare values."""
    codes = cells.codes[cells.is_filled[cells.codes]]
    return bool(np.median(np.bincount(codes)[codes]) <= _HANDFUL)


def _follows_the_groups(cells: Cells, groups: Indices) -> bool:
    """Whether nearly every row has a value that no other group has. Some people share a name."""
    rows = _beside_groups(cells, groups)
    holders = rows.groupby("value")["group"].nunique()
    return len(holders) >= _FEWEST_GROUPS and bool((holders.loc[rows["value"]] == 1).mean() > 0.8)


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
    day_first, refusals = None, list[CellError]()
    with _collecting(refusals):
        day_first = _day_first(dated, reading.day_first)
    arrays: dict[str, NDArray[Any]] = {}
    for name, cells in columns.items():
        with _collecting(refusals):
            match reading.kinds[name]:
                case "numbers":
                    arrays[name] = cells.numbers(decimal or ".", not reading.is_format_2)
                case "dates":
                    arrays[name] = cells.dates(bool(day_first))
                case kind:
                    texts = cells.categories(decimal or ".", kind == "exact categories")
                    arrays[name] = texts[cells.codes]
    if refusals:
        faults = ".\n".join(refusal.without_settings for refusal in refusals)
        raise CellError(".\n".join(map(str, refusals)), faults, refusals[0].columns)
    return arrays, reading.model_copy(update={"decimal": decimal, "day_first": day_first})


@contextmanager
def _collecting(refusals: list[CellError]) -> Iterator[None]:
    """So that one attempt names every column that needs mending."""
    try:
        yield
    except CellError as error:
        refusals.append(error)


def _decimal_mark(
    columns: list[Cells], separator: str | None, setting: str | None, earlier: str | None
) -> str | None:
    """The cells decide if they can, then `data.decimal`, then what `earlier` files showed."""
    found = ChainMap(*(cells.decimal_evidence for cells in columns))
    if "." in found and "," in found:
        raise DataError(
            f"{found['.']}, but {found[',']}. Use one decimal mark",
            columns=[next(cells.name for cells in columns if "." in cells.decimal_evidence)],
        )
    if "." in found or "," in found:
        return "." if "." in found else ","
    if setting or not found:
        return setting or earlier
    # Only cells such as 1.234 and 1,234 are left. Decimal commas go with semicolons between the
    # cells, and hardly ever with commas.
    suggests_point = separator == "," or (separator != ";" and not earlier)
    if suggests_point and "1,234" not in found:
        return "."
    if earlier:
        return earlier
    form = "1,234" if "1,234" in found else "1.234"
    fault = f"{found[form]}, which could have a decimal mark or a thousands separator"
    raise CellError(
        f'{fault}. Set data.decimal to "," or "."',
        f"{fault}. Write it without a separator, or with a fourth decimal",
        [next(cells.name for cells in columns if form in cells.decimal_evidence)],
    )


def _day_first(columns: list[Cells], earlier: bool | None) -> bool | None:
    found = ChainMap(*(cells.order_evidence for cells in columns))
    cure = "Write dates as 2024-12-31"
    if "day" in found and "month" in found:
        culprit = next(cells for cells in columns if "day" in cells.order_evidence)
        raise culprit.refusal(f"{found['day']}, but {found['month']}. {cure}")
    if "day" in found or "month" in found:
        return "day" in found
    if found and earlier is None:
        culprit = next(cells for cells in columns if "either" in cells.order_evidence)
        raise culprit.refusal(f"{found['either']}, whose day could be its month. {cure}")
    return earlier
