"""Lets slow work report its progress to whichever display the caller has set up."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Display = Callable[[Iterable[Any], int, str], Iterable[Any]]

_displays: list[Display] = []


@contextmanager
def displayed_by(display: Display) -> Iterator[None]:
    _displays.append(display)
    try:
        yield
    finally:
        _displays.remove(display)


def tracked(items: Iterable[Item], total: int, description: str) -> Iterable[Item]:
    """Pass `items` through the innermost display, if there is one."""
    if not _displays or total == 0:
        return items
    return _displays[-1](items, total, description)
