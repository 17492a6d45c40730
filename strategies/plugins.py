"""Finds code by name: a built-in, an entry point, `module:name` or `file.py:name`."""

import csv
import difflib
import hashlib
import linecache
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from importlib.util import decode_source
from itertools import takewhile
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

OUR_PACKAGES = ("clients", "edge", "fl_app", "strategies")

_sources: dict[str, str] = {}
_allowed: ContextVar[frozenset[str] | None] = ContextVar("allowed", default=None)


class PluginError(ValueError):
    """A name leads nowhere, or to code that does not load."""


class StateError(ValueError):
    """A plug-in holds something that could not be carried to the next round."""


@dataclass(frozen=True)
class Catalogue:
    """One kind of component: its built-ins as `module:name`, and its entry point group."""

    kind: str
    group: str
    built_in: Mapping[str, str]
    aliases: Mapping[str, str] = field(default_factory=dict)

    def references(self) -> dict[str, str]:
        installed = {point.name: point.value for point in entry_points(group=self.group)}
        return dict(self.built_in) | {k: v for k, v in installed.items() if k not in self.built_in}

    def canonical(self, name: str) -> str:
        """Return the listed spelling of `name`. A reference such as `module:name` is unchanged."""
        if ":" in name or name in self.built_in:
            return name
        names = self.references()
        if match := spelled_like(name, [*names, *self.aliases]):
            return self.aliases.get(match, match)
        raise PluginError(f"unknown {self.kind} {name!r}. {suggest(name, names)}")

    def reference(self, name: str) -> str:
        if ":" in name:
            return name
        return self.built_in.get(name) or self.references()[self.canonical(name)]

    def load(self, name: str) -> Any:
        reference = self.reference(name)
        if reference in self.built_in.values():
            return _load(reference)  # `only` does not restrict the built-ins
        return load_reference(reference)


def spelled_like(name: str, names: Iterable[str]) -> str | None:
    """Find the name that differs only in case and punctuation: `CIFAR-10` gives `cifar10`."""

    def letters(text: str) -> str:
        return re.sub(r"[-_\s]", "", text).lower()

    return next((known for known in names if letters(known) == letters(name)), None)


def suggest(name: str, names: Iterable[str]) -> str:
    known = list(names)
    if nearest := difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.5):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "It takes none."


def file_of(reference: str) -> str | None:
    """Return the path in `file.py:name`, and None for any other kind of reference."""
    location = reference.rpartition(":")[0]
    return location if location.endswith(".py") else None


def source_of(path: str) -> str:
    return _sources[path] if path in _sources else decode_source(Path(path).read_bytes())


def provide_sources(sources: Mapping[str, str]) -> None:
    """Supply, by their paths, the text of plug-in files that are on another machine."""
    _sources.update(sources)


@contextmanager
def only(references: Iterable[str]) -> Iterator[None]:
    """Let nothing but these and the built-ins load, whatever a config from elsewhere names."""
    token = _allowed.set(frozenset(references))
    try:
        yield
    finally:
        _allowed.reset(token)


def load_reference(reference: str) -> Any:
    if (allowed := _allowed.get()) is not None and reference not in allowed:
        raise PluginError(f"{reference} is not among the plug-ins that this site lists")
    return _load(reference)


def _load(reference: str) -> Any:
    path, attribute = file_of(reference), reference.rpartition(":")[2]
    try:
        return getattr(_run_file(path), attribute) if path else resolve_name(reference)
    except Exception as error:
        raise PluginError(f"cannot load {reference}: {describe(error)}") from error


def forget_modules(folder: Path) -> None:
    """Unload the modules from `folder`, so that this process's next run sees changed code."""
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if str(file).startswith(f"{folder}/"):
            del sys.modules[name]


def _run_file(path: str) -> ModuleType:
    source = source_of(path)
    # The module gets a unique name, so that a user's strategies.py cannot displace our package.
    name = "hedgerow_plugin_" + hashlib.sha256((path + source).encode()).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]
    folder = Path(path).parent
    packages = list(takewhile(lambda parent: (parent / "__init__.py").exists(), Path(path).parents))
    outermost = packages[-1] if packages else folder
    # The file may import its neighbours, directly or as in `from its_package.task import Net`.
    sys.path += [str(root) for root in (folder, outermost.parent) if str(root) not in sys.path]
    # Tracebacks then show its lines, even when the file is on another machine.
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    module.__package__ = ".".join(package.name for package in reversed(packages))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return sys.modules[name]


def is_library(file: str) -> bool:
    """Whether the file is Python's own or was installed, however its folder reached `sys.path`.

    An editable project's files were not installed: its installer only points to them.
    """
    path = Path(file).resolve()
    if path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()):
        return True
    if "site-packages" in path.parts or "dist-packages" in path.parts:
        return True
    # `pip install --target` writes to any folder, which may hold the user's files too.
    return any(path.relative_to(top).as_posix() in _installed_in(top) for top in path.parents)


@cache
def _installed_in(folder: Path) -> set[str]:
    """List the files that installers have recorded in this folder, by their paths from it."""
    files: set[str] = set()
    for record in folder.glob("*.dist-info/RECORD"):
        with suppress(OSError), record.open(encoding="utf-8", errors="replace") as lines:
            files.update(row[0] for row in csv.reader(lines) if row)
    return files


def describe(error: BaseException) -> str:
    """Describe the error in one line, with the place in the user's own code where there is one."""
    root = Path(__file__).parents[1]
    ours = (sysconfig.get_path("scripts"), *(f"{root / package}/" for package in OUR_PACKAGES))
    text = f"{type(error).__name__}: {' '.join(str(error).split())}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = frame.filename
        if Path(file).is_absolute() and not file.startswith(ours) and not is_library(file):
            return f"{text} ({file}, line {frame.lineno}: {frame.line})"
    return text
