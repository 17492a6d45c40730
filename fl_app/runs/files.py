"""Writing that survives a crash or a full disk, and cells that stay text in a spreadsheet."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from clients.data.names import refuse_if_not_text
from fl_app.errors import InputError, blaming

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_atomically(file: Path, content: bytes | str, mode: int = 0o666) -> None:
    draft = file.with_name(f".{file.name}.part")
    try:
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, mode)) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(file)) from error


def append(file: Path, text: str) -> int:
    """Return the file's new length."""
    try:
        with file.open("ab") as stream:
            stream.write(text.encode())
            stream.flush()
            os.fsync(stream.fileno())
            return stream.tell()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(file)) from error


def make_writable_folder(path: Path) -> None:
    """Refuse now a folder that the first write would fail in."""
    with blaming():
        refuse_if_not_text(path.absolute())
    try:
        path.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path).close()
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from error


def write_json(file: Path, value: Any) -> None:
    write_atomically(file, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{file} is missing or damaged ({error})") from error


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_plain_text, row) for row in rows)
    return text.getvalue()


def as_it_was(cell: str) -> str:
    """The cell without the apostrophe that keeps a spreadsheet from reading it as a formula."""
    return cell[1:] if _as_plain_text(cell[1:]) == cell else cell


def _as_plain_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and not _NUMBER.fullmatch(cell) else cell
