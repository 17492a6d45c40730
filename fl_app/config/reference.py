"""Writes the table of settings in docs/configuration.md from the schema."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from fl_app.config.schema import Component, Config

_TABLE = re.compile(r"(?<=<!-- settings -->\n).*?(?=<!-- /settings -->)", re.DOTALL)


def with_current_table(page: str) -> str:
    table = "\n".join(
        ["| Key | Default | Meaning |", "| --- | --- | --- |", *_rows(Config, ""), ""]
    )
    return _TABLE.sub(lambda _: table, page)


def _rows(section: type[BaseModel], prefix: str) -> Iterator[str]:
    for key, field in section.model_fields.items():
        kinds: tuple[Any, ...] = (field.annotation, *get_args(field.annotation))
        nested = next((kind for kind in kinds if hasattr(kind, "model_fields")), None)
        meaning = " ".join((field.description or "").split())
        if get_origin(field.annotation) is Literal:
            meaning += f" One of {', '.join(f'`{choice}`' for choice in kinds[1:])}."
        if key == "name" and issubclass(section, Component):
            continue
        if meaning:
            # The server's default depends on other settings, as its meaning says.
            default = "" if prefix + key == "server" else _default(field.default)
            yield f"| `{prefix}{key}` | {default} | {meaning} |"
        if nested and nested is not section:
            yield from _rows(nested, f"{prefix}{key}.")


def _default(value: Any) -> str:
    value = getattr(value, "name", value)
    if isinstance(value, str):
        return f"`{value}`"
    return f"`{json.dumps(value)}`" if isinstance(value, int | float) else ""


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(with_current_table(file.read_text("utf-8")), "utf-8")
