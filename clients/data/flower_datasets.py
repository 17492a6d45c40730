"""Flower Datasets, an optional source of data and partitioners."""

import inspect
import os
from pathlib import Path
from typing import Any

import numpy as np

from clients.data.examples import DataError, DataSet, Examples, Indices
from clients.data.folders import common_shape, pixels_of

PREFIX = "flwr:"


def read_flower_dataset(name: str, folder: Path, size: int | None) -> DataSet:
    """Load a data set with one image column and one class-label column."""
    # Both libraries report their use unless told otherwise.
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", HF_UPDATE_DOWNLOAD_COUNTS="0")
    try:
        import datasets
        from flwr_datasets import FederatedDataset
    except ImportError as error:
        raise DataError(f"{PREFIX}{name} needs Hedgerow's `datasets` extra ({error})") from error
    source = FederatedDataset(
        dataset=name,
        partitioners={"train": 1},
        shuffle=False,
        cache_dir=str(folder / "huggingface"),
    )
    try:
        train = source.load_split("train")
    except Exception as error:  # the hub's client raises many kinds
        raise DataError(f"Flower Datasets cannot load {name}: {error}") from error

    def column(kind: type) -> str:
        found = [key for key, feature in train.features.items() if isinstance(feature, kind)]
        if not found:
            raise DataError(f"{name} has no {kind.__name__} column: {', '.join(train.features)}")
        return found[0]

    image, label = column(datasets.Image), column(datasets.ClassLabel)
    shape = common_shape((row[image] for row in train), size)

    def examples(split: str) -> Examples | None:
        try:
            rows = source.load_split(split)
        except ValueError:
            return None
        labels = np.array(rows[label], dtype=np.int64)
        if labels.min() < 0:  # a competition's test split comes without labels
            return None
        return Examples(np.stack([pixels_of(row[image], shape) for row in rows]), labels)

    if (labelled := examples("train")) is None:
        raise DataError(f"{name} has training images without a label")
    return DataSet(
        train=labelled,
        validation=examples("validation"),
        test=examples("test"),
        classes=train.features[label].names,
    )


def partition_with(
    partitioner: type, labels: Indices, clients: int, rng: np.random.Generator, **options: Any
) -> list[Indices]:
    """Run one of `flwr_datasets.partitioner`'s classes."""
    import datasets

    accepted = inspect.signature(partitioner).parameters
    given = {"num_partitions": clients, "partition_by": "label", "seed": int(rng.integers(2**31))}
    splitter = partitioner(**{k: v for k, v in given.items() if k in accepted} | options)
    splitter.dataset = datasets.Dataset.from_dict({"label": labels, "row": range(len(labels))})
    try:
        return [np.array(splitter.load_partition(client)["row"]) for client in range(clients)]
    except (ValueError, KeyError) as error:
        raise DataError(f"{partitioner.__name__}: {error}") from error
