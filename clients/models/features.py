"""A frozen model's features of each image, computed once and kept on disk."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import Images

Features = NDArray[np.float32]
Track = Callable[[Sequence[Any], str], Iterable[Any]]
"""Goes through the items, and may show its progress under that description."""

BATCH = 32
_LOOKUPS_AT_ONCE = 500


def untracked(items: Sequence[Any], description: str) -> Iterable[Any]:
    return items


def cached_features(
    images: Images,
    width: int,
    compute: Callable[[Images], Features],
    file: Path | None,
    track: Track,
) -> Features:
    """Each image is known by its pixels, so other seeds, splits and runs find it again."""
    keys = [hashlib.blake2b(image.tobytes(), digest_size=16).digest() for image in images]
    if file:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(file or ":memory:", timeout=600)) as store:
            store.execute("create table if not exists features (key blob primary key, value blob)")
            found: dict[bytes, bytes] = {}
            for start in range(0, len(keys), _LOOKUPS_AT_ONCE):
                some = keys[start : start + _LOOKUPS_AT_ONCE]
                marks = ",".join("?" * len(some))
                found.update(store.execute(f"select * from features where key in ({marks})", some))
            rows = list({key: row for row, key in enumerate(keys) if key not in found}.values())
            batches = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
            for batch in track(batches, f"Features of {len(rows):,} images") if rows else ():
                # Always a full batch, since its size changes the last bits.
                features = compute(images[np.resize(batch, BATCH)])
                new = {
                    keys[row]: each.tobytes() for row, each in zip(batch, features, strict=False)
                }
                with store:
                    store.executemany("insert or ignore into features values (?, ?)", new.items())
                found |= new
    except sqlite3.Error as error:
        raise OSError(f"the feature cache {file} fails ({error}). It is safe to delete") from error
    joined = bytearray().join(found[key] for key in keys)
    return np.frombuffer(joined, np.float32).reshape(len(keys), width)
