"""A table's columns of names: its classes, its clients and its groups."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clients.data.examples import Indices
from clients.data.names import folded, listed, merge_remarks, name_key, naturally, tidy
from clients.data.npz import MAX_CLASSES
from clients.errors import DataError
from clients.tables.cells import Cells, Flags
from clients.tables.columns import rival_spellings

Places = NDArray[Any]
"""For each row, the name of its client or of its split."""

_MOST_NUMBERS = 20
"""A label with more distinct numbers is a quantity, unless they count up evenly from 0 or 1."""
_CLASS_SHARE = 0.05
"""`NA` in this share of the labels may well be a class, such as North America."""
_MORE_THAN_CHANCE = 5
"""Fewer rows or ids than this say nothing about a client."""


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
            "that is a class, add the column to data.categorical. If not, empty those cells",
            columns=[cells.name],
        )
    # 1 and 1.0 are one class beyond doubt. A key for each spelling keeps them from being rivals.
    keys = np.where(
        cells.is_number, np.arange(len(cells.values)).astype(str), cells.categories(".")
    )
    if twins := rival_spellings(cells, keys):
        raise DataError(
            f"column {cells.name!r} has {listed(sorted(twins))}. If these are different classes, "
            "add the column to data.categorical. If not, spell them alike",
            columns=[cells.name],
        )


def refuse_nameless(cells: Cells, what: str, is_exact: bool) -> None:
    nameless = ~is_named(cells, is_exact)
    if count := nameless[cells.codes].sum():
        raise DataError(
            f"{count:,} rows name no {what} in column {cells.name!r}, the first being "
            f"{cells.example(nameless)}. Fill them in or remove them. If NA is a name there, "
            "add the column to data.categorical",
            columns=[cells.name],
        )


def numbered(cells: Cells, what: str, is_exact: bool) -> tuple[list[str], Indices, list[str]]:
    """The names in order, each row's position among them, and a remark on merged spellings."""
    spellings = [re.sub(r"^(-?\d+)[.,]0$", r"\1", tidy(text)) for text in cells.spellings]
    keys = list(map(tidy, cells.spellings)) if is_exact else list(map(name_key, spellings))
    counts = np.bincount(cells.codes % len(keys), minlength=len(keys))  # -1 is the last value
    used = [n for n in np.argsort(-counts, kind="stable").tolist() if counts[n]]
    name_of: dict[str, str] = {}
    for n in used:  # the commonest spelling becomes the name
        name_of.setdefault(keys[n], keys[n] if is_exact else spellings[n])
    order = sorted(name_of, key=lambda key: (naturally(folded(name_of[key])), key))
    position = {key: n for n, key in enumerate(order)}
    numbers = np.array([position.get(key, -1) for key in keys], np.int64)[cells.codes]
    merged = {} if is_exact else {spellings[n]: name_of[keys[n]] for n in used}
    return [name_of[key] for key in order], numbers, merge_remarks(merged, what)


def refuse_separate_classes(
    cells: Cells, classes: Sequence[str], labels: Indices, places: Places
) -> None:
    """Refuse sites or splits that have no class in common, as with Y and N beside yes and no."""
    circles: list[tuple[set[int], str]] = []  # the classes of places that are linked by a class
    for place, own in _values_by_place(labels, places):
        linked = [known for known, _ in circles if known & own]
        circles = [circle for circle in circles if not circle[0] & own]
        circles.append((own.union(*linked), place))
    found = [
        f"{place} has {listed(classes[label] for label in sorted(own))}"
        for own, place in circles
        if len(own) > 1
    ]
    if len(found) > 1:
        raise DataError(
            f"column {cells.name!r} has separate sets of classes: {found[0]}, but {found[1]}. "
            "Spell them alike. If they are different classes, add the column to data.categorical",
            columns=[cells.name],
        )


def lone_class_remarks(classes: Sequence[str], labels: Indices, clients: Places) -> Iterator[str]:
    """A client with classes of its own in place of those that all other clients have."""
    held = dict(_values_by_place(labels, clients))
    holders = np.bincount([label for own in held.values() for label in own])
    nearly_everywhere = np.flatnonzero(holders == len(held) - 1).tolist()
    is_lone = (holders == 1) & (np.bincount(labels) >= _MORE_THAN_CHANCE)
    for client, own in held.items():
        alone = [classes[label] for label in sorted(own) if is_lone[label]]
        lacking = [classes[label] for label in nearly_everywhere if label not in own]
        if alone and lacking:
            yield (
                f"Only {client} has the class {listed(alone)}, and only it lacks "
                f"{listed(lacking)}. If they mean the same, spell them alike."
            )


def refuse_reused_ids(cells: Cells, groups: Indices, clients: Places) -> None:
    """Refuse a client whose groups are mostly at other clients too."""
    held = dict(_values_by_place(groups, clients))
    holders = np.bincount([group for own in held.values() for group in own])
    for client, own in held.items():
        shared = np.sum(holders[list(own)] > 1)
        if shared >= _MORE_THAN_CHANCE and shared > len(own) / 2:
            raise DataError(
                f"data.group: {shared:,} of the {len(own):,} values of {cells.name!r} at {client} "
                "are at other clients too. If each site numbers its own people, put the site's "
                "name in front of each id. If they are the same people, add the column to "
                "data.categorical",
                columns=[cells.name],
            )


def _values_by_place(values: Indices, places: Places) -> list[tuple[str, set[int]]]:
    distinct = pd.Series(values).groupby(places).unique()
    return [(str(place), set(own.tolist())) for place, own in distinct.items()]


def refuse_quantity(cells: Cells, labels: Indices, is_exact: bool) -> None:
    counts = np.bincount(labels)
    is_too_many = len(counts) > min(MAX_CLASSES, max(_MOST_NUMBERS, len(labels) / 3))
    if not is_exact and len(counts) > _MOST_NUMBERS and cells.is_number[cells.codes].all():
        numbers = set(cells.categories(".")[cells.codes].tolist())
        counts_up = any(numbers == {str(n + first) for n in range(len(counts))} for first in (0, 1))
        is_even = counts.min() >= max(3, counts.max() / 10)
        if not (counts_up and is_even):
            is_too_many = True
    if is_too_many:
        raise DataError(
            f"{cells.name} has {len(counts):,} values in {len(labels):,} rows, too many for "
            "classes. Hedgerow does no regression: name another data.label, or group the values. "
            "If they are the numbers of classes, add the column to data.categorical",
            columns=[cells.name],
        )
