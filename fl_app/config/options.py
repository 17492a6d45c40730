"""Holds settings to a schema, and options to the signature of the code that will receive them."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from fl_app.errors import InputError
from strategies.plugins import suggest

Model = TypeVar("Model", bound=BaseModel)

_PLAIN = (bool, int, float, str, tuple, list, type(None))
_LENIENT = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)


def validate(schema: type[Model], settings: dict[str, Any]) -> Model:
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        lines = {}
        for problem in error.errors():
            path, known = _locate(schema, problem["loc"])
            unknown = problem["type"] == "extra_forbidden"
            cause = f"unknown key. {suggest(path[-1], known)}" if unknown else explain(problem)
            # A union gives an error for each of its types. The last says most, so it is kept.
            lines[".".join(path)] = cause
        raise InputError("\n".join(f"{k}: {v}" if k else v for k, v in lines.items())) from error


def _locate(schema: Any, location: tuple[int | str, ...]) -> tuple[list[str], list[str]]:
    """The keys that lead to a problem, without pydantic's labels, and the last one's siblings."""
    path, known = [], []
    for part in map(str, location):
        kinds = [schema, *get_args(schema)]
        if getattr(schema, "__origin__", None) in (dict, list):
            schema = kinds[-1]
        elif section := next((k for k in kinds if hasattr(k, "model_fields")), None):
            known = list(section.model_fields)
            schema = section.model_fields[part].annotation if part in known else None
        else:
            break
        path.append(part)
    return path, known


def check_options(
    key: str,
    factory: Callable[..., Any],
    options: dict[str, Any],
    *,
    supplied: Collection[str] = (),
    siblings: Iterable[str] = (),
) -> dict[str, Any]:
    """Return `options` with their types and defaults. Hedgerow passes the `supplied` itself."""
    signature = inspect.signature(factory).parameters.values()
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature)
    accepted = {
        parameter.name: parameter
        for parameter in signature
        if parameter.name not in supplied
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    for name in options.keys() - accepted.keys():
        if name in supplied:
            hint = " Use topology.participation." if name == "fraction_train" else ""
            raise InputError(f"{key}.{name}: Hedgerow sets this itself.{hint}")
        if not takes_any:
            raise InputError(f"{key}.{name}: unknown key. {suggest(name, [*accepted, *siblings])}")
    checked = dict(options)
    for name, parameter in accepted.items():
        if name in options:
            checked[name] = _typed(f"{key}.{name}", parameter.annotation, options[name])
        elif parameter.default is parameter.empty:
            raise InputError(f"{key}.{name}: is required")
        elif _is_plain(parameter.default):
            checked[name] = parameter.default
    return checked


def _is_plain(value: object) -> bool:
    """Whether this default can be written into config.yaml, and read back the same."""
    items = value if isinstance(value, tuple | list) else [value]
    return all(type(item) in _PLAIN for item in items) and value != math.inf


def _typed(key: str, annotation: Any, value: Any) -> Any:
    if annotation is inspect.Parameter.empty or isinstance(annotation, str):
        return value
    try:
        typed = TypeAdapter(annotation, config=_LENIENT).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{key}: {explain(error.errors()[0])}") from error
    except Exception as error:  # pydantic has several errors for annotations that it cannot use
        wanted = inspect.formatannotation(annotation)
        raise InputError(
            f"{key}: a config cannot give a value of the type {wanted}. "
            "Leave the option out, or have the code take a number, text, list or dict"
        ) from error
    if isinstance(value, bool) and not isinstance(typed, bool):
        raise InputError(f"{key}: must be a number, not true or false")
    return typed


def explain(problem: ErrorDetails) -> str:
    """Pydantic's complaint about one value, in the words of a config's author."""
    value = problem["input"]
    match problem["type"]:
        case "value_error":
            return str(problem["ctx"]["error"])
        case "missing":
            return "is required"
        case "literal_error":
            choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return f"{value!r:.80} is not allowed. {suggest(str(value), choices)}"
        case "model_type" | "dict_type":
            return f"must be a section of `key: value` pairs, not {value!r:.80}"
        case "less_than_equal" if problem["ctx"]["le"] == 1 and 1 < float(value) <= 100:
            return f"is a share from 0 to 1, not {value}. Did you mean {value}%?"
    return f"{problem['msg'].replace('Input should', 'must')}, not {value!r:.80}"
