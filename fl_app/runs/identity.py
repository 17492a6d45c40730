"""What decides a run's result, so that no folder mixes experiments and no stale run is reused."""

import ast
import hashlib
import json
import re
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from fl_app.config.names import references
from fl_app.config.overrides import dotted
from fl_app.config.schema import Config
from fl_app.experiment.sources import read_outliers, read_source
from fl_app.experiment.warm_start import weights_file
from strategies.plugins import OUR_PACKAGES, PluginError, file_of, source_of

_ROOT = Path(__file__).parents[2]
_LIBRARIES = {*OUR_PACKAGES, "hedgerow", "flwr", "flwr_datasets", "torch", "torchvision", "timm"}
"""Upgrading these must not lock anybody out of a run."""
_FREE = (
    "rounds",
    "workers",
    "threads",
    "device",
    "tensorboard",
    "paper_accuracy",
    "evaluate_every",
    "data.dir",
)


def settings_of(config: Config) -> dict[str, Any]:
    """Those that a run must keep. Files may move, since their content is checked apart."""
    settings = dotted(config.model_dump(mode="json"))
    if (schedule := config.training.schedule).name == "cosine":
        settings["training.schedule.rounds"] = schedule.rounds or config.rounds
    return {
        key: Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
        for key, value in settings.items()
        if key not in _FREE
    }


def code_of(config: Config) -> dict[str, str]:
    """For each setting that names the user's code, a digest of it and of what it imports."""
    digests = {key: code_digest(reference) for key, reference in references(config).items()}
    return {key: digest for key, digest in digests.items() if digest}


def code_digest(reference: str) -> str:
    """Empty for a library's code."""
    return _digest(sorted(texts.values())) if (texts := sources_of(reference)) else ""


def data_of(config: Config) -> list[int]:
    sources = (read_source(config.data), read_outliers(config))
    checksums = [source.checksum for source in sources if source]
    if config.model and config.model.weights:
        with weights_file(config.model.weights).open("rb") as stream:
            checksums.append(int(hashlib.file_digest(stream, "sha256").hexdigest(), 16))
    return checksums


def run_name(config: Config) -> str:
    """For a run in a sweep."""
    settings = config.model_dump(mode="json", exclude={"workers": True, "data": {"dir"}})
    names = (source := read_source(config.data)).classes
    digest = _digest(
        [
            settings,
            code_of(config),
            _own_source(),
            data_of(config),
            list(names),
            repr(source.train.stored.dtype),
        ]
    )
    strategy = re.sub(r"[^\w-]", "-", (config.edge or config.server).name.rpartition(":")[2])
    return f"{strategy}-seed{config.seed}-{digest[:10]}"


@cache
def _own_source() -> str:
    files = sorted(file for package in OUR_PACKAGES for file in (_ROOT / package).rglob("*.py"))
    return _digest([file.read_text("utf-8") for file in files])


def sources_of(reference: str) -> dict[str, str]:
    """The text of the named module, and of those that it imports from the user's own code."""
    module = reference.rpartition(":")[0]
    path = file_of(reference)
    search = [*map(str, Path(path).parents[:3] if path else ()), *sys.path]
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    texts: dict[str, str] = {}
    queue = [path] if path else _files_of(module, search)
    while queue:
        if (file := queue.pop()) in texts:
            continue
        try:
            texts[file] = source_of(file)
        except OSError as error:
            raise PluginError(f"cannot read {file}: {error.strerror}") from error
        for name, level in _imports(texts[file]):
            found = _files_of(name, [str(Path(file).parents[level - 1])] if level else search)
            is_own_package = level or name.partition(".")[0] == module.partition(".")[0]
            queue += [each for each in found if is_own_package or not each.startswith(libraries)]
    return texts


def _imports(source: str) -> list[tuple[str, int]]:
    """Each name that may be a module, and how many dots stand before it."""
    found = []
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                found += [(alias.name, 0) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                prefix = f"{node.module}." if node.module else ""
                found += [(prefix + alias.name, node.level) for alias in node.names]
    return found


def _files_of(name: str, search: list[str]) -> list[str]:
    """The files that importing `name` would run, found without running any."""
    files = []
    for part in [] if name.partition(".")[0] in _LIBRARIES else name.split("."):
        if not (spec := PathFinder.find_spec(part, search)):
            break
        files += [spec.origin] if spec.origin and spec.origin.endswith(".py") else []
        search = list(spec.submodule_search_locations or [])
    return files


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
