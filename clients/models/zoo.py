"""The classifiers of torchvision and timm, by name, with or without their published weights."""

import difflib
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

TORCHVISION, TIMM = PREFIXES = ("torchvision:", "timm:")


class WeightsError(RuntimeError):
    """Weights that the config names could not be had."""


@dataclass(frozen=True)
class Published:
    """What a model's published weights were trained on."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    channels: int = 3


def classifiers() -> list[str]:
    """Read from torchvision's source, since importing it takes seconds that a typo should not."""
    package = find_spec("torchvision")
    assert package and package.origin
    files = (Path(package.origin).parent / "models").glob("[!_]*.py")
    pattern = re.compile(r"^@register_model\(\).*?^def (\w+)", re.DOTALL | re.MULTILINE)
    return sorted(name for file in files for name in pattern.findall(file.read_text("utf-8")))


def zoo_model(
    name: str, classes: int, size: int | None, load: bool, **options: Any
) -> tuple["nn.Module", Published]:
    """With a new head for `classes`. With `load`, all else has its published weights."""
    build = _from_timm if name.startswith(TIMM) else _from_torchvision
    try:
        return build(name.partition(":")[2], classes, size, load, options)
    except OSError as error:
        raise WeightsError(
            f"the weights of {name} are not in the cache, and could not be downloaded "
            f"({' '.join(str(error).split()):.200})"
        ) from error


def head_of(model: "nn.Module") -> str:
    """The name of the layer that gives the logits."""
    from torch import nn

    names = {layer: name for name, layer in model.named_modules()}
    if (head := getattr(model, "get_classifier", lambda: None)()) in names:
        return names[head]
    kinds = (nn.Linear, nn.Conv2d)
    heads = [name for layer, name in names.items() if isinstance(layer, kinds)]
    if not heads:
        raise ValueError("it has no linear layer to call its head")
    return heads[-1]


def _from_timm(
    name: str, classes: int, size: int | None, load: bool, options: dict[str, Any]
) -> tuple["nn.Module", Published]:
    import timm
    from timm.models import get_pretrained_cfg, is_model

    if ":" not in name and not is_model(name):
        close = difflib.get_close_matches(name.partition(".")[0], timm.list_models())
        raise WeightsError(
            f"timm has no model {name!r}" + f". It has {', '.join(close)}" * bool(close)
        )
    if size and getattr(get_pretrained_cfg(name), "fixed_input_size", False):
        options = {"img_size": size} | options
    model: Any = timm.create_model(name, pretrained=load, num_classes=classes, **options)
    known = model.pretrained_cfg
    channels, _, side = known["input_size"]
    return model, Published(side, known["mean"], known["std"], channels)


def _from_torchvision(
    name: str, classes: int, size: int | None, load: bool, options: dict[str, Any]
) -> tuple["nn.Module", Published]:
    from torch import nn
    from torchvision.models import get_model, get_model_weights

    weights = get_model_weights(name).DEFAULT if len(get_model_weights(name)) else None
    trained_on = weights and weights.transforms()
    published = (
        Published(trained_on.crop_size[0], trained_on.mean, trained_on.std)
        if trained_on
        else Published(224, (0.5,), (0.25,))
    )
    has_side_outputs = name in ("googlenet", "inception_v3")  # which are not logits
    if not load:
        plain = {"aux_logits": False, "init_weights": True} if has_side_outputs else {}
        return get_model(name, weights=None, num_classes=classes, **plain | options), published
    model = get_model(name, weights=weights, progress=False, **options)
    if has_side_outputs:
        model.aux_logits = False
        for side in {"AuxLogits", "aux1", "aux2"} & dict(model.named_children()).keys():
            setattr(model, side, None)
    old = model.get_submodule(head := head_of(model))
    is_linear = isinstance(old, nn.Linear)
    new = (
        nn.Linear(old.in_features, classes) if is_linear else nn.Conv2d(old.in_channels, classes, 1)
    )
    model.set_submodule(head, new)
    return model, published
