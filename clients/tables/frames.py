"""A DataFrame that stands in for a table's file."""

import hashlib
from collections.abc import Collection
from pathlib import Path

import pandas as pd
from platformdirs import user_cache_path

from clients.data.names import listed
from clients.errors import DataError
from clients.tables.columns import looks_like_id
from clients.tables.files import table_of


def stored_frame(frame: pd.DataFrame, drop: Collection[str] = (), group: str | None = None) -> Path:
    """A copy in the user's cache, from which Flower's processes and a later `resume` read it.

    The cells of the columns to `drop` are never written. Their names stay, so that the run can
    check its settings. Of an id or a group only the pattern stays, as numbers from 0 up.
    """
    table = table_of(frame, "the DataFrame")
    frame = table.frame.reset_index(drop=True)
    for given in drop:
        if not (name := table.find(given)):
            raise DataError(f"data.drop: the DataFrame has no {given!r}, but {listed(frame, 60)}")
        is_id = looks_like_id(name) or name == table.find(group)
        codes = pd.Series(pd.factorize(frame[name].astype("string"))[0])
        frame[name] = codes.where(codes >= 0) if is_id else None
    mixed = [name for name, column in frame.items() if column.dtype == object]
    content = frame.astype(dict.fromkeys(mixed, "string")).to_parquet()
    folder = user_cache_path("hedgerow") / "frames" / hashlib.sha256(content).hexdigest()[:16]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (file := folder / "dataframe.parquet").exists() or file.stat().st_size != len(content):
        file.write_bytes(content)
    return file
