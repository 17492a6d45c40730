"""PyTorch's layers, run for a stack of models at once.

Activations are [model, features..., image], or [1, ...] while all models still see the same input.
With the image axis last, a convolution is a gather of whole rows and one batched matrix product,
on weights in PyTorch's own layout.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

State = dict[str, Tensor]
"""A layer's parameters and buffers, each with a leading axis for the model."""
Geometry = tuple[tuple[int, ...], ...]
"""A convolution's kernel size, dilation, padding and stride."""


class _NumPyProduct(torch.autograd.Function):
    """NumPy's OpenBLAS is faster than PyTorch's MKL on small matrices, most on narrow ones."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(weight, x)
        return _matmul(weight, x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None]:
        (weight, x), gradient = ctx.saved_tensors, gradients[0].contiguous()
        to_x = _matmul(weight.mT, gradient) if ctx.needs_input_grad[1] else None
        return _matmul(x, gradient.mT).mT, to_x


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    with np.errstate(all="ignore"):  # a model that diverges is reported by the run
        return torch.from_numpy(a.detach().numpy() @ b.detach().numpy())


def affine(x: Tensor, state: State) -> Tensor:
    """Apply each model's weight and bias, from [model, in, columns] to [model, out, columns]."""
    weight = state["weight"].flatten(2)
    models, outputs, inputs = weight.shape
    numpy_can = x.is_cpu and not torch.is_autocast_enabled("cpu")
    multiply = _NumPyProduct.apply if numpy_can else torch.bmm
    product = multiply(weight.view(len(x), -1, inputs), x)
    if "bias" in state:
        product.add_(state["bias"].view(len(x), -1, 1))
    return product.view(models, outputs, -1)


@lru_cache(maxsize=256)
def _patch_rows(
    planes: int, height: int, width: int, geometry: Geometry, device: torch.device
) -> tuple[Tensor, ...]:
    """Return two pairs of indices and offsets for `embedding_bag`.

    The first gathers pixels into patches. The second sums the patches' gradients back into pixels.
    """
    pixels = planes * height * width
    numbered = torch.arange(1, pixels + 1, dtype=torch.float64).view(1, planes, height, width)
    source = F.unfold(numbered, *geometry).flatten().long() - 1
    inside = source >= 0  # the padding's bags stay empty, and sum to zero
    gathered = source[inside]
    uses = torch.bincount(gathered, minlength=pixels)
    scattered = inside.nonzero()[:, 0][gathered.argsort(stable=True)]
    bags = (gathered, inside.cumsum(0) - inside.long(), scattered, uses.cumsum(0) - uses)
    return tuple(bag.to(device, torch.int32) for bag in bags)


class _Patches(torch.autograd.Function):
    """Does what `F.unfold` does, for activations whose last axis is the image."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, geometry: Geometry) -> Tensor:
        ctx.shape = x.shape
        models, channels, height, width, images = x.shape
        rows, starts, *ctx.back = _patch_rows(models * channels, height, width, geometry, x.device)
        return F.embedding_bag(rows, x.detach().reshape(-1, images), starts, mode="sum")

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        rows, starts = ctx.back
        summed = F.embedding_bag(rows, gradients[0].contiguous(), starts, mode="sum")
        return summed.view(ctx.shape), None


def _convolution(layer: nn.Conv2d, x: Tensor, state: State) -> Tensor:
    geometry: Any = (layer.kernel_size, layer.dilation, layer.padding, layer.stride)
    height, width = (
        (side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        for side, kernel, dilation, padding, stride in zip(x.shape[2:4], *geometry, strict=True)
    )
    patches = _Patches.apply(x, geometry).view(len(x), -1, height * width * x.shape[4])
    return affine(patches, state).unflatten(2, (height, width, -1))


def _batch_norm(layer: nn.BatchNorm2d, x: Tensor, state: State) -> Tensor:
    x = x.expand(len(state["weight"]), *x.shape[1:])
    # One value for each channel has no variance, so the running statistics stand in.
    training = layer.training and x[0, 0].numel() > 1
    if training:
        state["num_batches_tracked"].add_(1)
    # Each model's channels become channels of their own.
    mean, variance, weight, bias = (
        state[name].view(-1) for name in ("running_mean", "running_var", "weight", "bias")
    )
    merged = x.reshape(1, len(mean), -1)
    momentum = layer.momentum or 0.0
    normed = F.batch_norm(merged, mean, variance, weight, bias, training, momentum, layer.eps)
    return normed.view(x.shape)


def _each_image(layer: nn.Module, x: Tensor, state: State) -> Tensor:
    """Run a layer that has no weights, by treating all the models' images as one batch."""
    return layer(x.movedim(-1, 1).flatten(0, 1)).unflatten(0, (len(x), -1)).movedim(1, -1)


StackedLayer = Callable[[Any, Tensor, State], Tensor]

_LAYERS: dict[type, StackedLayer] = {
    nn.Conv2d: _convolution,
    nn.Linear: lambda layer, x, state: affine(x, state),
    nn.BatchNorm1d: _batch_norm,
    nn.BatchNorm2d: _batch_norm,
    nn.ReLU: lambda layer, x, state: x.relu(),
    nn.Tanh: lambda layer, x, state: x.tanh(),
    nn.Flatten: lambda layer, x, state: x.flatten(1, -2),
    nn.MaxPool2d: _each_image,
    nn.AvgPool2d: _each_image,
    nn.AdaptiveAvgPool1d: _each_image,
    nn.AdaptiveAvgPool2d: _each_image,
    nn.AdaptiveAvgPool3d: _each_image,
}


def is_customised(module: nn.Module) -> bool:
    """Whether hooks or a patched `forward` make it do more than its class does."""
    everywhere = vars(torch.nn.modules.module)
    hooks = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
    return (
        "forward" in vars(module)
        or any(getattr(module, f"_{kind}") or everywhere[f"_global_{kind}"] for kind in hooks)
        or any(
            parameter._backward_hooks or parameter._post_accumulate_grad_hooks
            for parameter in module.parameters(recurse=False)
        )
    )


def stacked_form(layer: nn.Module, inputs: Tensor) -> StackedLayer | None:
    """Return the function that runs `layer` on a stack, or None if none is sure to match it."""
    if is_customised(layer):
        return None
    match layer:
        case nn.Conv2d():
            fits = layer.groups == 1 and layer.padding_mode == "zeros"
            fits &= not isinstance(layer.padding, str)
        case nn.Linear():
            fits = inputs.ndim == 2
        case nn.BatchNorm1d() | nn.BatchNorm2d():
            fits = layer.affine and layer.track_running_stats and layer.momentum is not None
        case nn.Flatten():
            fits = (layer.start_dim, layer.end_dim) == (1, -1)
        case _:
            fits = True
    if not fits:
        return None
    return _LAYERS.get(type(layer)) or getattr(type(layer), "forward_stack", None)
