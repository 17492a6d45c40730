"""One column's cells as numbers, dates or categories."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_bool, is_number

from clients.data.names import folded, number_as_text, tidy
from clients.data.reading import MISSING
from clients.errors import DataError

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]

_LONGEST_TEXT = 80
_HEAD_ROWS = 1000
_CURRENCIES = "".join(c for c in map(chr, range(0x2100)) if unicodedata.category(c) == "Sc")
_AROUND_DIGITS = f"[%{_CURRENCIES}' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_NUMBER = r"[-+]?(((\d+|[1-9]\d{0,2}(GROUP\d{3})+)(MARK\d*)?|MARK\d+)(e[-+]?\d+)?|inf(inity)?)"
_NUMBERS = {
    ".": _NUMBER.replace("MARK", r"\.").replace("GROUP", ","),
    ",": _NUMBER.replace("MARK", ",").replace("GROUP", r"\."),
}
_WITH_UNIT = r"[<>~]?[-+]?[\d.,]*\d ?[^\d\s.,:-][^\d]{0,9}\d?"
_IN_PARTS = r"[\d.,]+( ?[/:x] ?[\d.,]+)+( ?[a-z]+)?"
_TIME = r"([ t,]+\d{1,2}:\d\d.*)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_FIRST = rf"(19|20)\d\d(-(0\d|1[0-2])|[-/.]\d\d?[-/.]\d\d?{_TIME})"
_YEAR_LAST = rf"(\d\d?)([-/.])(\d\d?)[-/.](?:\d\d|\d{{4}}){_TIME}"
_WITH_MONTH = rf"(\d\d?[-. ]*{_MONTH}|{_MONTH} \d\d?)[-,. ]*(\d\d|\d{{4}}){_TIME}"
_SHORT_YEAR = rf"((\d\d?[-/.]){{2}}|\d\d?[-. ]*{_MONTH}[-,. ]*|{_MONTH} \d\d?[-,. ]+)\d\d{_TIME}"


class CellError(DataError):
    """Its message advises settings. `predict` takes none, so it says `without_settings`."""

    def __init__(self, message: str, without_settings: str, columns: Sequence[str]) -> None:
        super().__init__(message, columns=columns)
        self.without_settings = without_settings


class Cells:
    """A column, whose index gives each row's file and line.

    Each distinct value is parsed once. So the flags and texts here have one entry for each of the
    `values`, and indexing them with `codes` gives one for each row.
    """

    def __init__(self, name: str, column: pd.Series) -> None:
        self.name, self.column = name, column

    @cached_property
    def _factorized(self) -> tuple[NDArray[np.intp], NDArray[np.object_]]:
        try:
            codes, values = pd.factorize(self.column)
        except (TypeError, NotImplementedError) as error:
            fault = f"column {self.name!r} holds lists or records"
            raise CellError(f"{fault}. Add it to data.drop", fault, [self.name]) from error
        return codes, np.append(np.asarray(values, object), "")

    @property
    def codes(self) -> NDArray[np.intp]:
        """Each row's position among the `values`."""
        return self._factorized[0]

    @property
    def values(self) -> NDArray[np.object_]:
        """The distinct values. The last stands for empty cells, whose code is -1."""
        return self._factorized[1]

    @cached_property
    def head(self) -> "Cells":
        return Cells(self.name, self.column.iloc[:_HEAD_ROWS])

    @cached_property
    def plain_numbers(self) -> Floats | None:
        """Each row's number, where the column is plain enough to skip the slower parsing."""
        if self.column.dtype.kind in "iuf":
            return self.column.to_numpy(np.float64, na_value=np.nan)
        if len(self.column) <= _HEAD_ROWS or not isinstance(self.column.dtype, pd.StringDtype):
            return None
        if "." not in self.head.decimal_evidence:
            return None
        try:
            texts = pa.array(self.column.mask(self.column.isin(["", "?", "NA"])))
            return np.array(texts.cast(pa.float64()), np.float64)
        except pa.ArrowInvalid:
            return None

    @cached_property
    def is_typed(self) -> Flags:
        """Where the file itself stores a number, so that no decimal mark applies."""
        if infer_dtype(self.values) == "string":
            return np.zeros(len(self.values), bool)
        return np.array([is_number(value) and not is_bool(value) for value in self.values])

    @cached_property
    def spellings(self) -> pd.Series:
        spelled = self.values.copy()
        spelled[self.is_typed] = list(map(number_as_text, spelled[self.is_typed]))
        return pd.Series(spelled, dtype="string").str.strip()

    @cached_property
    def texts(self) -> pd.Series:
        """In lower case, and empty where the value is missing."""
        texts = self.spellings.str.lower().str.removesuffix(" 00:00:00")
        texts = texts.str.replace("\N{MINUS SIGN}", "-").mask(texts.isin(MISSING), "")
        return texts.mask(texts == "true", "1").mask(texts == "false", "0")

    @cached_property
    def is_filled(self) -> Flags:
        return (self.texts != "").to_numpy(bool)

    @cached_property
    def fits(self) -> dict[str, Flags]:
        """For each decimal mark, which values are numbers under it."""
        return {
            mark: self._bare.str.fullmatch(pattern).to_numpy(bool) | self.is_typed
            for mark, pattern in _NUMBERS.items()
        }

    @cached_property
    def is_number(self) -> Flags:
        return self.fits["."] | self.fits[","]

    @cached_property
    def is_date(self) -> Flags:
        return self.matching(f"({_YEAR_FIRST}|{_YEAR_LAST}|{_WITH_MONTH})")

    @cached_property
    def is_more_than_a_number(self) -> Flags:
        """Such as `70 kg`, `120/80` and `14:35`."""
        return self.matching(f"({_WITH_UNIT}|{_IN_PARTS})") & ~self.is_number

    def matching(self, pattern: str) -> Flags:
        return self.texts.str.fullmatch(pattern).to_numpy(bool)

    def refusal(self, fault: str) -> CellError:
        """Advises `data.categorical` only if the values repeat and are written as codes are."""
        advice = "Or add the column to data.drop"
        values_repeat = self.is_filled.sum() <= self.is_filled[self.codes].sum() / 2
        if values_repeat and self.matching(r"[\w.-]*").all():
            advice += " or, if it holds codes, to data.categorical"
        return CellError(f"{fault}. {advice}", fault, [self.name])

    def example(self, chosen: Flags) -> str:
        """The first cell with one of the `chosen` values, and where it is."""
        row = int(chosen[self.codes].argmax())
        place, number = self.column.index[row]
        return f"{self.spellings.iloc[self.codes[row]]!r:.60} in {place} {number}"

    @cached_property
    def decimal_evidence(self) -> dict[str, str]:
        """A cell that needs the decimal mark `.`, one that needs `,`, and ones that fit either."""
        if self.column.dtype.kind in "iuf":
            return {}
        if self.plain_numbers is not None:
            return self.head.decimal_evidence
        point, comma = self.fits["."], self.fits[","]
        either = point & comma & ~self.is_typed
        return self._examples(
            {
                ".": point & ~comma,
                ",": comma & ~point,
                "1.234": either & self.matching(r".*\..*"),
                "1,234": either & self.matching(".*,.*"),
            }
        )

    @cached_property
    def order_evidence(self) -> dict[str, str]:
        """A date with the `day` first, one with the `month` first, and one with `either`."""
        parts = self.texts.str.extract(f"^{_YEAR_LAST}$")
        first, second = (parts[n].astype("Float64").fillna(0).to_numpy(float) for n in (0, 2))
        has_points = (parts[1].fillna("") == ".").to_numpy(bool)  # 01.02.2024 is always day first
        day, month = (first > 12) | (has_points & (second <= 12)), second > 12
        either = (first != second) & ~day & ~month
        return self._examples({"day": day, "month": month, "either": either})

    def _examples(self, choices: dict[str, Flags]) -> dict[str, str]:
        return {
            choice: f"column {self.name!r} has {self.example(chosen)}"
            for choice, chosen in choices.items()
            if chosen.any()
        }

    def numbers(self, decimal: str, divides_percents: bool = True) -> Floats:
        if self.plain_numbers is not None:
            return self.plain_numbers
        numbers = self._parsed(decimal)
        if np.isnan(numbers[self.is_filled]).any() and self.is_more_than_a_number.any():
            raise self.refusal(
                f"column {self.name!r} has numbers with units or in several parts, but a model "
                f"needs one bare number: {self.example(self.is_more_than_a_number)}. Write each "
                f"part in a column of its own, in one unit"
            )
        self._refuse_strays(np.isnan(numbers), "numbers")
        signs = set(self.texts.str.replace(f"[^%{_CURRENCIES}]", "", regex=True)) - {""}
        if len(signs) > 1:
            mixed = " and ".join(sorted(signs))
            raise self.refusal(f"column {self.name!r} mixes {mixed}. Use one")
        if "%" in signs and divides_percents:
            is_percent = self.matching(".*%.*")
            self._refuse_strays(~is_percent & ~self.is_typed & (numbers != 0), "percentages")
            numbers[is_percent] /= 100
        return numbers[self.codes]

    def dates(self, day_first: bool) -> Floats:
        """In days since 1970."""
        if (has_short_year := self.matching(_SHORT_YEAR)).any():
            raise self.refusal(
                f"column {self.name!r} has years of two digits, but those fit any century: "
                f"{self.example(has_short_year)}. Write dates as 1947-12-31"
            )
        texts = self.spellings.where(self.is_date)
        times = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        days = _days(times)
        if (rest := np.isnan(days) & self.is_date & ~self.matching(_YEAR_FIRST)).any():
            options = {"format": "mixed", "dayfirst": day_first, "utc": True, "errors": "coerce"}
            days[rest] = _days(pd.to_datetime(texts[rest], **options))
        self._refuse_strays(np.isnan(days), "dates")
        return days[self.codes]

    def categories(self, decimal: str, is_exact: bool = False) -> NDArray[np.str_]:
        """One text for each distinct value. It is empty where the value is missing."""
        if is_exact:
            texts = list(map(tidy, self.spellings.where(self.is_filled, "")))
        else:
            pairs = zip(self.texts, self._parsed(decimal), strict=True)
            texts = [number_as_text(number) or folded(text) for text, number in pairs]
        return np.array([text[:_LONGEST_TEXT] for text in texts], str)

    @cached_property
    def _bare(self) -> pd.Series:
        """Without currency signs, percent signs, and spaces or apostrophes between digits."""
        return self.texts.str.replace(_AROUND_DIGITS, "", regex=True)

    def _parsed(self, decimal: str) -> Floats:
        """NaN where a value is no number."""
        is_written = self.fits[decimal] & ~self.is_typed
        thousands = "," if decimal == "." else "."
        plain = self._bare[is_written].str.replace(thousands, "")
        numbers = np.full(len(self.values), np.nan)
        numbers[is_written] = plain.str.replace(",", ".").to_numpy(object).astype(float)
        numbers[self.is_typed] = self.values[self.is_typed]
        return numbers

    def _refuse_strays(self, is_stray: Flags, what: str) -> None:
        if (strays := is_stray & self.is_filled).any():
            raise self.refusal(
                f"column {self.name!r} holds {what}, but {self.example(strays)}. Correct it, or "
                "write ? for a missing value"
            )


def _days(times: pd.Series) -> Floats:
    days = (times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    return days.to_numpy(np.float64, na_value=np.nan, copy=True)
