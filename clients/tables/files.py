"""One table's file as a DataFrame. Which files are tables can be asked without importing pandas."""

import csv
import hashlib
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from clients.data.names import folded, listed, tidy
from clients.data.options import ReadOptions
from clients.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

_TEXT, _SHEETS = (".csv", ".tsv", ".tab"), (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 30
MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null")


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (*_TEXT, *_SHEETS, *_PARQUET)


def read_frame(
    file: Path, options: ReadOptions, wanted: Collection[str], as_text: Collection[str] = ()
) -> tuple["pd.DataFrame", list[str]]:
    """The table and any remarks. Its header is the first row that names one of `wanted`."""
    import pandas as pd

    remarks = []
    try:
        if file.suffix.lower() in _PARQUET:
            frame = pd.read_parquet(file)
            frame = frame.reset_index(drop=not all(frame.index.names))
        elif file.suffix.lower() in _SHEETS:
            with pd.ExcelFile(file, engine="calamine") as book:
                first, *others = book.sheet_names
                cells = book.parse(
                    options.subset or first, header=None, dtype=object, na_filter=False
                )
            if others and not options.subset:
                remarks.append(f"Only the sheet {first!r} is read. data.subset names another.")
            start = _header_row(cells.head(_MOST_TITLE_ROWS).to_numpy().tolist(), wanted)
            frame = cells[start + 1 :].set_axis(cells.iloc[start].tolist(), axis=1)
        else:
            frame = _read_text(file, options.encoding or "utf-8-sig", wanted, as_text)
    except UnicodeError as error:
        raise DataError(
            f'{file} is not {options.encoding or "UTF-8"} text. Save it as "CSV UTF-8", or name '
            "its encoding, such as cp1252 or utf-16, in data.encoding or in predict's --encoding"
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # each reader has errors of its own
        raise DataError(f"{file} cannot be read as a table: {str(error).strip()}") from error
    return named(frame, str(file)), remarks


def named(frame: "pd.DataFrame", source: str) -> "pd.DataFrame":
    """With a name of its own for each column, and without nameless, empty ones."""
    names = [tidy(str(name)) for name in frame.columns]
    filled = [
        n
        for n, name in enumerate(names)
        if name or frame.iloc[:, n].replace("", None).notna().any()
    ]
    names = [names[n] or f"column {n + 1}" for n in filled]
    keys = list(map(folded, names))
    if twins := [name for n, name in enumerate(names) if keys[n] in keys[:n]]:
        raise DataError(f"{source} has two columns called {listed(twins, 1)}. Is there a header?")
    return frame.iloc[:, filled].set_axis(names, axis=1).reset_index(drop=True)


def stored_frame(frame: "pd.DataFrame") -> Path:
    """A copy in the user's cache, from which Flower's processes and a later `resume` read it."""
    frame = named(frame.reset_index(drop=not all(frame.index.names)), "the DataFrame")
    mixed = [name for name, column in frame.items() if column.dtype == object]
    content = frame.astype(dict.fromkeys(mixed, "string")).to_parquet()
    folder = user_cache_path("hedgerow") / "frames" / hashlib.sha256(content).hexdigest()[:16]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (file := folder / "dataframe.parquet").exists() or file.stat().st_size != len(content):
        file.write_bytes(content)
    return file


def _read_text(
    file: Path, encoding: str, wanted: Collection[str], as_text: Collection[str]
) -> "pd.DataFrame":
    import pandas as pd

    with file.open(encoding=encoding) as stream:
        lines = list(islice(stream, _MOST_TITLE_ROWS))
        if not "".join(lines).strip():
            raise ValueError("it is empty")
        start = _header_row((re.split(f'[{_SEPARATORS}"]', line) for line in lines), wanted)
        separator = max(_SEPARATORS, key=re.sub('".*?"', "", lines[start]).count)
        [names] = csv.reader([lines[start]], delimiter=separator, skipinitialspace=True)
        texts = {n for n, name in enumerate(names) if folded(name) in map(folded, as_text)}
        stream.seek(0)
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                stream,
                sep=separator,
                skiprows=start + 1,
                names=range(len(names)),
                index_col=False,
                dtype=dict.fromkeys(texts, str),
                keep_default_na=False,
                na_values={n: ["", "?", "NA"] for n in range(len(names)) if n not in texts},
                skipinitialspace=True,
                low_memory=False,
            )
    return frame.set_axis(names, axis=1)


def _header_row(rows: Iterable[Sequence[Any]], wanted: Collection[str]) -> int:
    cells = [{folded(str(cell)) for cell in row} - {""} for row in rows]
    keys = set(map(folded, wanted))
    with_wanted = (
        n for n, row in enumerate(cells) if len(row) >= min(2, len(keys) + 1) and row & keys
    )
    return next(with_wanted, next((n for n, row in enumerate(cells) if len(row) > 1), 0))
