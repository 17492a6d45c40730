"""The built-in circuits as a few matrix products in PyTorch, for a stack of models at once.

A layer's rotations act as Kronecker factors of up to four qubits, and its CNOT ring as one
permutation. Angle embedding is diagonal in the basis V = SH, since RY(x) = V RZ(x) V*.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from clients.quantum.circuit import Circuit

_QUBITS_PER_FACTOR = 4


@dataclass(frozen=True)
class _Constants:
    groups: list[int]
    """How many qubits each Kronecker factor covers, first wire first."""
    signs: Tensor
    """[basis state, qubit]: the eigenvalue of Z."""
    rings: list[tuple[Tensor, Tensor]]
    """For each layer, the state that lands on each state, and the reverse."""
    basis: Tensor
    """The matrix V."""
    into_basis: list[Tensor]
    """V* on every qubit, as Kronecker factors."""
    to_phases: Tensor
    """Takes (phi, theta, omega) to the phases of a rotation's four entries."""
    to_cosines: Tensor
    """Offsets that turn cos(theta / 2) into the four entries' cos, -sin, sin and cos."""


@lru_cache(maxsize=16)
def _constants(circuit: Circuit, device: torch.device) -> _Constants:
    qubits = circuit.qubits
    factors = math.ceil(qubits / _QUBITS_PER_FACTOR)
    groups = [len(part) for part in torch.arange(qubits).tensor_split(factors)]
    states = torch.arange(2**qubits, device=device)
    places = torch.arange(qubits - 1, -1, -1, device=device)  # wire 0 is the highest bit
    rings = []
    for layer in range(circuit.layers):
        lands = states
        for control, target in _cnots(circuit, layer):
            control_bit = (lands >> places[control]) & 1
            lands = lands ^ (control_bit << places[target])
        rings.append((lands.argsort(), lands))
    basis = torch.tensor([[1, 1], [1j, -1j]], device=device) / math.sqrt(2)
    return _Constants(
        groups=groups,
        signs=1.0 - 2.0 * ((states[:, None] >> places) & 1),
        rings=rings,
        basis=basis,
        into_basis=[_kronecker(basis.mH.resolve_conj().expand(1, n, 2, 2)) for n in groups],
        to_phases=torch.tensor([[-1, 1, -1, 1], [0, 0, 0, 0], [-1, -1, 1, 1]], device=device) / 2,
        to_cosines=torch.tensor([0, 1, -1, 0], device=device) * math.pi / 2,
    )


def _cnots(circuit: Circuit, layer: int) -> list[tuple[int, int]]:
    """List the control and target of each CNOT in a layer's ring, as PennyLane places them."""
    if circuit.qubits == 1:
        return []
    if circuit.qubits == 2 and circuit.entangler == "basic":
        return [(0, 1)]
    reach = circuit.reach(layer)
    return [(wire, (wire + reach) % circuit.qubits) for wire in range(circuit.qubits)]


def expectations(circuit: Circuit, inputs: Tensor, weights: Tensor) -> Tensor:
    """Return the expectation of Z on each qubit, as [model, qubit, image].

    `inputs` is [model, feature, image], and `weights` has a leading axis for the model.
    """
    constants = _constants(circuit, inputs.device)
    inputs = inputs.expand(len(weights), -1, -1)
    gates = _gates(circuit, weights, constants)
    if circuit.embedding == "angle":
        angles = constants.signs @ inputs * -0.5
        state = phases = torch.complex(angles.cos(), angles.sin())
        norm = 2.0**-circuit.qubits  # V*|0> is uniform; its factor waits until the end
        # A layer that follows an embedding begins by leaving the basis V.
        embedded = circuit.layers if circuit.reupload else 1
        gates = torch.cat([gates[:, :embedded] @ constants.basis, gates[:, embedded:]], dim=1)
    else:
        state, norm = inputs.to(gates.dtype), 1.0
    factors = [_kronecker(part).unbind(1) for part in gates.split(constants.groups, dim=2)]
    for layer, ring in enumerate(constants.rings):
        if layer > 0 and circuit.reupload:
            state = _rotate(state, constants.into_basis) * phases
        state = _rotate(state, [factor[layer] for factor in factors])
        if layer + 1 < circuit.layers:
            state = _Permute.apply(state, *ring)
    # The last ring only relabels the outcomes.
    readout = constants.signs[constants.rings[-1][1]].T * norm
    squares = readout @ torch.view_as_real(state).square().flatten(2)
    return squares.unflatten(2, (-1, 2)).sum(dim=3)


def _gates(circuit: Circuit, weights: Tensor, constants: _Constants) -> Tensor:
    """Return each Rot(phi, theta, omega) as a matrix, in [model, layer, qubit, 2, 2].

    The basic entangler's RX(x) is Rot(pi/2, x, -pi/2), whose phases happen to equal `to_cosines`.
    """
    if circuit.entangler == "strong":
        theta, phases = weights[..., 1:2], weights @ constants.to_phases
    else:
        theta, phases = weights[..., None], constants.to_cosines
    sizes = (theta / 2 + constants.to_cosines).cos()
    return torch.complex(sizes * phases.cos(), sizes * phases.sin()).unflatten(-1, (2, 2))


def _kronecker(gates: Tensor) -> Tensor:
    product, *others = gates.unbind(-3)
    for gate in others:
        side = 2 * product.shape[-1]
        product = product[..., :, None, :, None] * gate[..., None, :, None, :]
        product = product.reshape(*gates.shape[:-3], side, side)
    return product


def _rotate(state: Tensor, factors: list[Tensor]) -> Tensor:
    """Apply a Kronecker product to [model, basis state, image]."""
    models, size, images = state.shape
    if len(factors) == 1:
        return factors[0] @ state
    # Each product sends the qubits that it used to the back, so no step needs a copy.
    for factor in factors:
        state = state.reshape(models, factor.shape[-1], -1).mT @ factor.mT
    return state.view(models, images, size).mT.contiguous()


class _Permute(torch.autograd.Function):
    """Reorders basis states. The gradient of a plain `index_select` is a far slower scatter."""

    @staticmethod
    def forward(ctx: Any, state: Tensor, order: Tensor, reverse: Tensor) -> Tensor:
        ctx.reverse = reverse
        return state.index_select(1, order)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0].index_select(1, ctx.reverse), None, None
