"""What decides a run's result, so that no folder mixes experiments and no stale run is reused."""

import ast
import hashlib
import json
import sys
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from fl_app.config.names import references
from fl_app.config.overrides import dotted
from fl_app.config.schema import Config
from strategies.plugins import OUR_PACKAGES, PluginError, file_of, is_library, source_of

_Finder = Callable[[str, list[str]], ModuleSpec | None]

_LIBRARIES = {*OUR_PACKAGES, "hedgerow", "flwr", "flwr_datasets", "torch", "torchvision", "timm"}
"""Upgrading these must not lock anybody out of a run."""
_MAY_CHANGE = (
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
    """The settings that must not change during a run. Files may move: their content is checked."""
    settings = dotted(config.model_dump(mode="json"))
    if (schedule := config.training.schedule).name == "cosine":
        settings["training.schedule.rounds"] = schedule.rounds or config.rounds
    return {
        key: Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
        for key, value in settings.items()
        if key not in _MAY_CHANGE
    }


def code_of(config: Config) -> dict[str, str]:
    """For each setting that names the user's code, a digest of it and of what it imports."""
    digests = {key: code_digest(reference) for key, reference in references(config).items()}
    return {key: digest for key, digest in digests.items() if digest}


def code_digest(reference: str) -> str:
    """Empty for a library's code."""
    return _digest_of_texts(sources_of(reference))


def changed_code(stored: Mapping[str, str], config: Config) -> list[str]:
    """The settings whose code is no longer that of a run's `stored` digests."""
    named = references(config)

    def is_same(reference: str, digest: str) -> bool:
        return digest == code_digest(reference) or digest == _earlier_digest(reference)

    return [key for key in stored if key not in named or not is_same(named[key], stored[key])]


def _earlier_digest(reference: str) -> str:
    """As 0.2.0 stored it: with libraries from outside this environment, and no import hooks."""
    folders = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    texts = _sources(reference, PathFinder.find_spec, lambda file: file.startswith(folders))
    return _digest_of_texts(texts)


def _digest_of_texts(texts: Mapping[str, str]) -> str:
    return json_digest(sorted(texts.values())) if texts else ""


def sources_of(reference: str) -> dict[str, str]:
    """The text of the named module, and of those that it imports from the user's own code."""
    return _sources(reference, _find_module, is_library)


def _sources(reference: str, find: _Finder, is_left_out: Callable[[str], bool]) -> dict[str, str]:
    module = reference.rpartition(":")[0]
    path = file_of(reference)
    search = [*map(str, Path(path).parents[:3] if path else ()), *sys.path]
    texts: dict[str, str] = {}
    queue = [path] if path else _files_of(module, search, find)
    while queue:
        if (file := queue.pop()) in texts:
            continue
        try:
            texts[file] = source_of(file)
        except OSError as error:
            raise PluginError(f"cannot read {file}: {error.strerror}") from error
        for name, level in _imports(texts[file]):
            if level:
                queue += _files_of(name, [str(Path(file).parents[level - 1])], PathFinder.find_spec)
            elif name.partition(".")[0] == module.partition(".")[0]:
                # The package that a setting names counts even if it is installed.
                queue += _files_of(name, search, find)
            else:
                queue += [each for each in _files_of(name, search, find) if not is_left_out(each)]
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


def _files_of(name: str, search: list[str], find: _Finder) -> list[str]:
    """The files that importing `name` would run, found without running any."""
    if name.partition(".")[0] in _LIBRARIES:
        return []
    files = []
    for part in name.split("."):
        if not (spec := find(part, search)):
            break
        if spec.origin and spec.origin.endswith(".py"):
            files.append(spec.origin)
        # The rest of the name lies in this package's own folders.
        search, find = list(spec.submodule_search_locations or []), PathFinder.find_spec
    return files


def _find_module(name: str, search: list[str]) -> ModuleSpec | None:
    """A top-level module in these folders, or behind the import hook of an editable project."""
    if spec := PathFinder.find_spec(name, search):
        return spec
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, None)):
            return spec
    return None


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
