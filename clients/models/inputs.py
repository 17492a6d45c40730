"""Fits our images to a model that was made for another size, colour or normalisation."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from clients.data.examples import Shape

_OUR_MEAN, _OUR_STD = 0.5, 0.25
"""Images arrive normalised by these, so that black is -2 and white is 2."""


def adapt_inputs(
    model: nn.Module,
    shape: Shape,
    *,
    channels: int | None,
    size: int | None,
    mean: Any,
    std: Any,
    interpolation: str = "bilinear",
) -> None:
    """Have `model` see (pixel - mean) / std at this size, for pixels from 0 to 1."""
    centre = torch.tensor(_OUR_MEAN if mean is None else mean, dtype=torch.float32).view(-1, 1, 1)
    spread = torch.tensor(_OUR_STD if std is None else std, dtype=torch.float32).view(-1, 1, 1)
    constants = {"input_scale": _OUR_STD / spread, "input_shift": (_OUR_MEAN - centre) / spread}
    if size:
        constants["input_rows"] = _resize_matrix(shape[1], size, interpolation)
        constants["input_columns"] = _resize_matrix(shape[2], size, interpolation)
    # As buffers they move to the device once, with the model, and stay out of its weights.
    for name, values in constants.items():
        model.register_buffer(name, values, persistent=False)

    def adapt(module: Any, inputs: tuple[Tensor]) -> Tensor:
        [x] = inputs
        if channels == 1:
            x = x.mean(dim=1, keepdim=True)
        if size and x.shape[2:] != (size, size):
            rows, columns = module.input_rows, module.input_columns
            if x.shape[2:] != shape[1:]:  # a client method may crop its images
                rows, columns = (_resize_matrix(n, size, interpolation).to(x) for n in x.shape[2:])
            x = rows @ x @ columns.T
            if interpolation != "bilinear":  # sharper filters overshoot black and white
                x = x.clamp(-2, 2)
        x = x.expand(-1, channels or -1, -1, -1)
        if mean is None and std is None:
            return x
        return x * module.input_scale + module.input_shift

    model.register_forward_pre_hook(adapt)


def _resize_matrix(length: int, size: int, interpolation: str) -> Tensor:
    """Return Pillow's resizing filter as a matrix of [new pixel, old pixel].

    Published models were trained on images that Pillow resized.

    Unlike `interpolate`, a matrix product has a repeatable gradient on a GPU, and means the same
    in every ONNX runtime.
    """
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    resized = identity.resize((length, size), Image.Resampling[interpolation.upper()])
    return torch.from_numpy(np.array(resized))
