"""How a run read its table. `predict` and deployed sites read theirs in the same way."""

from typing import Literal

from pydantic import BaseModel

Kind = Literal["numbers", "dates", "categories", "exact categories"]
"""Letter case and the spelling of numbers matter only in exact categories."""

FEW_VALUES = 10
"""A column with more distinct values than this is many-valued."""

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING = ("", "?", "na", "n/a", "nan", "null", *_SPREADSHEET_ERRORS)
"""The cells, in lower case, that stand for a missing value."""

GROUP_FIELD = "<data.group>"
"""With `data.group`, each row has the number of its group in this field. It is no input."""


class Reading(BaseModel, frozen=True):
    kinds: dict[str, Kind]
    """The columns that are inputs."""
    decimal: str | None = None
    """The mark that the run's files showed. It settles a later `1,234`."""
    day_first: bool | None = None
    """The order that the run's dates showed. It settles a later `01/02/2024`."""
    is_format_2: bool = False
    """A run of release 0.2.0 read 45% as 45, and refused no doubtful class or client."""
