"""YAML as people save and type it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from fl_app.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 50_000

_TAG = "tag:yaml.org,2002:"
_PERCENT = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+))\s*%")


class _Loader(yaml.SafeLoader):
    """Numbers as in YAML 1.2, where 5e-4 is one and 010 is ten. No dates, no repeated keys."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [pair for pair in pairs if not pair[0].endswith(("int", "float", "timestamp"))]
        for first, pairs in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    name_lists: Sequence[str] = ()

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, value in node.value:
            if (name := str(key.value)) in lines:
                problem = f"{name!r} is set twice, first on line {lines[name]}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[name] = key.start_mark.line + 1
            # Keys and names stay text, since a site may be called 007 or NO.
            texts = [key]
            if name in self.name_lists and isinstance(value, yaml.SequenceNode):
                texts += value.value
            for text in texts:
                if isinstance(text, yaml.ScalarNode) and text.tag != _TAG + "merge":
                    text.tag = _TAG + "str"
        return node


_Loader.add_implicit_resolver(_TAG + "int", re.compile(r"[-+]?\d+(_\d+)*$"), "-+0123456789")
_Loader.add_implicit_resolver(
    _TAG + "float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"), "-+.0123456789"
)
_Loader.add_constructor(_TAG + "int", lambda loader, node: int(node.value))


def read_yaml(file: Path, name_lists: Sequence[str] = ()) -> dict[str, Any]:
    """The items of a list under a key in `name_lists` stay text, as keys do."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{file} is larger than the limit of {MAX_BYTES // 1024} KB for a config")
    settings = parse_yaml(content, str(file), name_lists=name_lists)
    if not isinstance(settings, dict):
        found = "is empty" if settings is None else "must hold `key: value` lines"
        raise InputError(f"{file} {found}")
    return settings


def parse_yaml(
    text: str | bytes, source: str, key: str = "", name_lists: Sequence[str] = ()
) -> Any:
    try:
        loader = _Loader(text)
        loader.name_lists = name_lists
        node = loader.get_single_node()
        if node is None:
            return None
        _check_size(node, source)
        return _with_percentages(loader.construct_document(node), key)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: {_cause(error)}") from error
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{source} is not UTF-8 text ({error.reason}). Save it as UTF-8"
        ) from error
    except RecursionError as error:
        raise InputError(f"{source} nests deeper than {MAX_DEPTH} levels") from error
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{source}: {error}") from error


def _cause(error: yaml.MarkedYAMLError) -> str:
    """Tabs and no-break spaces look like spaces, and YAML's own error does not point to them."""
    if "'\\t'" in str(error.problem):
        return "YAML allows no tab here. Use spaces"
    text = error.problem_mark.buffer if error.problem_mark else None
    if text and (position := text.find("\N{NO-BREAK SPACE}")) >= 0:
        line = text.count("\n", 0, position) + 1
        return f"{error.problem}. Line {line} has a no-break space: retype it as a plain one"
    return str(error.problem)


def _check_size(root: yaml.Node, source: str) -> None:
    """Counted with aliases expanded, which can make a few lines stand for billions of values."""
    level, seen = [root], 0
    for _ in range(MAX_DEPTH + 1):
        nested = [node for node in level if not isinstance(node, yaml.ScalarNode)]
        seen += sum(len(node.value) for node in nested)
        if seen > MAX_VALUES:
            raise InputError(f"{source} holds more than {MAX_VALUES:,} values")
        level = [
            child
            for node in nested
            for item in node.value
            for child in (item if isinstance(item, tuple) else [item])
        ]
    if level:
        raise InputError(f"{source} nests deeper than {MAX_DEPTH} levels")


def _with_percentages(value: Any, key: str) -> Any:
    """`20%` becomes 0.2, or 20 under a key that ends in `percent`."""
    if isinstance(value, dict):
        return {str(k): _with_percentages(v, str(k)) for k, v in value.items()}
    if isinstance(value, list):
        return [_with_percentages(item, key) for item in value]
    if isinstance(value, str) and (match := _PERCENT.fullmatch(value.strip())):
        return float(match[1] if key.endswith("percent") else f"{match[1]}e-2")
    return value
