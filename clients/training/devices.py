"""Which device trains, and what it cannot be trusted with."""

import os

import torch
from torch import nn

from clients.quantum.layers import FusedLayer, PennyLaneLayer

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_WRONG_ON_MPS = (FusedLayer, PennyLaneLayer, nn.AdaptiveAvgPool3d, nn.EmbeddingBag)


def choose_device(name: str) -> torch.device:
    """`auto` never takes MPS, where some of PyTorch's gradients are silently wrong."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda":  # the same config must give the same weights
        torch.backends.cudnn.deterministic = True
    return torch.device(name)


def visible_gpus() -> str:
    """This process's GPUs, as CUDA_VISIBLE_DEVICES names them."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return os.environ.get(_VISIBLE, ",".join(map(str, range(count)))) if count else ""


def reveal_gpus(visible: str) -> None:
    """Ray hides every GPU from an actor that asked for none, as under a bare `flwr run`."""
    if visible and os.environ.get(_VISIBLE) == "":
        os.environ[_VISIBLE] = visible


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def mps_obstacle(model: nn.Module) -> str | None:
    for layer in model.modules():
        if isinstance(layer, _WRONG_ON_MPS):
            return "a quantum circuit" if hasattr(layer, "circuit") else type(layer).__name__
    wide = [
        t.dtype for t in model.state_dict().values() if t.is_complex() or t.dtype == torch.double
    ]
    return f"weights of type {wide[0]}" if wide else None
