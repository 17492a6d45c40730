"""A local epoch of the hybrid model, on the fused evaluator and on PennyLane's simulators."""

import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.printing import print_table
from clients.quantum.model import QuantumModel
from clients.specs import ArraySpec
from clients.tasks.classification import Classification
from clients.training.jobs import Job, Placed, Recipe
from clients.training.trainer import Trainer

SHAPE, BATCH, IMAGES = (1, 28, 28), 32, 96
TASK = Classification(classes=("0", "1"), spec=ArraySpec(shape=SHAPE))
DEVICES = {"Fused": None, "default.qubit": "default.qubit", "lightning.qubit": "lightning.qubit"}


def _epoch(trainer: Trainer, images: int) -> float:
    pixels = torch.randint(256, (images, 28, 28, 1), dtype=torch.uint8)
    job = Job(Placed(pixels, torch.randint(2, (images,))), np.random.default_rng(0))
    began = time.perf_counter()
    [(_, trained)] = trainer.train(
        trainer.initial_weights, [job], Recipe(lr=0.01, batch_size=BATCH)
    )
    if isinstance(trained, Exception):
        raise trained
    return time.perf_counter() - began


def measure(scratch: Path, repeats: int) -> None:
    torch.set_num_threads(1)
    rows = []
    for qubits in (4, 8, 12):
        models = [
            QuantumModel(qubits=qubits, layers=4, device=d)(SHAPE, 2) for d in DEVICES.values()
        ]
        trainers = [Trainer(m, SHAPE, TASK, torch.device("cpu"), batch_size=BATCH) for m in models]
        for trainer in trainers:
            _epoch(trainer, 2)
        laps = [[_epoch(trainer, IMAGES) for trainer in trainers] for _ in range(repeats + 1)]
        best = np.min(laps, axis=0)
        rows.append([str(qubits), *(f"{1000 * seconds:,.1f}" for seconds in best)])
    print_table(["Qubits", *(f"{name}, ms" for name in DEVICES)], rows)
