"""Which files at a path are tables, and the split or client that each one holds."""

import re
from dataclasses import dataclass
from pathlib import Path

from clients.data.image_files import EXTENSIONS
from clients.data.names import naturally, role_of_eval, split_named
from clients.tables.files import PLAIN_TEXT, is_table


@dataclass(frozen=True)
class TableFile:
    path: Path
    split: str | None
    """None for a file whose name gives it no role."""
    client: str | None = None


def table_files(path: Path) -> list[TableFile]:
    """Empty unless `path` is a table, or a folder with tables and no images."""
    if not path.is_dir():
        return [TableFile(path, "train")] if is_table(path) else []

    entries = [entry for entry in _visible(path) if entry.name != "runs"]
    site_files = [
        TableFile(file, "train", file.stem)
        for folder in entries
        if folder.name.lower() == "clients"
        for file in _visible(folder)
        if _is_client(file)
    ]
    tables = [
        entry
        for entry in entries
        if is_table(entry) and (entry.suffix not in PLAIN_TEXT or _role(entry))
    ]
    if tables and not site_files:
        nested = (file for folder in entries for file in folder.rglob("*.*"))
        if any(EXTENSIONS.fullmatch(file.suffix) for file in nested):
            return []  # lists of labels beside folders of images
        if len(tables) == 1:
            return [TableFile(tables[0], "train")]
    roles = list(map(_role, tables))
    roles = [role_of_eval(roles) if role == "eval" else role for role in roles]
    return [*site_files, *map(TableFile, tables, roles)]


def _visible(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.~]*"), key=lambda entry: naturally(entry.name))


def _is_client(file: Path) -> bool:
    return is_table(file) and file.stem.lower() not in ("readme", "notes", "license")


def _role(table: Path) -> str | None:
    """The split that its name gives, or any word in it, as in `KDDTrain+`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", table.stem)
    return next(filter(None, map(split_named, [table.stem, *words])), None)
