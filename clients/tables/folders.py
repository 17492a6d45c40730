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

    def visible(folder: Path) -> list[Path]:
        return sorted(folder.glob("[!.~]*"), key=lambda entry: naturally(entry.name))

    entries = [entry for entry in visible(path) if entry.name != "runs"]
    sites = [file for e in entries if e.name.lower() == "clients" for file in visible(e)]
    files = [TableFile(file, "train", file.stem) for file in sites if _is_client(file)]
    tables = [e for e in entries if is_table(e) and (e.suffix not in PLAIN_TEXT or _role(e))]
    roles = [_role(table) if len(tables) > 1 or files else "train" for table in tables]
    nested = (file for folder in entries for file in folder.rglob("*.*"))
    if tables and not files and any(EXTENSIONS.fullmatch(file.suffix) for file in nested):
        return []  # lists of labels beside folders of images
    roles = [role_of_eval(roles) if role == "eval" else role for role in roles]
    return [*files, *map(TableFile, tables, roles)]


def _is_client(file: Path) -> bool:
    return is_table(file) and file.stem.lower() not in ("readme", "notes", "license")


def _role(table: Path) -> str | None:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", table.stem)
    return next(filter(None, map(split_named, [table.stem, *words])), None)
