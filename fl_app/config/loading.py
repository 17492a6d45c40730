"""From a preset's name, a file or a mapping to the settings of one run or of a sweep's runs."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from fl_app.config.options import validate
from fl_app.config.overrides import Settings, apply, dotted, spell_out
from fl_app.config.reader import read_yaml
from fl_app.config.schema import Section
from fl_app.errors import InputError
from strategies.plugins import spelled_like, suggest

PRESETS = Path(__file__).parents[2] / "configs"
MAX_SWEEP_RUNS = 2_000

Source = str | os.PathLike[str] | Mapping[str, Any]


class Sweep(Section):
    grid: dict[str, list[Any]] = {}  # noqa: RUF012
    """Dotted keys, each with the values to try. Every combination is run."""
    rows: list[dict[str, Any]] = []  # noqa: RUF012
    """Sets of overrides. Each is crossed with the grid."""


@dataclass(frozen=True)
class Document:
    """A config as it was written, before its overrides and checks."""

    name: str
    settings: Settings
    sweep: Any
    base: Path
    """The folder that its relative paths start from."""


def presets() -> dict[str, Path]:
    return {file.stem: file for file in sorted(PRESETS.glob("*.yaml"))}


def read_document(source: Source | None) -> Document:
    """None stands for the defaults."""
    if source is None or isinstance(source, Mapping):
        name, raw, base = "run", dict(source or {}), Path.cwd()
    else:
        file = Path(source).expanduser()
        if not file.is_file() and (preset := spelled_like(str(source), presets())):
            file = presets()[preset]
        elif not file.exists():
            hint = suggest(file.stem, presets())
            raise InputError(f"{source} is neither a file nor a preset. {hint}")
        name, raw, base = file.stem, read_yaml(file), file.absolute().parent
    sweep = raw.pop("sweep", None)
    return Document(name, spell_out("", raw, base), sweep, base)


def sweep_points(
    document: Document, overrides: Mapping[str, Any]
) -> Iterator[tuple[Settings, Settings]]:
    """Each row crossed with the grid, and the settings that it gives.

    A key that is overridden is pinned: it has that one value in every run.
    """
    sweep = _sweep_block(document, overrides)
    pins = {key: value for key, value in overrides.items() if key.split(".")[0] != "sweep"}
    pins = spell_out("", pins, Path.cwd())
    axes = {key: values for key, values in sweep.grid.items() if key not in pins}
    count = math.prod(map(len, axes.values())) * max(1, len(sweep.rows))
    if count > MAX_SWEEP_RUNS:
        raise InputError(f"sweep: {count:,} runs are more than the limit of {MAX_SWEEP_RUNS:,}")

    def base(part: str) -> Path:
        """Paths in an override start from the working directory, and others from the file."""
        is_overridden = any(f"{part}.".startswith(f"{key}.") for key in overrides)
        return Path.cwd() if is_overridden else document.base

    for row, values in product(sweep.rows or [{}], product(*axes.values())):
        point = row | dict(zip(axes, values, strict=True))
        with blaming_point(point):
            spelled = spell_out("", row, base("sweep.rows"))
            spelled |= {key: spell_out(key, point[key], base(f"sweep.grid.{key}")) for key in axes}
            free = {k: v for k, v in spelled.items() if k.removesuffix(".name") not in pins}
            settings = apply(document.settings, free | pins)
        yield point, settings


@contextmanager
def blaming_point(point: Settings) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        where = ", ".join(f"{key}={value}" for key, value in point.items())
        raise InputError(f"{error}\n(in the sweep's run with {where})") from error


def _sweep_block(document: Document, overrides: Mapping[str, Any]) -> Sweep:
    # An axis is named by a dotted key, which `apply` would take apart into sections.
    prefix = "sweep.grid."
    axes = {key.removeprefix(prefix): value for key, value in overrides.items() if prefix in key}
    others = {
        key: value
        for key, value in overrides.items()
        if key.split(".")[0] == "sweep" and prefix not in key
    }
    block = apply({"sweep": document.sweep}, others)["sweep"] or {}
    if not isinstance(block, dict) or not isinstance(grid := block.get("grid") or {}, dict):
        raise InputError("sweep: write it as `sweep: {grid: {seed: [0, 1]}, rows: [...]}`")
    grid = dotted(grid) | axes
    grid = {key: values if isinstance(values, list) else [values] for key, values in grid.items()}
    if empty := [key for key, values in grid.items() if not values]:
        raise InputError(f"sweep.grid.{empty[0]}: has no values")
    try:
        sweep = validate(Sweep, block | {"grid": grid})
    except InputError as error:
        raise InputError(f"sweep.{error}") from error
    if not (sweep.grid or sweep.rows):
        raise InputError(f"{document.name} has no sweep: block with a grid or rows")
    return sweep
