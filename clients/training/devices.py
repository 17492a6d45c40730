"""Chooses the device that trains, and finds what would keep it from training correctly."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import nn

from clients.errors import DataError

log = logging.getLogger("hedgerow")

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_WRONG_ON_MPS = (nn.AdaptiveAvgPool3d, nn.EmbeddingBag)


def choose_device(name: str) -> torch.device:
    """`auto` never takes MPS, where some of PyTorch's gradients are silently wrong."""
    obstacle = cuda_obstacle() if name in ("auto", "cuda") else None
    if obstacle and name == "cuda":
        raise DataError(f"device: {obstacle}")
    if obstacle:
        _warn_once(f"Training on the CPU, since {obstacle}.")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and not obstacle else "cpu"
    if name == "cuda":  # so that convolutions repeat
        torch.backends.cudnn.deterministic = True
    return torch.device(name)


def cuda_obstacle() -> str | None:
    """Return why this PyTorch cannot run on one of the GPUs that it sees, or None if it can."""
    if not torch.cuda.is_available():
        return None
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # ROCm names its architectures differently
        return None
    for gpu in range(torch.cuda.device_count()):
        try:
            major, minor = torch.cuda.get_device_capability(gpu)
        except RuntimeError:  # a driver that cannot start gives its own error on first use
            return None
        # Machine code (sm) runs within its major version, and PTX (compute) on all later ones.
        if not any(
            (int(first), int(last)) <= (major, minor) and (kind == "compute" or int(first) == major)
            for kind, first, last in built
        ):
            return (
                f"PyTorch {torch.__version__} has no code for the {torch.cuda.get_device_name(gpu)}"
                f" (compute capability {major}.{minor}). Install a build of PyTorch that has, or "
                f"hide that GPU with {_VISIBLE}"
            )
    return None


@cache
def _warn_once(text: str) -> None:
    log.warning(text)


@contextmanager
def differentiable_rnns(model: nn.Module) -> Iterator[None]:
    """Let gradients flow through the recurrent layers of a model in evaluation mode.

    cuDNN has no backward pass in that mode. Training mode without dropout computes the same.
    """
    layers = [layer for layer in model.modules() if isinstance(layer, nn.RNNBase)]
    before = [(layer.training, layer.dropout) for layer in layers]
    for layer in layers:
        layer.training, layer.dropout = True, 0.0
    try:
        yield
    finally:
        for layer, (training, dropout) in zip(layers, before, strict=True):
            layer.training, layer.dropout = training, dropout


def visible_gpus() -> str:
    """List this process's GPUs, as CUDA_VISIBLE_DEVICES names them."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if count == 0:
        return ""
    return os.environ.get(_VISIBLE, ",".join(map(str, range(count))))


def reveal_gpus(visible: str) -> None:
    """Undo Ray's hiding of all GPUs from an actor that asked for none, as under `flwr run`."""
    if visible and os.environ.get(_VISIBLE) == "":
        os.environ[_VISIBLE] = visible


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def mps_obstacle(model: nn.Module) -> str | None:
    """Name the part of `model` that Apple's MPS cannot train correctly, if there is one."""
    for layer in model.modules():
        if getattr(layer, "is_quantum_circuit", False):
            return "a quantum circuit"
        if isinstance(layer, _WRONG_ON_MPS):
            return type(layer).__name__
    for tensor in model.state_dict().values():
        if tensor.is_complex() or tensor.dtype == torch.double:
            return f"weights of type {tensor.dtype}"
    return None
