"""The model `quantum`: a hybrid, a pure circuit, or the hybrid's classical twin."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import psutil
from pydantic import Field, PositiveInt

from clients.data.examples import Shape
from clients.models.cnn import convolutions
from clients.quantum.circuit import Circuit, Embedding, Entangler

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class QuantumModel:
    """Checks its settings when made, and builds the model when called."""

    kind: Literal["hybrid", "pure", "twin"] = "hybrid"
    qubits: Annotated[int, Field(ge=1, le=64)] = 4
    layers: Annotated[int, Field(ge=1, le=1000)] = 3
    embedding: Embedding = "angle"
    reupload: bool = False
    entangler: Entangler = "strong"
    channels: Sequence[PositiveInt] = ()
    batch_norm: bool = False
    device: str | None = None
    shots: PositiveInt | None = None
    noise: Annotated[float, Field(ge=0, le=1)] = 0.0
    qnode: Callable[..., Any] | None = None
    weight_shape: Sequence[PositiveInt] | None = None

    @property
    def circuit(self) -> Circuit:
        return Circuit(
            qubits=self.qubits,
            layers=self.layers,
            embedding=self.embedding,
            reupload=self.reupload,
            entangler=self.entangler,
        )

    def check(self, batch_size: int) -> None:
        if self.reupload and self.embedding != "angle":
            raise ValueError("reupload needs embedding: angle")
        if self.noise and self.device in ("default.qubit", "lightning.qubit"):
            raise ValueError(f"{self.device} cannot simulate noise. Use device: default.mixed")
        if self.qnode and (self.device or self.shots or self.noise):
            raise ValueError("a qnode brings its own device, shots and noise")
        if self.weight_shape and not self.qnode:
            raise ValueError("weight_shape is for a qnode of your own")
        needed, memory = self._bytes_per_image() * batch_size, psutil.virtual_memory().total
        if needed > memory:
            raise ValueError(
                f"{self.qubits} qubits at batch size {batch_size} need about {needed / 1e9:,.0f} "
                f"GB of memory, and this machine has {memory / 1e9:.0f} GB"
            )

    def _bytes_per_image(self) -> int:
        """Estimate the memory as the size of a state times the number kept for backpropagation."""
        if self.device and not self.device.startswith(("default.", "lightning.")):
            return 0  # the device is not one of PennyLane's own simulators
        gates = self.layers * self.qubits
        if self.noise or self.device == "default.mixed":
            return 16 * 4**self.qubits * 3 * gates  # density matrices of complex128
        if self._needs_pennylane:
            return 16 * 2**self.qubits * 2 * gates  # state vectors of complex128
        states = self.layers * (self.qubits // 4 + 2)
        if self.reupload:
            states *= 2
        return 8 * 2**self.qubits * (states + 4)  # state vectors of complex64

    @property
    def _needs_pennylane(self) -> bool:
        return bool(self.device or self.shots or self.noise or self.qnode)

    def __call__(self, shape: Shape, classes: int) -> "nn.Module":
        import torch
        from torch import nn

        from clients.quantum.layers import Readout

        features = self.circuit.features
        middle = self._twin() if self.kind == "twin" else [self._circuit_layer()]
        outputs = self.qubits
        if self.qnode and self.kind != "twin":
            outputs = middle[-1](torch.ones(1, features)).shape[1]
        if self.kind != "pure":
            encoder: list[nn.Module] = [nn.Flatten()]
            width = math.prod(shape)
            if self.channels:
                encoder, width = convolutions(shape, self.channels, self.batch_norm)
            return nn.Sequential(
                *encoder, nn.Linear(width, features), *middle, nn.Linear(outputs, classes)
            )
        if outputs < classes:
            raise ValueError(f"a pure circuit needs a qubit for each of the {classes} classes")
        if len(shape) == 1:  # columns or features, averaged down in groups of neighbours
            return nn.Sequential(nn.AdaptiveAvgPool1d(features), *middle, Readout(classes))
        # An image is averaged down to the squarest grid that has one cell for each feature.
        rows = max(n for n in range(1, math.isqrt(features) + 1) if features % n == 0)
        grey_grid = nn.AdaptiveAvgPool3d((1, rows, features // rows))
        return nn.Sequential(grey_grid, nn.Flatten(), *middle, Readout(classes))

    def _circuit_layer(self) -> "nn.Module":
        from clients.quantum.layers import FusedLayer, PennyLaneLayer

        if not self._needs_pennylane:
            return FusedLayer(self.circuit)
        from clients.quantum.pennylane_circuit import evaluator, one_by_one

        if self.qnode:
            return PennyLaneLayer(self.circuit, one_by_one(self.qnode), self.weight_shape)
        device = self.device or ("default.mixed" if self.noise else "default.qubit")
        return PennyLaneLayer(self.circuit, evaluator(self.circuit, device, self.shots, self.noise))

    def _twin(self) -> list["nn.Module"]:
        """Build dense layers to take the circuit's place, with about as many parameters."""
        from torch import nn

        features, qubits = self.circuit.features, self.qubits
        spare = math.prod(self.circuit.weight_shape) - (features + 1) * qubits
        further_layers = round(spare / (qubits**2 + qubits))
        layers: list[nn.Module] = [nn.Tanh(), nn.Linear(features, qubits), nn.Tanh()]
        for _ in range(further_layers):
            layers += [nn.Linear(qubits, qubits), nn.Tanh()]
        return layers
