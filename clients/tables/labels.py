"""A table's columns of names: its classes, its clients and its groups."""

import re

import numpy as np

from clients.data.examples import Indices
from clients.data.names import folded, listed, merge_remarks, name_key, naturally, tidy
from clients.data.npz import MAX_CLASSES
from clients.errors import DataError
from clients.tables.cells import Cells, Flags
from clients.tables.columns import spelling_matters

_MOST_NUMBERS = 20
"""A label with more distinct numbers is a quantity, unless they count up from 0 or 1."""
_CLASS_SHARE = 0.05
"""`NA` in this share of the labels may well be a class, such as North America."""


def is_named(cells: Cells, is_exact: bool) -> Flags:
    """Which distinct values name something. In `data.categorical`, so do NA and null."""
    is_word = cells.spellings.str.lower().isin(["na", "null"]).to_numpy(bool)
    return cells.is_filled | (is_word & is_exact)


def refuse_doubtful_classes(cells: Cells) -> None:
    doubtful = is_named(cells, True) & ~cells.is_filled
    has_words = (cells.is_filled & ~cells.is_number).any()
    if has_words and doubtful[cells.codes].mean() >= _CLASS_SHARE:
        raise DataError(
            f"column {cells.name!r} has {cells.example(doubtful)}, and in many other rows. If "
            "that is a class, add the column to data.categorical. If not, empty those cells"
        )
    # Two spellings of one number are plainly one class, so each number gets a key of its own.
    keys = np.where(
        cells.is_number, np.arange(len(cells.values)).astype(str), cells.categories(".")
    )
    if twins := spelling_matters(cells, keys):
        raise DataError(
            f"column {cells.name!r} has {listed(sorted(twins))}. If these are different classes, "
            "add the column to data.categorical. If not, spell them alike"
        )


def refuse_nameless(cells: Cells, what: str, is_exact: bool) -> None:
    nameless = ~is_named(cells, is_exact)
    if count := nameless[cells.codes].sum():
        raise DataError(
            f"{count:,} rows name no {what} in column {cells.name!r}, the first being "
            f"{cells.example(nameless)}. Fill them in or remove them. If NA is a name there, "
            "add the column to data.categorical"
        )


def numbered(cells: Cells, what: str, is_exact: bool) -> tuple[list[str], Indices, list[str]]:
    """The names in order, each row's position among them, and a remark on merged spellings."""
    spellings = [re.sub(r"^(-?\d+)[.,]0$", r"\1", tidy(text)) for text in cells.spellings]
    keys = list(map(tidy, cells.spellings)) if is_exact else list(map(name_key, spellings))
    counts = np.bincount(cells.codes % len(keys), minlength=len(keys))
    used = [n for n in np.argsort(-counts, kind="stable").tolist() if counts[n]]
    name_of: dict[str, str] = {}
    for n in used:  # the commonest spelling becomes the name
        name_of.setdefault(keys[n], keys[n] if is_exact else spellings[n])
    order = sorted(name_of, key=lambda key: (naturally(folded(name_of[key])), key))
    position = {key: n for n, key in enumerate(order)}
    numbers = np.array([position.get(key, -1) for key in keys], np.int64)[cells.codes]
    merged = {} if is_exact else {spellings[n]: name_of[keys[n]] for n in used}
    return [name_of[key] for key in order], numbers, merge_remarks(merged, what)


def refuse_quantity(cells: Cells, labels: Indices, is_exact: bool) -> None:
    counts = np.bincount(labels)
    is_too_many = len(counts) > min(MAX_CLASSES, max(_MOST_NUMBERS, len(labels) / 3))
    if not is_exact and len(counts) > _MOST_NUMBERS and cells.is_number[cells.codes].all():
        numbers = set(cells.categories(".")[cells.codes].tolist())
        counts_up = any(numbers == {str(n + first) for n in range(len(counts))} for first in (0, 1))
        is_too_many |= not counts_up or counts.min() < counts.max() / 10 or counts.min() < 3
    if is_too_many:
        raise DataError(
            f"{cells.name} has {len(counts):,} values in {len(labels):,} rows, too many for "
            "classes. Hedgerow does no regression: name another data.label, or group the values. "
            "If they are the numbers of classes, add the column to data.categorical"
        )
