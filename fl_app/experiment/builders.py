"""From the names in a config to the data sets, partitions, models and attacks they stand for."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import clients.attacks
import clients.data
import clients.models
from clients.attacks.base import Attack
from clients.data import flower_datasets, medical
from clients.data.examples import DataError, DataSet, Indices, Shape
from clients.data.folders import read_folder
from clients.data.layouts import Layout as FolderLayout
from clients.data.npz import read_npz
from clients.data.options import ReadOptions
from clients.models import zoo
from clients.quantum.model import QuantumModel
from fl_app.config.schema import Component, Config, Data
from fl_app.errors import blaming
from strategies.plugins import Catalogue, PluginError, file_of, load_reference, source_of
from strategies.registry import STRATEGIES

if TYPE_CHECKING:
    from torch import nn

MODELS = Catalogue("model", "hedgerow.models", clients.models.MODELS)
ATTACKS = Catalogue("attack", "hedgerow.attacks", clients.attacks.ATTACKS)
PARTITIONS = Catalogue("partition", "hedgerow.partitions", clients.data.PARTITIONS)

MODEL_ARGUMENTS = ("shape", "classes", "num_classes", "in_channels")
"""What a model's factory receives, if it has arguments of these names."""

_SETS_KEPT = 3
_recent: dict[tuple[str, str], DataSet] = {}


def data_set_names() -> list[str]:
    return [*clients.data.DATA_SETS, *medical.catalogue()]


def read_options(data: Data) -> ReadOptions:
    return ReadOptions(
        folder=Path(data.dir),
        ranges=data.range and dict.fromkeys(("float", "integer"), data.range),
        **data.model_dump(include={"size", "subfolders", "label", "client", "image", "subset"}),
    )


def read_source(data: Data) -> DataSet:
    with blaming("data"):
        return read_data(data.name, read_options(data))


def read_outliers(config: Config) -> DataSet | None:
    if not (config.outliers and config.outliers.data):
        return None
    with blaming("outliers.data"):
        options = ReadOptions(folder=Path(config.data.dir), subfolders=True)
        return read_data(config.outliers.data, options)


def read_data(name: str, options: ReadOptions) -> DataSet:
    """The last few are kept, since a sweep's runs mostly share theirs."""
    if (key := (name, repr(options))) not in _recent:
        while len(_recent) >= _SETS_KEPT:
            del _recent[next(iter(_recent))]
        _recent[key] = _read(name, options)
    return _recent[key]


@contextmanager
def fresh_data() -> Iterator[None]:
    """For one command, so that a notebook's next one sees files that have changed."""
    _recent.clear()
    try:
        yield
    finally:
        _recent.clear()


def natural_clients(data: Data) -> int:
    """How many clients the data itself names, if it does."""
    if data.client:
        return len(read_source(data).clients)
    with blaming("data"):
        is_folder = Path(data.name).is_absolute() and Path(data.name).is_dir()
        return len(FolderLayout(Path(data.name), data.subfolders).clients) if is_folder else 0


def _read(name: str, options: ReadOptions) -> DataSet:
    if name.startswith(flower_datasets.PREFIX):
        return flower_datasets.read_flower_dataset(
            name.removeprefix(flower_datasets.PREFIX), options
        )
    unfit = ["label", "client", "image", *["subset"] * (name not in medical.catalogue())]
    if given := [key for key in unfit if getattr(options, key)]:
        raise DataError(f"data.{given[0]} is set, but {name} has no {given[0]} to choose")
    if name in clients.data.DATA_SETS:
        return load_reference(clients.data.DATA_SETS[name])(options.folder)
    if name in medical.catalogue():
        return medical.read_medmnist(name, options)
    if Path(name).is_dir():
        return read_folder(Path(name), options)
    if Path(name).exists():
        return read_npz([Path(name)], options)
    raise DataError(f"{name} does not exist")


def partition(
    section: Component, labels: Indices, count: int, rng: np.random.Generator
) -> list[Indices]:
    if count > len(labels):
        raise DataError(f"{len(labels)} examples are too few for topology.clients: {count}")
    rule = PARTITIONS.load(section.name)
    if hasattr(rule, "load_partition"):
        return flower_datasets.partition_with(rule, labels, count, rng, **section.options)
    return rule(labels, count, rng, **section.options)


def attack_class(name: str) -> type[Attack]:
    found = ATTACKS.load(name)
    if not (inspect.isclass(found) and issubclass(found, Attack)):
        raise PluginError(f"{name} is not a subclass of hedgerow.Attack")
    return found


def build_attack(config: Config) -> Attack:
    return attack_class(config.attack.name)(**config.attack.options) if config.attack else Attack()


def build_model(section: Component, shape: Shape, classes: int) -> "nn.Module":
    options = section.options
    if section.name.startswith(zoo.PREFIX):
        name = section.name.removeprefix(zoo.PREFIX)
        return zoo.torchvision_model(name, shape, classes, **options)
    factory = MODELS.load(section.name)
    if factory is QuantumModel:
        qnode = options.pop("qnode", None)
        return QuantumModel(**options, qnode=qnode and load_reference(qnode))(shape, classes)
    accepted = inspect.signature(factory).parameters
    offered = zip(MODEL_ARGUMENTS, (shape, classes, classes, shape[0]), strict=True)
    return factory(**{name: value for name, value in offered if name in accepted}, **options)


def references(config: Config) -> dict[str, str]:
    """The `module:name` or `file.py:name` behind each setting that names code."""
    sections = {
        "model": (config.model, MODELS),
        "edge": (config.edge, STRATEGIES),
        "server": (config.server, STRATEGIES),
        "attack": (config.attack, ATTACKS),
        "data.partition": (config.data.partition, PARTITIONS),
    }
    found = {key: known.reference(s.name) for key, (s, known) in sections.items() if s}
    qnode = config.model.options.get("qnode")
    return found | ({"model.qnode": qnode} if qnode else {})


def own_code(config: Config) -> dict[str, str]:
    """The text of each `file.py` that the config names, for machines that lack the file."""
    return {path: source_of(path) for path in map(file_of, references(config).values()) if path}
