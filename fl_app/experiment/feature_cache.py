"""Where a frozen model's features are kept from one run to the next."""

from importlib.metadata import version
from pathlib import Path

import torch
from platformdirs import user_cache_path

from clients.data.examples import Shape
from clients.training.devices import device_name
from fl_app.config.schema import Config
from fl_app.runs.identity import code_of, json_digest


def cache_path(config: Config, shape: Shape, device: torch.device, weights: str) -> Path:
    """Named by all that decides an image's features. `weights` is the frozen arrays' digest."""
    section = config.model
    assert section
    facts = [
        section.backbone or section.model_dump(exclude={"weights", "train"}),
        section.input_size,
        section.input_interpolation,
        config.data.mean,
        config.data.std,
        shape,
        device_name(device),  # devices round differently
        None if section.backbone else code_of(config).get("model"),
        [version(package) for package in ("timm", "torchvision")],
        weights,
    ]
    return user_cache_path("hedgerow") / "features" / json_digest(facts)[:24]
