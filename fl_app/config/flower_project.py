"""What a Flower app's own pyproject.toml says, for a ClientApp that runs as `client:`."""

import tomllib
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fl_app.config.overrides import Settings, dotted, spell_out
from fl_app.config.schema import Component
from fl_app.errors import InputError
from strategies.plugins import file_of

_RATE_KEYS = ("learning-rate", "learning_rate", "lr")


def resolved_app(section: Component, reference: str) -> Settings:
    """The section with the project's whole run config, so that config.yaml repeats the run."""
    options = section.options
    home, project = _project_of(reference)
    server_app = options.pop("server_app", project.get("components", {}).get("serverapp"))
    given = dotted(options.pop("run_config", None) or {}) | dotted(options)
    declared = dotted(project.get("config", {}))
    spellings = {_normalised(key): key for key in declared}
    for key in given.keys() - declared.keys():
        if meant := get_close_matches(_normalised(key), spellings, n=1, cutoff=0.9):
            raise InputError(
                f"client.{key}: the app's pyproject.toml has no such setting. Did you mean "
                f"{spellings[meant[0]]!r}? If not, declare it there"
            )
    run_config = declared | given
    if odd := [key for key, value in given.items() if not isinstance(value, int | float | str)]:
        raise InputError(f"client.{odd[0]}: a run config holds numbers, text, true and false")
    server_app = spell_out("client.server_app", server_app, home)
    return {"name": section.name, "run_config": run_config, "server_app": server_app}


def _normalised(key: str) -> str:
    return key.lower().replace("_", "-")


def learning_rate(run_config: Settings) -> float | None:
    return next((run_config[key] for key in _RATE_KEYS if key in run_config), None)


def _file_behind(reference: str) -> Path:
    if file := file_of(reference):
        return Path(file)
    spec = find_spec(reference.partition(":")[0])
    return Path(spec.origin if spec and spec.origin else "")


def _project_of(reference: str) -> tuple[Path, dict[str, Any]]:
    """The nearest project above the app's file that names this file as its ClientApp's."""
    file = _file_behind(reference)
    for home in file.parents:
        if (project := home / "pyproject.toml").is_file():
            try:
                tables = tomllib.loads(project.read_text("utf-8-sig"))
            except ValueError as error:
                raise InputError(f"{project}: {error}") from error
            app = tables.get("tool", {}).get("flwr", {}).get("app", {})
            module = app.get("components", {}).get("clientapp", "").partition(":")[0]
            if module and file.with_suffix("").match(module.replace(".", "/")):
                return home, app
    return file.parent, {}
