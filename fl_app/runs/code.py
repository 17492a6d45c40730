"""Copies of a user's code: for a bundle, and for a run's model to outlast later edits."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fl_app.config.names import references
from fl_app.config.schema import Config
from fl_app.runs.files import read_json, write_atomically, write_json
from fl_app.runs.folder import RunFolder
from fl_app.runs.identity import code_digest, sources_of
from strategies.plugins import PluginError, file_of


def code_files(named: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The code behind these `file.py:name` references, with paths relative to one common folder.

    Returns each file's text by its path, and each reference as it reads from that folder.
    """
    sources = {file: text for reference in named for file, text in sources_of(reference).items()}
    for file in list(sources):  # so that a package stays one
        for package in Path(file).parents:
            if not (marker := package / "__init__.py").exists():
                break
            sources.setdefault(str(marker), marker.read_text("utf-8"))
    # A package's own folder must lie below the common one, or the package would lose its name.
    modules = [Path(file.removesuffix("/__init__.py")) for file in sources]
    homes = [module.parent for module in modules]
    root = os.path.commonpath(homes) if homes else ""
    files = {os.path.relpath(file, root): text for file, text in sources.items()}
    return files, {reference: os.path.relpath(reference, root) for reference in named}


def keep_model_code(folder: RunFolder, config: Config) -> None:
    found = references(config).items()
    files, places = code_files(
        [each for key, each in found if key.startswith("model") and file_of(each)]
    )
    for place, text in files.items():
        (file := folder.path / "code" / place).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, text)
    if places:
        write_json(folder.path / "code/index.json", {Path(k).name: v for k, v in places.items()})


def with_kept_code(folder: RunFolder) -> Config:
    """The run's config, with its own copy of any model file that has since changed or moved."""
    config, index = folder.config, folder.path / "code/index.json"
    if not (config.model and index.exists()):
        return config
    places = read_json(index)

    def as_it_ran(reference: str) -> str:
        if (place := places.get(Path(reference).name)) is None:
            return reference
        copy = str(index.parent / place)
        with suppress(PluginError):  # the original may read files that lie beside it
            if code_digest(reference) == code_digest(copy):
                return reference
        return copy

    named = {"name": config.model.name, "qnode": config.model.options.get("qnode")}
    kept = {key: as_it_ran(reference) for key, reference in named.items() if reference}
    return config.model_copy(update={"model": config.model.model_copy(update=kept)})
