"""The settings of a circuit, which both of its evaluators read."""

from dataclasses import dataclass
from typing import Literal

Embedding = Literal["angle", "amplitude"]
Entangler = Literal["basic", "strong"]


@dataclass(frozen=True, kw_only=True)
class Circuit:
    qubits: int = 4
    layers: int = 3
    embedding: Embedding = "angle"
    reupload: bool = False
    entangler: Entangler = "strong"

    @property
    def features(self) -> int:
        return self.qubits if self.embedding == "angle" else 2**self.qubits

    @property
    def weight_shape(self) -> tuple[int, ...]:
        if self.entangler == "strong":
            return (self.layers, self.qubits, 3)  # three angles for each rotation
        return (self.layers, self.qubits)

    def reach(self, layer: int) -> int:
        """How far along the ring each CNOT of this layer goes, as in PennyLane's templates."""
        if self.qubits == 1:
            return 0
        return layer % (self.qubits - 1) + 1 if self.entangler == "strong" else 1
