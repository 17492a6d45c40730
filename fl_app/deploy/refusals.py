"""What a site that cannot take part, or whose training fails, tells its servers.

An error about data may quote cells and file names, so its words stay in the site's own log.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from clients.data.names import listed, tidy
from clients.errors import DataError
from clients.tables.spec import TableSpec
from edge.messages import Reply
from fl_app.deploy.setup import RunSetup
from fl_app.errors import InputError
from strategies.plugins import PluginError

log = logging.getLogger("hedgerow")

Site = TypeVar("Site")

CANNOT = "cannot take part: "

_FEWEST_IN_A_CLASS = 5
_MOST_EXTRA_CLASSES = 2
_MOST_COLUMNS_TOLD = 5


class UnknownClassesError(InputError):
    def __init__(self, unknown: Counter[str], own_count: int, classes: Sequence[str]) -> None:
        theirs = f"which is not one of the global server's: {listed(classes, 30)}"
        super().__init__(f"it has the class {listed(unknown, 3)}, {theirs}")
        # A label that few examples have, or one of very many, may be a note or a patient's name.
        # Such a label is not quoted to the server.
        is_rare = min(unknown.values()) < _FEWEST_IN_A_CLASS
        if is_rare or own_count > len(classes) + _MOST_EXTRA_CLASSES:
            self.public = f"{unknown.total():,} of its examples have a class {theirs}"
        else:
            self.public = str(self)


def refusing(why: str) -> Reply:
    return Reply(error=CANNOT + why, is_refusal=True)


def note_refusal(known: dict[Site, str], site: Site, name: str, refusal: str | None) -> None:
    """Keep `known` in step with a site's latest answer, and log a reason when it is new."""
    if not (why := tidy(refusal or "")[:400]):
        known.pop(site, None)
    elif why != known.get(site):
        known[site] = why
        log.info("%s %s", name, why)


def public_reason(error: BaseException, setup: RunSetup | None) -> str:
    if isinstance(error, UnknownClassesError):
        return error.public
    cause = error if isinstance(error, DataError) else error.__cause__
    if setup and isinstance(cause, DataError):
        at_fault = cause.columns[:_MOST_COLUMNS_TOLD]
        named = [column for column in _columns(setup) if column in at_fault]
        about = f", over the column {listed(named)}" if named else ""
        return f"its data is not as the experiment needs it{about}. Its own log says how"
    if isinstance(error, InputError | PluginError):
        return str(error)
    return f"it failed with a {type(error).__name__}. Its own log says more"


def public_failure(error_type: str) -> str:
    """Of an error in training, only its type goes up. Its text may quote the site's examples."""
    kind = error_type if error_type.endswith(("Error", "Exception")) else "an error"
    return f"{kind} in its training. Its own log says more"


def _columns(setup: RunSetup) -> list[str]:
    """The columns that the server has named itself, and which are therefore no secret."""
    data, spec = setup.settings["data"], setup.task.spec
    inputs = [column.name for column in spec.columns] if isinstance(spec, TableSpec) else []
    return [name for name in (data.get("label"), *data.get("drop", ()), *inputs) if name]
