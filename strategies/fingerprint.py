"""Tells whether an object that cannot be saved has changed, within one process."""

import hashlib
import inspect
import io
import pickle
import threading
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

_LOCKS = (type(threading.Lock()), type(threading.RLock()))


def fingerprint(value: Any, skip: Callable[[Any], bool]) -> bytes:
    """Return a digest of all that `value` holds, apart from the parts to `skip`.

    Pickle only walks the object here: its output is hashed, and never stored or loaded. This
    raises for an object that pickle cannot look into, such as a running generator.
    """
    digest = hashlib.sha256()

    class Walker(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            return id(part) if skip(part) or _holds_no_state(part) else None

        def reducer_override(self, part: Any) -> Any:
            """Pickle would only name a function, but its closure may hold a changing value."""
            if not inspect.isfunction(part):
                return NotImplemented
            closure = [cell.cell_contents for cell in part.__closure__ or ()]
            return tuple, (), (id(part.__code__), closure, part.__defaults__, vars(part))

    Walker(SimpleNamespace(write=digest.update)).dump(value)
    return digest.digest()


def _holds_no_state(part: Any) -> bool:
    is_output_file = isinstance(part, io.TextIOWrapper) and part.mode in ("a", "w")
    return is_output_file or isinstance(part, (type, ModuleType, *_LOCKS))
