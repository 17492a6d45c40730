"""Arrays in npz files, under names such as `train_images` and `train_labels`."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clients.data.examples import DataSet, Examples, Ranges, join
from clients.data.images import (
    SAMPLED_VALUES,
    find_ranges,
    number_type,
    sample_values,
    scale_remarks,
    to_bytes,
)
from clients.data.names import listed, merge_remarks, naturally, role_of_eval, split_named, unify
from clients.data.options import ReadOptions
from clients.errors import DataError

MAX_CLASSES = 10_000

_ROLES = {"images": "images|inputs|features|data|x", "labels": "labels|targets|y"}


def read_npz(
    files: Sequence[Path], options: ReadOptions, classes: Sequence[str] | None = None
) -> DataSet:
    """Join the files' splits in order. Without `classes`, the labels are their own names."""
    parts: dict[str, list[Examples]] = defaultdict(list)
    unused: list[str] = []
    most_classes = len(classes) if classes else MAX_CLASSES
    for file in files:
        for split, arrays in _arrays(file, unused).items():
            parts[split].append(_examples(file, split, arrays, most_classes))
    if "eval" in parts and (role := role_of_eval(parts)):
        parts[role] = parts.pop("eval")
    elif parts.pop("eval", None):
        unused.append("the eval split")
    if not (parts.get("train") if options.is_whole else parts):
        others = f", but only {listed([*unused, *parts])}" if unused or parts else ""
        raise DataError(f"{files[0]} has no train_images and train_labels{others}")
    everything = [part for found in parts.values() for part in found]
    if len({(part.shape, part.stored.dtype.names) for part in everything}) > 1:
        raise DataError(
            f"the inputs in {', '.join(map(str, files))} differ in size, channels or columns"
        )
    if len({part.labels.dtype.kind == "U" for part in everything}) > 1:
        raise DataError(f"{files[0]} has names as labels in one split, and numbers in another")

    ranges, remarks = _ranges(everything, options.ranges)
    if unused:
        remarks.append(f"Not used from {files[0].name}: {listed(unused)}.")
    labels = np.concatenate([part.labels for part in everything])
    names = unify(labels.tolist()) if labels.dtype.kind == "U" else {}
    if names:
        classes = sorted(set(names.values()), key=naturally)
        remarks += merge_remarks(names, "class")
    classes = classes or [str(label) for label in range(labels.max() + 1)]
    numbers = {spelling: classes.index(name) for spelling, name in names.items()}

    def finished(part: Examples) -> Examples:
        images = _scaled(part.inputs, ranges) if _is_deep(part) else part.inputs
        labels = [numbers[name] for name in part.labels.tolist()] if names else part.labels
        return Examples(np.ascontiguousarray(images), np.asarray(labels, np.int64))

    splits = {split: join(list(map(finished, found))) for split, found in parts.items()}
    return DataSet(
        train=splits.get("train", finished(everything[0][:0])),
        validation=splits.get("validation"),
        test=splits.get("test"),
        classes=classes,
        ranges=ranges,
        remarks=remarks,
    )


def _arrays(file: Path, unused: list[str]) -> dict[str, dict[str, NDArray[Any]]]:
    """Return each split's arrays by their role. Other keys are added to `unused`."""
    found: dict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
    try:
        with file.open("rb") as stream:
            if stream.read(6) == np.lib.format.MAGIC_PREFIX:
                raise DataError(
                    f"{file} holds a single array. Hedgerow needs labels too: save both with "
                    "numpy.savez(FILE, train_images=..., train_labels=...)"
                )
            with np.lib.npyio.NpzFile(stream) as archive:
                for key in archive.files:
                    split, role = _meaning(key)
                    if not (split and role) or role in found[split]:
                        unused.append(key)
                    else:
                        found[split][role] = _load(file, archive, key)
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"cannot read {file}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if file.suffix.lower() != ".npz":
            raise DataError(f"{file} is neither a folder nor an npz file") from error
        raise DataError(
            f"{file} is damaged, cut off or not an npz file ({error}). Copy or download it again."
        ) from error
    return found


def _meaning(key: str) -> tuple[str | None, str | None]:
    """Return the split and the role that a key such as `train_images` or `x_test` names."""
    for role, words in _ROLES.items():
        if match := re.fullmatch(f"(.+)_(?:{words})|(?:{words})_(.+)", key, re.IGNORECASE):
            return split_named(match[1] or match[2]), role
    return None, None


def _load(file: Path, archive: np.lib.npyio.NpzFile, key: str) -> NDArray[Any]:
    try:
        return archive[key]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise DataError(
            f"{file}: {key} holds Python objects, which are unsafe to load. Save it as numbers "
            "or as text, with .astype(int) or .astype(str)"
        ) from error


def _examples(file: Path, split: str, arrays: dict[str, NDArray[Any]], classes: int) -> Examples:
    def refuse(problem: str) -> DataError:
        return DataError(f"{file}: {'val' if split == 'validation' else split}_{problem}")

    if missing := [role for role in _ROLES if role not in arrays]:
        raise refuse(f"{missing[0]} is missing")
    images, labels = arrays["images"], arrays["labels"]
    if images.ndim == 3:
        images = images[..., None]
    if not images.size or (images.ndim != 2 and images.shape[3:] not in ((1,), (3,))):
        raise refuse(f"images has shape {images.shape}, not [N,H,W], [N,H,W,3] or [N,columns]")
    if images.dtype.kind not in "biuf":
        raise refuse(f"images is {images.dtype}, not numbers")
    if images.ndim == 2:
        images = as_table(images)
    if labels.shape not in ((len(images),), (len(images), 1), (1, len(images))):
        raise refuse(f"labels has shape {labels.shape}, not one label for each of {len(images)}")
    if labels.dtype.kind in "SU":
        return Examples(images, labels.reshape(-1).astype(str))
    if labels.dtype.kind not in "biuf":
        raise refuse(f"labels is {labels.dtype}, not whole numbers or names")
    odd = labels[~np.isin(labels, np.arange(classes))]
    if len(odd) > 0:
        raise refuse(f"labels holds {odd[0]}, which is not a whole number from 0 to {classes - 1}")
    return Examples(images, labels.reshape(-1).astype(np.int64))


def _ranges(parts: Sequence[Examples], given: Ranges | None) -> tuple[Ranges, list[str]]:
    rng = np.random.default_rng(0)
    deep = [part.inputs for part in parts if _is_deep(part)]
    if given is None:
        given = find_ranges([sample_values(images, SAMPLED_VALUES, rng) for images in deep])
    kinds = set(map(number_type, deep))
    if unknown := kinds - given.keys():
        raise DataError(f"the run has no scale for {unknown.pop()} images. Set data.range")
    return given, scale_remarks({kind: given[kind] for kind in sorted(kinds)})


def _is_deep(part: Examples) -> bool:
    """Whether these are images that still need scaling to 8 bits."""
    return not (part.are_images or part.are_rows)


def as_table(values: NDArray[Any]) -> NDArray[np.void]:
    """Turn [row, column] into rows whose columns are called x0, x1 and so on."""
    if np.ndim(values) != 2:
        raise DataError(f"an array of rows has two axes, and not the shape {np.shape(values)}")
    fields = [(f"x{column}", np.float64) for column in range(values.shape[1])]
    return np.ascontiguousarray(values, np.float64).view(fields)[:, 0]


def _scaled(images: NDArray[Any], ranges: Ranges) -> NDArray[np.uint8]:
    batches = np.array_split(images, 1 + images.size // SAMPLED_VALUES)
    return np.concatenate([to_bytes(batch, ranges) for batch in batches])
