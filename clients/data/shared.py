"""Large arrays in scratch files, so that all of a machine's processes map one copy."""

import weakref
from collections.abc import Iterable
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGE = 8 * 2**20
"""Bytes from which an array is shared, and its rows are gathered only when they are needed."""


def shared(array: NDArray[Any]) -> NDArray[Any]:
    if array.nbytes < LARGE or array.dtype.names or file_of(array):
        return array
    return written([array], array.shape, array.dtype)


def written(pieces: Iterable[NDArray[Any]], shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Join the pieces in a scratch file and map it. The file lasts as long as the array."""
    with NamedTemporaryFile(prefix="hedgerow-", suffix=".data", delete=False) as stream:
        try:
            for piece in pieces:
                stream.write(np.ascontiguousarray(piece).data)
            stream.flush()
        except BaseException:
            Path(stream.name).unlink()
            raise
    array = mapped(stream.name, shape, dtype)
    weakref.finalize(array, Path(stream.name).unlink, missing_ok=True)
    return array


def mapped(file: str, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Map the file copy-on-write, because PyTorch takes no read-only array."""
    return np.memmap(file, dtype, "c", shape=shape)


def file_of(array: NDArray[Any]) -> str | None:
    """Return the file of a whole shared array, and None for a slice or any other array."""
    is_whole = isinstance(array, np.memmap) and not isinstance(array.base, np.ndarray)
    return getattr(array, "filename", None) if is_whole else None
