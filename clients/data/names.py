"""The names of classes, clients and splits, as people spell them."""

import math
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import Any

from clients.errors import DataError

_SPLITS = {
    "train": "train|training",
    "validation": "val|valid|validation|validate|dev",
    "test": "test|testing|holdout",
    "eval": "eval|evaluation",
}
_AFFIX = "seg|imgs?|images?|data|dataset|set|split|files|samples"


def split_named(name: str) -> str | None:
    """The split in a name such as `Train`, `training_set` or `val2017`."""
    letters = re.sub(r"[\W\d_]", "", name.lower())
    for split, words in _SPLITS.items():
        if re.fullmatch(f"({_AFFIX})?({words})({_AFFIX})?", letters):
            return split
    return None


def role_of_eval(splits: Collection[str | None]) -> str | None:
    """An `eval` split is the test split. If there is one already, it is the validation split."""
    return next((split for split in ("test", "validation") if split not in splits), None)


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def folded(name: str) -> str:
    """What the spellings of one name have in common."""
    return tidy(name.replace("_", " ")).casefold()


def name_key(name: str) -> str:
    """As `folded`, for classes and clients, among which 1, 1.00 and TRUE are one."""
    key = folded(name)
    if number := re.fullmatch(r"(-?)0*(\d+)(?:[.,](\d*?)0*)?", key):
        sign, whole, fraction = number.groups()
        return f"{sign}{whole}.{fraction}" if fraction else f"{sign}{whole}"
    return {"true": "1", "false": "0"}.get(key, key)


def number_as_text(number: Any) -> str:
    if isinstance(number, Integral):
        return str(number)
    return "" if math.isnan(number) else f"{float(number):.15g}"


def unify(spellings: Iterable[str], *, letters_keep_case: bool = False) -> dict[str, str]:
    """Map each spelling to the commonest among those of the same name."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for spelling, count in Counter(spellings).items():
        is_letter = letters_keep_case and len(tidy(spelling)) == 1
        groups[tidy(spelling) if is_letter else folded(spelling)][spelling] = count
    return {
        spelling: tidy(group.most_common(1)[0][0])
        for group in groups.values()
        for spelling in group
    }


def merge_remarks(unified: dict[str, str], what: str) -> list[str]:
    groups = defaultdict(list)
    for spelling, name in unified.items():
        groups[name].append(repr(spelling))
    merged = [" = ".join(group) for group in groups.values() if len(group) > 1]
    return [f"These spellings are taken as one {what}: {listed(merged)}."] if merged else []


def position_of(name: str, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    return next((n for n, known in enumerate(names) if name_key(known) == name_key(name)), None)


def naturally(name: str) -> str:
    """A sort key that puts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def listed(names: Iterable[object], most: int = 5) -> str:
    texts = list(map(str, names))
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def printable(name: str | os.PathLike[str]) -> str:
    """With any bytes that are not UTF-8 written out, as in `caf\\xe9`."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def refuse_if_not_text(name: str | os.PathLike[str]) -> None:
    if printable(name) != os.fspath(name):
        raise DataError(f"the name {printable(name)} is not UTF-8 text. Rename it")
