"""A circuit as a PyTorch layer. Its two forms hold the same weights under the same name."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clients.quantum.circuit import Circuit
from clients.quantum.fused import expectations


class _CircuitLayer(nn.Module):
    is_quantum_circuit = True

    def __init__(self, circuit: Circuit, weight_shape: Sequence[int]) -> None:
        super().__init__()
        self.circuit = circuit
        # Small angles start the circuit near the identity, away from barren plateaus.
        self.weights = nn.Parameter(0.3 * torch.randn(*weight_shape))

    def encode(self, features: Tensor) -> Tensor:
        """Turn features, which lie along axis 1, into angles or amplitudes."""
        if self.circuit.embedding == "angle":
            return features.float().tanh() * (math.pi / 2)
        # A vector of zeros has no direction, and becomes the uniform state.
        blank = features.abs().amax(dim=1, keepdim=True) < 1e-12
        return F.normalize(features.float() + blank, dim=1)


class FusedLayer(_CircuitLayer):
    def __init__(self, circuit: Circuit) -> None:
        super().__init__(circuit, circuit.weight_shape)
        # The values held for each image, from which the stacked path sizes its stacks.
        self.working_size = 4 * 2**circuit.qubits

    def forward(self, features: Tensor) -> Tensor:
        return self.forward_stack(features.T[None], {"weights": self.weights[None]})[0].T

    def forward_stack(self, features: Tensor, state: dict[str, Tensor]) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return expectations(self.circuit, self.encode(features), state["weights"])


class PennyLaneLayer(_CircuitLayer):
    def __init__(
        self,
        circuit: Circuit,
        evaluate: Callable[[Tensor, Tensor], Tensor],
        weight_shape: Sequence[int] | None = None,
    ) -> None:
        super().__init__(circuit, weight_shape or circuit.weight_shape)
        self.evaluate = evaluate

    def forward(self, features: Tensor) -> Tensor:
        inputs = self.encode(features).cpu().double()
        return self.evaluate(inputs, self.weights.cpu().double()).to(features.device, torch.float32)


class Readout(nn.Module):
    """Takes the first qubits' expectations as logits. `GAIN` widens them beyond -1 to 1."""

    GAIN = 5.0

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    def forward(self, expectations: Tensor) -> Tensor:
        return expectations[:, : self.classes] * self.GAIN

    def forward_stack(self, expectations: Tensor, state: dict[str, Tensor]) -> Tensor:
        return self.forward(expectations)
