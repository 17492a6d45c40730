"""Holds a GPU's results to the CPU's, and times the papers' settings on it. It needs no Ray.

Without a GPU it runs the same code on the CPU, in miniature.
"""

import logging
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from benchmarks.printing import print_table
from clients.models import resnet
from clients.training.devices import choose_device, device_name
from fl_app.config.loading import read_document
from fl_app.config.schema import Config
from fl_app.experiment.configs import load_config, load_sweep
from fl_app.runs.folder import RunFolder, read_tensors
from fl_app.simulation.in_process import InProcessWorkers, simulate_in_process

DEVICE = choose_device("auto")
IS_MINIATURE = DEVICE.type == "cpu"

_SHORT = {"rounds": 2, "topology.clients": 8, "training.epochs": 1, "edge": "fedavg"}
_QUANTUM = {"model": {"name": "quantum", "qubits": 5}}
_PLAIN = {"training.stacked": False}
_MODELS = Path(__file__).with_name("gpu_models.py")
_FROZEN = {"model": {"name": f"{_MODELS}:Convolutional", "train": "head"}}
_CASES: dict[str, tuple[dict[str, Any], float]] = {
    "Stacked path": ({}, 0.02),
    "Plain path": (_PLAIN, 0.02),
    "BatchNorm": ({"model.batch_norm": True}, 0.05),
    "Quantum model": (_QUANTUM, 0.02),
    "Class audit under TF32": ({"edge": "class-audit"}, 0.05),
    "bfloat16": ({"training.bf16": True}, 0.25),
    "LSTM under the class audit": ({"model": f"{_MODELS}:Recurrent", "edge": "class-audit"}, 0.05),
    "Resized under the trigger scan": ({"model.input_size": 12, "edge": "trigger-scan"}, 0.25),
    "Cached features": (_FROZEN, 0.05),
    "Adaptive pooling": ({"model": f"{_MODELS}:Convolutional"}, 0.05),
}
"""Settings, and how far the weights may be from the CPU's, as a share of the last round's step."""
_NEED_NOT_REPEAT = {"LSTM under the class audit", "Adaptive pooling"}
"""PyTorch does not promise that their CUDA kernels add in a fixed order."""
_PAPERS = {"label-flip": 45_000, "outliers": 50_000}
"""The images that one epoch of the preset's whole federation sees, outliers aside."""


def _run(config: Config, scratch: Path) -> RunFolder:
    folder = RunFolder.create(Path(tempfile.mkdtemp(dir=scratch)), config)
    simulate_in_process(folder, InProcessWorkers())
    return folder


def _weights(folder: RunFolder) -> np.ndarray:
    arrays = read_tensors(folder.model_file)[0]
    return np.concatenate([arrays[k].ravel() for k in sorted(arrays) if arrays[k].ndim > 1])


def agreement(scratch: Path) -> bool:
    """The reference is always the CPU's plain path in float32."""
    rows, document = [], read_document("quickstart")
    for name, (settings, bound) in _CASES.items():
        exact = _SHORT | settings | _PLAIN | {"device": "cpu", "training.bf16": False}
        reference = _run(load_config(document, exact), scratch)
        earlier = _run(load_config(document, exact | {"rounds": 1}), scratch)
        torch.backends.cuda.matmul.allow_tf32 = "TF32" in name
        config = load_config(document, _SHORT | settings | {"device": DEVICE.type})
        first, again = _run(config, scratch), _run(config, scratch)
        torch.backends.cuda.matmul.allow_tf32 = False
        step = np.linalg.norm(_weights(reference) - _weights(earlier))
        gap = np.linalg.norm(_weights(first) - _weights(reference)) / step
        kept = [pd.read_csv(folder.decisions_file)["kept"] for folder in (first, reference)]
        repeats = np.array_equal(_weights(first), _weights(again))
        checks = (gap <= bound, kept[0].equals(kept[1]), repeats)
        answers = ["yes" if check else "NO" for check in checks]
        if not repeats and name in _NEED_NOT_REPEAT:
            answers[-1] = "no, as expected"
        rows.append([name, f"{gap:.1e}", *answers])
    print_table(["Case", "Gap to the CPU", "Close", "Same clients kept", "Repeats exactly"], rows)
    return not any("NO" in row for row in rows)


def _bare_seconds(config: Config, images: int, side: int) -> float:
    """The same steps with no federation around them, after a pass to warm up."""
    assert config.model
    model = getattr(resnet, config.model.name)((3, side, side), 10)
    model = model.to(DEVICE, memory_format=torch.channels_last)
    inputs = torch.randn(images, side, side, 3, device=DEVICE).permute(0, 3, 1, 2)
    labels, training = torch.randint(10, (images,), device=DEVICE), config.training
    optimizer = torch.optim.SGD(model.parameters(), 0.01, training.momentum, fused=True)
    for _ in range(2):
        began = time.perf_counter()
        order = torch.randperm(images, device=DEVICE).repeat(training.epochs)
        for batch in order.split(training.batch_size):
            optimizer.zero_grad()
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=training.bf16):
                loss = F.cross_entropy(model(inputs[batch]), labels[batch])
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the GPU
    return time.perf_counter() - began


def speed(scratch: Path) -> None:
    """On random images, and fewer of them. A full round is taken to be longer in proportion."""
    rows, rng = [], np.random.default_rng(0)
    side, clients = (8, 2) if IS_MINIATURE else (32, 5)
    for preset, full_images in _PAPERS.items():
        document = read_document(preset)
        full = load_config(document, {})
        images = full.training.batch_size * clients * (1 if IS_MINIATURE else 14)
        sizes = {"train": images, "val": 20, "test": 20}
        arrays = {
            f"{k}_images": rng.integers(0, 256, (n, side, side, 3), np.uint8)
            for k, n in sizes.items()
        }
        arrays |= {f"{k}_labels": np.arange(n) % 10 for k, n in sizes.items()}
        np.savez(file := scratch / f"{preset}.npz", **arrays)
        small = {"data": {"name": str(file), "partition": "iid"}, "topology.clients": clients}
        small |= {"topology.edges": min(1, full.topology.edges)}
        if IS_MINIATURE:
            small["training.epochs"] = 1
        small |= {"rounds": 3, "attack": None, "outliers": None, "device": DEVICE.type}
        for bf16 in (False, True):
            config = load_config(document, small | {"training.bf16": bf16})
            seconds = _run(config, scratch).rounds()[-1]["seconds"]
            hours = seconds * full_images / images * full.rounds / 3600
            figures = seconds, _bare_seconds(config, images, side)
            expected = hours, hours * len(load_sweep(document, {}))
            rows.append(
                [preset, "bfloat16" if bf16 else "float32", f"{images:,}"]
                + [f"{figure:.2f}" for figure in figures]
                + ["-" if IS_MINIATURE else f"{figure:.1f}" for figure in expected]
            )
    header = ["Preset", "Precision", "Images", "A round, s", "Bare loop, s"]
    print_table([*header, "Full run on one worker, h", "Full sweep, h"], rows)


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    print("Device:", "cpu (no GPU, so a miniature)" if IS_MINIATURE else device_name(DEVICE))
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as name:
        os.environ["XDG_CACHE_HOME"] = name  # so that this device computes the features afresh
        agrees = agreement(Path(name))
        speed(Path(name))
    sys.exit(0 if agrees else "This device's results differ from the CPU's. Use device: cpu.")
