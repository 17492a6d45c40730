"""A frozen model's features of each image, computed once and kept on disk."""

import hashlib
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import Examples, Images
from clients.progress import tracked

Features = NDArray[np.float32]

BATCH = 32
_LOOKUPS_AT_ONCE = 500


def cached_features(
    parts: Sequence[Examples], width: int, compute: Callable[[Images], Features], file: Path | None
) -> Features:
    """Each image is known by its pixels, so other seeds, splits and runs find it again."""
    images = (image for part in parts for piece in part.pieces() for image in piece.images)
    keys = [hashlib.sha256(image.tobytes()).digest()[:16] for image in images]
    places = [(part, row) for part in parts for row in range(len(part))]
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
            for batch in tracked(batches, len(batches), f"Features of {len(rows):,} images"):
                # Always a full batch, since its size changes the last bits.
                chosen = (places[position] for position in np.resize(batch, BATCH))
                features = compute(
                    np.concatenate([part[row : row + 1].images for part, row in chosen])
                )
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
