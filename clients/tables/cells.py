"""From a DataFrame's cells to rows whose every column is either numbers or lower-case text."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clients.data.names import folded, tidy
from clients.errors import DataError
from clients.tables.files import MISSING
from clients.tables.spec import number_as_text

_LONGEST_TEXT = 80
_FEW_VALUES = 10
"""A column with more distinct numbers than this is no set of codes, and must hold only numbers."""
_SIGNS = r"[%$€£'\s]"


def _number_pattern(decimal: str, grouping: str) -> str:
    mark, group = re.escape(decimal), re.escape(grouping)
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"[-+]?(({whole}({mark}\d*)?|{mark}\d+)(e[-+]?\d+)?|inf(inity)?)"


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def as_rows(frame: pd.DataFrame, decimal: str | None) -> NDArray[np.void]:
    """A field for each column. What is missing is NaN among numbers, and empty among texts."""
    texts = {
        name: _distinct(column)
        for name, column in frame.items()
        if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column)
    }
    decimal = decimal or _decimal_mark({name: values for name, (_, values) in texts.items()})
    columns: dict[str, NDArray[Any]] = {}
    for name, column in frame.items():
        if name in texts:
            columns[name] = _parsed(name, column, *texts[name], decimal)
            continue
        columns[name] = values = column.to_numpy(np.float64, na_value=np.nan)
        if decimal == "," and (values % 1 > 0).any():
            raise DataError(
                f"column {name!r} has points, as in {values[values % 1 > 0][0]}, though the table "
                "has decimal commas. Save it with one decimal mark and no thousands separators"
            )
    rows = np.empty(len(frame), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        rows[name] = values
    return rows


def filled_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[(frame.notna() & (frame != "")).any(axis=1)]


def as_names(column: pd.Series) -> NDArray[np.object_]:
    """A column of labels or clients as they are spelled, with empty text for what is missing."""
    codes, values = pd.factorize(column)
    return np.array([*(tidy(_as_text(value)) for value in values), ""], object)[codes]


def _as_text(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return number_as_text(value)
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", str(value))


def _distinct(column: pd.Series) -> tuple[NDArray[np.intp], pd.Series]:
    """Each cell's position among the column's values. The last of those stands for missing."""
    codes, values = pd.factorize(column)
    texts = pd.Series([*map(str, values), ""], dtype="string").str.strip().str.lower()
    texts = texts.str.removesuffix(" 00:00:00")  # a date is the same in text and once parsed
    texts = texts.str.replace("\N{MINUS SIGN}", "-").mask(texts.isin(MISSING), "")
    return codes, texts.replace({"true": "1", "false": "0"})


def _fits(texts: pd.Series, decimal: str) -> pd.Series:
    return texts.str.replace(_SIGNS, "", regex=True).str.fullmatch(_NUMBERS[decimal])


def _decimal_mark(columns: dict[str, pd.Series]) -> str:
    """Told by the columns that are numbers under one mark and not under the other."""
    ambiguous, marks = None, {}
    for name, texts in columns.items():
        if not len(commas := texts[texts.str.contains(",", regex=False)]):
            continue
        fitting = [mark for mark in _NUMBERS if _fits(commas, mark).mean() > 0.9]
        if len(fitting) == 1:
            marks[fitting[0]] = name
        elif fitting:
            ambiguous = (
                f"in column {name!r}, {commas.iloc[0]} could have a decimal comma or thousands"
            )
    if len(marks) > 1:
        ambiguous = f"column {marks[',']!r} has decimal commas, and {marks['.']!r} thousands commas"
    if ambiguous and len(marks) != 1:
        raise DataError(f'{ambiguous}. Set data.decimal to "," or "."')
    return next(iter(marks), ".")


def _parsed(
    name: str, column: pd.Series, codes: NDArray[np.intp], texts: pd.Series, decimal: str
) -> NDArray[Any]:
    is_number = _fits(texts, decimal).to_numpy(bool)
    grouping = "\\." if decimal == "," else ","
    plain = texts[is_number].str.replace(f"{_SIGNS}|{grouping}", "", regex=True)
    numbers = np.full(len(texts), np.nan)
    numbers[is_number] = plain.str.replace(",", ".").astype(float)
    words = np.flatnonzero(~is_number & (texts != "").to_numpy(bool))
    if not len(words):
        return numbers[codes]
    if is_number.sum() > max(_FEW_VALUES, 2 * len(words)):
        row = int(np.flatnonzero(codes == words[0])[0])
        number = column.index[row] + 1
        raise DataError(
            f"column {name!r} holds numbers, but {column.iloc[row]!r} in row {number} of "
            "the data. Correct it, write ? for a missing value, or add the column to data.drop"
        )
    spelled = [
        number_as_text(number) if fits else folded(text)[:_LONGEST_TEXT]
        for text, number, fits in zip(texts, numbers, is_number, strict=True)
    ]
    return np.array(spelled, str)[codes]
