"""Model weights as NumPy arrays: to and from Flower's records, and the arithmetic on them."""

import hashlib
from collections.abc import Collection, Sequence
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from numpy.lib.format import dtype_to_descr, write_array_header_1_0
from numpy.typing import ArrayLike, NDArray

Weights = dict[str, NDArray[Any]]
Vector = NDArray[np.floating[Any]]

_NPY = "numpy.ndarray"


@lru_cache(maxsize=4096)
def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[bytes, str]:
    # Writing and parsing these headers would otherwise take longer than training a small client.
    header = BytesIO()
    fields = {"descr": dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    write_array_header_1_0(header, fields)
    return header.getvalue(), str(dtype)


def _encode(values: NDArray[Any]) -> Array:
    header, dtype = _npy_header(values.dtype, values.shape)
    return Array(dtype, values.shape, _NPY, header + np.ascontiguousarray(values).data)


def _decode(array: Array) -> NDArray[Any]:
    dtype, shape = np.dtype(array.dtype), tuple(array.shape)
    header, _ = _npy_header(dtype, shape)
    if array.data.startswith(header):
        return np.frombuffer(array.data, dtype, offset=len(header)).reshape(shape)
    return array.numpy()


def pack(weights: Weights) -> ArrayRecord:
    record = ArrayRecord()  # filled afterwards, since its constructor would rebuild each array
    for name, values in weights.items():
        record[name] = _encode(np.asarray(values))
    return record


def unpack(record: ArrayRecord) -> Weights:
    """Return read-only views of the record's arrays."""
    return {name: _decode(array) for name, array in record.items()}


def weighted_mean(models: Sequence[Weights], weights: ArrayLike) -> Weights:
    shares = normalised(weights).tolist()
    mean = {}
    for name in models[0]:
        total = np.asarray(models[0][name] * shares[0])
        for model, share in zip(models[1:], shares[1:], strict=True):
            total += model[name] * share
        mean[name] = total
    return mean


def normalised(weights: ArrayLike) -> Vector:
    """Scale to a sum of one. Weights that are all zero become equal."""
    values = np.asarray(weights, dtype=float)
    return values / values.sum() if values.any() else np.full(len(values), 1 / len(values))


def flatten(weights: Weights, names: Collection[str]) -> Vector:
    return np.concatenate([weights[name].ravel() for name in names])


def unflatten(vector: Vector, like: Weights, names: Collection[str]) -> Weights:
    """Return `like` with the named arrays read from `vector`."""
    weights, start = dict(like), 0
    for name in names:
        size = like[name].size
        values = vector[start : start + size].reshape(like[name].shape)
        weights[name] = values.astype(like[name].dtype, copy=False)
        start += size
    return weights


def cast_like(weights: Weights, like: Weights) -> Weights:
    """Restore the dtypes of `like`, rounding where a mean turned a counter into 6.999."""
    return {
        name: np.asarray(
            weights[name] if old.dtype.kind == "f" else np.rint(weights[name]), dtype=old.dtype
        )
        for name, old in like.items()
    }


def fits(stored: Weights, model: Weights) -> bool:
    """Whether `stored` has all of the model's arrays. It may have the frozen ones too."""
    return all(name in stored and stored[name].shape == model[name].shape for name in model)


def digest(model: Weights) -> str:
    sha = hashlib.sha256()
    for name in sorted(model):
        sha.update(name.encode() + model[name].tobytes())
    return sha.hexdigest()


def likely_parameters(model: Weights) -> list[str]:
    """Going by names and types, for where there is no PyTorch model to ask."""
    statistics = ("running_mean", "running_var")
    return [
        k for k, values in model.items() if values.dtype.kind == "f" and not k.endswith(statistics)
    ]
