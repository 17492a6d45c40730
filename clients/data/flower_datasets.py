"""Flower Datasets, an optional source of data and partitioners."""

import inspect
import os
from functools import partial
from typing import Any

import numpy as np

from clients.data.examples import DataSet, Examples, Indices, join
from clients.data.image_files import Survey, common_form, picture_of, pixels_of
from clients.data.images import refuse_if_too_large
from clients.data.names import listed, naturally, role_of_eval, split_named
from clients.data.options import ReadOptions
from clients.errors import DataError

PREFIX = "flwr:"


def read_flower_dataset(name: str, options: ReadOptions) -> DataSet:
    """Load a data set with an image column and a label column, as Flower Datasets does."""
    stored = _load(name, options)
    import datasets

    roles = {split: split_named(split) for split in stored}
    eval_role = role_of_eval(roles.values())
    roles = {split: eval_role if role == "eval" else role for split, role in roles.items()}
    if "train" not in roles.values():
        raise DataError(f"{name} has no training split, but only {listed(stored)}")
    features = next(stored[split] for split, role in roles.items() if role == "train").features

    column = partial(_column, name, features)
    image = column("image", options.image, datasets.Image)
    label = column("label", options.label, datasets.ClassLabel)
    if not isinstance(features[image], datasets.Image):
        raise DataError(f"data.image: column {image!r} of {name} holds no images")
    labels = {split: _values(stored[split], label) for split, role in roles.items() if role}
    # A competition's test split comes without labels.
    labels = {split: values for split, values in labels.items() if None not in values}
    training = [split for split in labels if roles[split] == "train"]
    if not training:
        raise DataError(f"{name} has training images without a label")
    classes = getattr(features[label], "names", None) or _distinct(*labels.values())

    count = sum(map(len, labels.values()))
    survey = Survey()
    for split in labels:
        for each in stored[split][image]:
            survey.note(picture_of(each), count)
    spec, remarks = common_form([survey], options.size, options.ranges)
    refuse_if_too_large(count, spec.shape)
    if unused := [split for split in stored if split not in labels]:
        remarks.append(
            f"Splits that are unlabelled or have no role are left out: {listed(unused)}."
        )

    def examples(role: str) -> Examples | None:
        parts = []
        for split, values in labels.items():
            if roles[split] == role:
                pixels = [pixels_of(picture_of(each), spec) for each in stored[split][image]]
                parts.append(Examples(np.stack(pixels), _numbered(values, classes)))
        return join(parts) if parts else None

    owners: list[str | None] = []
    if options.client:
        client = column("client", options.client, object)
        owners = [owner for split in training for owner in _values(stored[split], client)]
        if None in owners:
            raise DataError(f"data.client: some training images of {name} have no {client!r}")
    train, clients = examples("train"), _distinct(owners)
    assert train
    return DataSet(
        train=train,
        validation=examples("validation"),
        test=examples("test"),
        classes=classes,
        owners=_numbered(owners, clients) if owners else None,
        clients=clients,
        ranges=spec.ranges,
        remarks=remarks,
    )


def sizes_in_flower_dataset(name: str, options: ReadOptions) -> set[tuple[int, ...]]:
    """Return the distinct widths and heights of the data set's images."""
    stored = _load(name, options)
    import datasets

    sizes = set()
    for rows in stored.values():
        image = _column(name, rows.features, "image", options.image, datasets.Image)
        if isinstance(rows.features[image], datasets.Image):
            sizes |= {each.size for each in rows[image]}
    return sizes


def _load(name: str, options: ReadOptions) -> Any:
    # Both libraries report their use unless told otherwise.
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", HF_UPDATE_DOWNLOAD_COUNTS="0")
    try:
        import datasets
    except ImportError as error:
        raise DataError(f"{PREFIX}{name} needs Hedgerow's `datasets` extra ({error})") from error
    try:
        return datasets.load_dataset(
            name, options.subset, cache_dir=str(options.folder / "huggingface")
        )
    except Exception as error:  # the hub's client raises many kinds
        hint = " data.subset chooses among a set's configs." if "onfig" in str(error) else ""
        raise DataError(f"Flower Datasets cannot load {name}: {error}{hint}") from error


def _column(name: str, features: Any, setting: str, given: str | None, kind: type) -> str:
    """Choose the `given` column, or one named like the `setting`, or the only one of its `kind`."""
    if given is None:
        if setting in features:
            return setting
        found = [key for key, feature in features.items() if isinstance(feature, kind)]
        if len(found) == 1:
            return found[0]
    elif given in features:
        return given
    problem = f"has no column {given!r}" if given else f"has no one clear {setting} column"
    raise DataError(f"{name} {problem}. Set data.{setting} to one of: {', '.join(features)}")


def _values(rows: Any, column: str) -> list[str | None]:
    """Return a column as text, with None for what is missing."""
    if column not in rows.features:
        return [None]
    if names := getattr(rows.features[column], "names", None):
        return [None if value in (None, -1) else names[value] for value in rows[column]]
    return [None if value is None else str(value) for value in rows[column]]


def _distinct(*columns: list[str | None]) -> list[str]:
    return sorted({value for values in columns for value in values if value}, key=naturally)


def _numbered(values: list[str | None], names: list[str]) -> Indices:
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    return np.array([numbers[value] for value in values], np.int64)


def partition_with(
    partitioner: type, labels: Indices, clients: int, rng: np.random.Generator, **options: Any
) -> list[Indices]:
    """Run one of `flwr_datasets.partitioner`'s classes."""
    import datasets

    accepted = inspect.signature(partitioner).parameters
    given = {"num_partitions": clients, "partition_by": "label", "seed": int(rng.integers(2**31))}
    arguments = {name: value for name, value in given.items() if name in accepted} | options
    splitter = partitioner(**arguments)
    splitter.dataset = datasets.Dataset.from_dict({"label": labels, "row": range(len(labels))})
    try:
        return [np.array(splitter.load_partition(client)["row"]) for client in range(clients)]
    except (ValueError, KeyError) as error:
        raise DataError(f"{partitioner.__name__}: {error}") from error
