"""Checks what a data set's plug-in returns, and converts it to the form that Hedgerow uses."""

from dataclasses import replace
from typing import Any

import numpy as np

from clients.data.examples import DataSet, Examples
from clients.data.names import naturally
from clients.errors import DataError


def checked(source: Any) -> DataSet:
    if not isinstance(source, DataSet):
        raise DataError(f"it returned a {type(source).__name__}, and not a hedgerow.DataSet")
    classes = list(map(str, source.classes))
    parts: dict[str, Any] = {
        split: _examples(split, part, len(classes))
        for split in ("train", "validation", "test")
        if (part := getattr(source, split)) is not None
    }
    if len({(part.shape, part.inputs.dtype) for part in parts.values()}) > 1:
        raise DataError("its splits differ in the shape or type of their inputs")
    if source.owners is not None:
        owners = list(map(str, np.asarray(source.owners).tolist()))
        if len(owners) != len(source.train):
            raise DataError("owners must name one client for each training example")
        clients = sorted(set(owners), key=naturally)
        numbers = {name: number for number, name in enumerate(clients)}
        parts |= {"owners": np.array([numbers[owner] for owner in owners]), "clients": clients}
    return replace(source, classes=classes, **parts)


def _examples(split: str, part: Examples, classes: int) -> Examples:
    inputs, labels = np.asarray(part.inputs), np.asarray(part.labels)
    if labels.size != len(inputs) or not np.isin(labels, np.arange(classes)).all():
        raise DataError(f"{split} needs one label from 0 to {classes - 1} for each input")
    if inputs.dtype == np.uint8 and inputs.ndim == 3:
        inputs = inputs[..., None]
    is_images = inputs.dtype == np.uint8 and inputs.ndim == 4 and inputs.shape[3] in (1, 3)
    if not (is_images or (inputs.dtype.kind == "f" and inputs.ndim > 1)):
        raise DataError(
            f"{split} holds {inputs.dtype} in shape {inputs.shape}. Give uint8 images as [N,H,W] "
            "or [N,H,W,3], or floats as the model takes them"
        )
    if not (is_images or np.isfinite(inputs).all()):
        raise DataError(f"{split} holds values that are not finite")
    inputs = np.ascontiguousarray(inputs, np.uint8 if is_images else np.float32)
    return Examples(inputs, labels.reshape(-1).astype(np.int64))
