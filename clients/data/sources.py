"""The named data sets. Each takes the folder that holds, or will hold, its files."""

from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from clients.data.examples import DataSet, Examples
from clients.data.names import naturally
from clients.data.npz import read_npz
from clients.data.options import ReadOptions
from clients.errors import DataError

_DIGITS = tuple("0123456789")
_CIFAR10 = "airplane automobile bird cat deer dog frog horse ship truck"


def digits(folder: Path) -> DataSet:
    """Read scikit-learn's file directly, because importing the package takes a second."""
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(file), delimiter=",")
    images = np.rint(table[:, :-1] * 255 / 16).astype(np.uint8).reshape(-1, 8, 8, 1)
    return DataSet(train=Examples(images, table[:, -1].astype(np.int64)), classes=_DIGITS)


def cifar10(folder: Path) -> DataSet:
    return _from_npz(folder, "cifar10", _CIFAR10.split()) or _from_torchvision(folder, "CIFAR10")


def cifar100(folder: Path) -> DataSet:
    return _from_torchvision(folder, "CIFAR100")


def mnist(folder: Path) -> DataSet:
    return _from_torchvision(folder, "MNIST", _DIGITS)


def fashion_mnist(folder: Path) -> DataSet:
    return _from_torchvision(folder, "FashionMNIST")


def svhn(folder: Path) -> DataSet:
    return _from_npz(folder, "svhn", _DIGITS) or _from_torchvision(folder, "SVHN", _DIGITS)


def _from_npz(folder: Path, name: str, classes: Sequence[str]) -> DataSet | None:
    home = folder if folder.name == name and not (folder / name).is_dir() else folder / name
    files = sorted(home.glob("[!.]*.npz"), key=lambda file: naturally(file.name))
    return read_npz(files, ReadOptions(), classes) if files else None


def _from_torchvision(folder: Path, name: str, classes: Sequence[str] = ()) -> DataSet:
    from torchvision import datasets

    splits = []
    for split in ("train", "test"):
        which = {"split": split} if name == "SVHN" else {"train": split == "train"}
        try:
            source = getattr(datasets, name)(folder, download=True, **which)
        except Exception as error:  # torchvision passes on whatever its readers raise
            raise download_failed(name, folder, error) from error
        if name == "SVHN":
            images, labels = source.data.transpose(0, 2, 3, 1), source.labels
        else:
            images, labels = np.asarray(source.data), source.targets
        images = images.reshape(*images.shape[:3], -1)
        splits.append(Examples(np.ascontiguousarray(images), np.asarray(labels).astype(np.int64)))
    return DataSet(train=splits[0], test=splits[1], classes=classes or source.classes)


def download_failed(name: str, place: Path, error: Exception) -> DataError:
    cause = " ".join(str(error.__context__ or error).split())
    return DataError(
        f"{name} is missing or damaged at {place}, and could not be downloaded ({cause}). Delete "
        "any cut-off file there and try again with a network, or set data.dir to a full copy."
    )
