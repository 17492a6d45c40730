"""The definition of the built-in circuits, on any PennyLane device."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pennylane as qml
import torch
from torch import Tensor

from clients.quantum.circuit import Circuit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def quantum_function(circuit: Circuit, noise: float = 0.0) -> Callable[..., Any]:
    wires = range(circuit.qubits)

    def run(inputs: Tensor, weights: Tensor) -> list[Any]:
        if circuit.embedding == "amplitude":
            qml.AmplitudeEmbedding(inputs, wires, normalize=True)
        for layer in range(circuit.layers):
            if circuit.embedding == "angle" and (layer == 0 or circuit.reupload):
                qml.AngleEmbedding(inputs, wires, rotation="Y")
            angles = weights[layer : layer + 1]
            if circuit.entangler == "strong":
                reach = circuit.reach(layer)
                qml.StronglyEntanglingLayers(angles, wires, ranges=[reach] if reach else None)
            else:
                qml.BasicEntanglerLayers(angles, wires)
            if noise:
                for wire in wires:
                    qml.DepolarizingChannel(noise, wire)
        return [qml.expval(qml.PauliZ(wire)) for wire in wires]

    return run


def evaluator(
    circuit: Circuit, device: str, shots: int | None = None, noise: float = 0.0
) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a function from [image, feature] and weights to [image, qubit]."""
    function = quantum_function(circuit, noise)
    exact = qml.QNode(function, qml.device(device, wires=circuit.qubits), interface="torch")

    def evaluate(inputs: Tensor, weights: Tensor) -> Tensor:
        if not shots:
            return torch.stack(exact(inputs, weights), dim=-1).reshape(len(inputs), -1)
        # Seeded from PyTorch's generator, which the trainer derives for each client and round.
        simulated = device.startswith(("default.", "lightning."))
        seed = {"seed": int(torch.randint(2**31, ()))} if simulated else {}
        sampler = qml.device(device, wires=circuit.qubits, **seed)
        sampled = qml.set_shots(qml.QNode(function, sampler, interface="torch"), shots)
        return one_by_one(sampled)(inputs, weights)  # the shift rule cannot take a batch

    return evaluate


def one_by_one(qnode: Callable[..., Any]) -> Callable[[Tensor, Tensor], Tensor]:
    """Run a QNode that was written for a single sample."""

    def evaluate(inputs: Tensor, weights: Tensor) -> Tensor:
        rows = []
        for sample in inputs:
            result = qnode(sample, weights)
            measurements = [result] if torch.is_tensor(result) else list(result)
            rows.append(torch.hstack(measurements))
        return torch.stack(rows)

    return evaluate


def draw(circuit: Circuit, layers: int) -> "Figure":
    """Draw the circuit's first layers, gate by gate."""
    shown = replace(circuit, layers=min(layers, circuit.layers))
    run = qml.QNode(quantum_function(shown), qml.device("default.qubit", wires=shown.qubits))
    gates = {"RX", "RY", "Rot", "CNOT", "AmplitudeEmbedding", "StatePrep"}
    plain = qml.transforms.decompose(run, gate_set=gates)
    inputs, weights = torch.ones(shown.features), torch.zeros(shown.weight_shape)
    return qml.draw_mpl(plain, level="user")(inputs, weights)[0]
