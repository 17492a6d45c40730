"""The workloads, as Hedgerow's configs and as files for the peers."""

import json
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from edge.round import sample_size
from fl_app.config.loading import read_document
from fl_app.config.schema import Config
from fl_app.experiment.configs import load_config
from fl_app.experiment.data import federate
from fl_app.experiment.runtime import Runtime
from fl_app.experiment.sources import read_source

_PLAIN = {"edge": "fedavg", "attack": None, "device": "cpu"}
_ALL_IMAGES = {"data.validation": 0, "data.scoring": None, "data.partition": "iid"}


def _config(**overrides: Any) -> Config:
    return load_config(read_document("label-flip-cpu"), _PLAIN | overrides)


def workload_a(rounds: int, bf16: bool = False, **overrides: Any) -> Config:
    return _config(**overrides | {"rounds": rounds, "training.bf16": bf16})


def workload_b(rounds: int) -> Config:
    many = {"topology.clients": 1000, "topology.participation": 0.05, "training.batch_size": 10}
    return _config(rounds=rounds, **_ALL_IMAGES, **many)


def workload_c(rounds: int, batch: int, scratch: Path) -> Config:
    """With 100 test images, since all 10,000 would take longer to score than to train a round."""
    data = _config().data
    source, file = read_source(data), scratch / "cifar10-part.npz"
    assert source.test
    parts = {"train": source.train[:9000], "test": source.test[:100]}
    fields = product(parts, ("images", "labels"))
    np.savez(file, **{f"{part}_{field}": getattr(parts[part], field) for part, field in fields})
    few = {"data.name": str(file), "data.size": None, "topology.clients": 10, "training.steps": 3}
    few["training.batch_size"] = batch
    return _config(rounds=rounds, model="resnet18", **_ALL_IMAGES, **few)


def crowd(clients: int, rounds: int) -> Config:
    """Clients of four images, a hundred to an edge."""
    sizes = {
        "topology.clients": clients,
        "topology.edges": clients // 100,
        "data.limit": 4 * clients,
    }
    return _config(rounds=rounds, **_ALL_IMAGES, **sizes)


def export(config: Config, folder: Path) -> Path:
    federation, training = federate(config), config.training
    folder.mkdir()
    for name, part in (*enumerate(federation.shares), ("test", federation.splits.test)):
        np.savez(folder / f"{name}.npz", images=part.images, labels=part.labels)
    site = Runtime(config, federation.task, federation.splits.scoring)
    np.savez(folder / "weights.npz", **site.trainer.initial_weights)
    settings = {
        "rounds": config.rounds,
        "clients": config.topology.clients,
        "sampled": sample_size(config.topology.clients, config.topology.participation),
        "batch_size": training.batch_size,
        "steps": training.steps,
        "bf16": training.bf16,
        "sgd": training.model_dump(include={"lr", "momentum", "weight_decay"}),
        "model": config.model.name,
        "shape": federation.splits.test.shape,
    }
    (folder / "workload.json").write_text(json.dumps(settings))
    return folder
