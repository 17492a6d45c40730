"""The data, model and training loop that every peer shares."""

import json
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clients.models.cnn import cnn
from clients.models.resnet import resnet18


class Workload:
    """What `benchmarks.workloads` exported: settings, each client's data, and first weights."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        settings = json.loads((self.folder / "workload.json").read_text())
        self.rounds, self.clients = settings["rounds"], settings["clients"]
        self.sampled, self.sgd = settings["sampled"], settings["sgd"]
        self.batch_size, self.steps = settings["batch_size"], settings["steps"]
        self.architecture = {"cnn": cnn, "resnet18": resnet18}[settings["model"]]
        self.shape, self.bf16 = tuple(settings["shape"]), settings["bf16"]

    def precision(self) -> torch.autocast:
        return torch.autocast("cpu", torch.bfloat16, enabled=self.bf16)

    def raw(self, part: int | str) -> tuple[np.ndarray, np.ndarray]:
        with np.load(self.folder / f"{part}.npz") as arrays:
            return arrays["images"], arrays["labels"]

    @cache  # noqa: B019
    def tensors(self, part: int | str) -> tuple[Tensor, Tensor]:
        images, labels = self.raw(part)
        scaled = torch.from_numpy(images).permute(0, 3, 1, 2) / 255  # in channels-last layout
        return (scaled - 0.5) / 0.25, torch.from_numpy(labels)

    def model(self) -> nn.Module:
        model = self.architecture(self.shape, 10)
        with np.load(self.folder / "weights.npz") as weights:
            model.load_state_dict({name: torch.from_numpy(weights[name]) for name in weights})
        return model.to(memory_format=torch.channels_last)

    def train(self, model: nn.Module, client: int) -> int:
        images, labels = self.tensors(client)
        optimizer = torch.optim.SGD(model.parameters(), fused=True, **self.sgd)
        model.train()
        for batch in torch.randperm(len(labels)).split(self.batch_size)[: self.steps]:
            optimizer.zero_grad()
            with self.precision():
                loss = F.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
        return len(labels)

    @torch.no_grad()
    def correct(self, model: nn.Module, part: int = 0, parts: int = 1) -> int:
        images, labels = (tensor.tensor_split(parts)[part] for tensor in self.tensors("test"))
        with self.precision():
            predicted = torch.cat([model.eval()(batch).argmax(1) for batch in images.split(500)])
        return int((predicted == labels).sum())

    def record(self, accuracy: float) -> None:
        with (self.folder / "log.jsonl").open("a") as log:
            log.write(json.dumps({"time": time.time(), "accuracy": accuracy}) + "\n")


@cache
def workload_in(folder: str) -> Workload:
    return Workload(folder)
