"""Refuses to continue a run whose settings, code, data or frozen weights have changed."""

from typing import Any

from clients.data.examples import DataSet
from clients.data.names import folded, listed
from clients.tables.spec import TableSpec
from fl_app.config.schema import Config
from fl_app.errors import InputError, blaming
from fl_app.runs.files import read_json
from fl_app.runs.folder import RunFolder, read_tensors
from fl_app.runs.identity import changed_code, settings_of
from fl_app.runs.migration import first_checksum, table_encoding


def edited_settings(folder: RunFolder) -> list[str]:
    """Where config.yaml no longer says what the recorded rounds ran under."""
    stored, now = _begun_with(folder).get("settings"), settings_of(folder.config)
    if not stored:
        return []
    # A setting that Hedgerow did not have when the run began counts as having had its default.
    defaults = settings_of(Config())
    before = {key: defaults.get(key) for key in now} | stored
    return [
        f"{key} was {value} and is {now.get(key)}"
        for key, value in before.items()
        if now.get(key) != value
    ]


def refuse_other_experiment(folder: RunFolder) -> None:
    if edits := edited_settings(folder):
        raise InputError(
            f"{folder.config_file} has changed since the run began: {listed(edits, 3)}. "
            "Undo that, or start a new run"
        )
    with blaming():
        edited = changed_code(_begun_with(folder).get("code", {}), folder.config)
    if edited:
        raise InputError(
            f"the code that {edited[0]} names has changed since {folder.path} began. "
            "Undo that, or start a new run"
        )


def refuse_other_data(folder: RunFolder, source: DataSet, outliers: DataSet | None) -> None:
    if not (before := _begun_with(folder)):
        return
    if "checksums" in before:
        is_same = before["checksums"] == [each.checksum for each in (source, outliers) if each]
    else:
        is_same = before["data_checksum"] == first_checksum(source, tuple(before["shape"]))
    # The checksum holds the cells in the file's order, and not which column each belongs to.
    columns = list(source.train.stored.dtype.names or ())
    is_same &= list(map(folded, before.get("columns", columns))) == list(map(folded, columns))
    if not is_same or before["classes"] != list(source.classes):
        raise InputError(f"the data has changed since {folder.path} began. Start a new run")


def refuse_other_base(folder: RunFolder, base: str) -> None:
    """`base` is the digest of the model's frozen arrays."""
    if _begun_with(folder).get("base", base) != base:
        raise InputError(f"the model's frozen weights have changed since {folder.path} began")


def stored_encoding(folder: RunFolder) -> TableSpec | None:
    """The table's encoding, if 0.2.0 began the run. Later runs fit theirs again, identically."""
    if not (folder.completed_rounds() and folder.model_file.exists()):
        return None
    encoding = table_encoding(read_tensors(folder.model_file, arrays=False)[1])
    return encoding if encoding and encoding.reading.is_format_2 else None


def _begun_with(folder: RunFolder) -> dict[str, Any]:
    return read_json(folder.federation_file) if folder.completed_rounds() else {}
