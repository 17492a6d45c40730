"""Scores and trains a PyTorch model on a validation set, for strategies in a plain Flower app."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from strategies.arrays import Weights

_BATCH = 64


class TorchValidation:
    def __init__(self, model: nn.Module, data: Any, lr: float, rng: np.random.Generator) -> None:
        self.model, self.lr, self.rng = deepcopy(model), lr, rng
        if isinstance(data, Dataset):
            data = DataLoader(data, _BATCH)
        is_pair = isinstance(data, tuple | list) and hasattr(data[0], "shape")
        batches = [data] if is_pair else data
        # The data is read once, because a loader that shuffles would part logits from labels.
        inputs, labels = zip(*map(_pair, batches), strict=True)
        parameter = next(self.model.parameters())
        self.inputs = torch.cat(inputs).to(parameter.device)
        self.labels = torch.cat(labels).to(parameter.device)
        if self.inputs.is_floating_point():
            self.inputs = self.inputs.to(parameter.dtype)

    @torch.no_grad()
    def logits(
        self, models: Sequence[Weights], rows: NDArray[np.int64] | None = None
    ) -> NDArray[np.float32]:
        inputs = self.inputs if rows is None else self.inputs[rows]
        outputs = []
        for weights in models:
            model = self._loaded(weights).eval()
            outputs.append(torch.cat([model(batch) for batch in inputs.split(4 * _BATCH)]))
        return torch.stack(outputs).float().cpu().numpy()

    @contextmanager
    def lend(self, weights: Weights) -> Iterator[nn.Module]:
        # cuDNN has no backward pass for a recurrent layer in evaluation mode.
        is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in self.model.modules())
        with torch.backends.cudnn.flags(enabled=False) if is_recurrent else nullcontext():
            yield self._loaded(weights).eval()

    def train(
        self,
        weights: Weights,
        *,
        lr_factor: float = 1.0,
        epochs: int = 1,
        steps: int | None = None,
        rows: NDArray[np.int64] | None = None,
        augment: bool = False,
    ) -> Weights:
        if rows is None:
            rows = np.arange(len(self.labels))
        per_epoch = math.ceil(len(rows) / _BATCH)
        model = self._loaded(weights).train()
        optimizer = torch.optim.SGD(model.parameters(), lr_factor * self.lr)
        for batch in islice(self._endless_batches(rows, per_epoch), steps or epochs * per_epoch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(self.inputs[batch]), self.labels[batch]).backward()
            optimizer.step()
        return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}

    def _endless_batches(self, rows: NDArray[np.int64], per_epoch: int) -> Iterator[Tensor]:
        while True:
            yield from torch.from_numpy(self.rng.permutation(rows)).tensor_split(per_epoch)

    def _loaded(self, weights: Weights) -> nn.Module:
        self.model.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
        return self.model


def is_large(model: nn.Module) -> bool:
    """Whether a backward pass over hundreds of examples at once might not fit in memory."""
    return sum(parameter.numel() for parameter in model.parameters()) > 500_000


def _pair(batch: Any) -> tuple[Tensor, Tensor]:
    if isinstance(batch, Mapping):  # as Flower Datasets gives them
        if len(batch) != 2 or "label" not in batch:
            raise ValueError(f"a batch needs `label` and one input, and has {', '.join(batch)}")
        batch = (next(batch[key] for key in batch if key != "label"), batch["label"])
    inputs, labels = map(torch.as_tensor, batch)
    return inputs, labels.reshape(len(inputs)).long()
