"""A frozen model's features of each image, computed once and kept on disk."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import Examples, Images
from clients.progress import tracked

Features = NDArray[np.float32]

BATCH = 32
_LOOKUPS_AT_ONCE = 500
"""Older builds of SQLite take at most 999 values in one query."""


def cached_features(
    parts: Sequence[Examples], width: int, compute: Callable[[Images], Features], file: Path | None
) -> Features:
    """Return the features of every image, and compute only those that `file` lacks.

    The key is a hash of the pixels, so that other seeds, splits and runs find an image again.
    """
    keys = [key for part in parts for key in _keys(part)]
    places = [(part, row) for part in parts for row in range(len(part))]
    if file:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(file or ":memory:", timeout=600)) as store:
            store.execute("create table if not exists features (key blob primary key, value blob)")
            found = _look_up(store, keys)
            # An image that occurs twice is computed once.
            missing = list({key: n for n, key in enumerate(keys) if key not in found}.values())
            batches = [missing[start : start + BATCH] for start in range(0, len(missing), BATCH)]
            for batch in tracked(batches, len(batches), f"Features of {len(missing):,} images"):
                # A short batch is padded, because the batch size changes the results' last bits.
                padded = [places[position] for position in np.resize(batch, BATCH)]
                images = np.concatenate([part[row : row + 1].images for part, row in padded])
                features = compute(images)
                new = {keys[position]: features[n].tobytes() for n, position in enumerate(batch)}
                with store:
                    store.executemany("insert or ignore into features values (?, ?)", new.items())
                found |= new
    except sqlite3.Error as error:
        raise OSError(f"the feature cache {file} fails ({error}). It is safe to delete") from error
    joined = bytearray().join(found[key] for key in keys)
    return np.frombuffer(joined, np.float32).reshape(len(keys), width)


def _keys(examples: Examples) -> Iterator[bytes]:
    for piece in examples.pieces():
        for image in piece.images:
            yield hashlib.sha256(image.tobytes()).digest()[:16]


def _look_up(store: sqlite3.Connection, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    for start in range(0, len(keys), _LOOKUPS_AT_ONCE):
        some = keys[start : start + _LOOKUPS_AT_ONCE]
        marks = ",".join("?" * len(some))
        found.update(store.execute(f"select * from features where key in ({marks})", some))
    return found
