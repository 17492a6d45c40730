"""The two ways to fail, which are also the command's exit statuses."""

from collections.abc import Iterator
from contextlib import contextmanager

from clients.errors import DataError
from clients.memory import is_out_of_memory
from strategies.plugins import PluginError, StateError, describe


class InputError(ValueError):
    """The config, the data or the command cannot work. Exit status 2."""


class RunError(RuntimeError):
    """The run began and could not finish. Exit status 1."""


@contextmanager
def blaming(key: str = "") -> Iterator[None]:
    """Turn what the other packages refuse into an `InputError` that names the config key."""
    try:
        yield
    except (DataError, PluginError, StateError) as error:
        raise InputError(f"{key}: {error}" if key else str(error)) from error


def explanation(error: Exception) -> str:
    """Our own errors and the system's speak for themselves. Others need their place."""
    if is_out_of_memory(error):
        cure = "Lower workers, training.batch_size or data.size"
        return f"out of memory ({describe(error):.200}). {cure}"
    return str(error) if isinstance(error, InputError | RunError | OSError) else describe(error)
