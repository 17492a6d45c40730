"""The classifiers of torchvision and timm, by name, with or without their published weights."""

import difflib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

TORCHVISION = "torchvision:"
TIMM = "timm:"
PREFIXES = (TORCHVISION, TIMM)


class WeightsError(RuntimeError):
    """Weights that the config names could not be found or loaded."""


@dataclass(frozen=True)
class Published:
    """What a model's published weights were trained on."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    channels: int = 3
    interpolation: str = "bilinear"


def classifiers() -> list[str]:
    """List torchvision's classifiers. The import takes seconds, so try the built-in names first."""
    from torchvision import models

    return models.list_models(module=models)


def zoo_model(
    name: str,
    classes: int,
    options: dict[str, Any],
    *,
    size: int | None = None,
    pretrained: bool = False,
    load: bool = False,
) -> tuple["nn.Module", Published]:
    """Build the named model, with a new head for `classes`.

    `pretrained` builds the architecture that the published weights need, and `load` loads them.
    """
    bare = name.partition(":")[2]
    try:
        if name.startswith(TIMM):
            return _from_timm(bare, classes, size, pretrained, load, options)
        return _from_torchvision(bare, classes, pretrained, load, options)
    except OSError as error:
        raise WeightsError(
            f"the weights of {name} are not in the cache, and could not be downloaded "
            f"({' '.join(str(error).split()):.200})"
        ) from error


def head_of(model: "nn.Module") -> str:
    """Return the name of the layer that gives the logits."""
    from torch import nn

    names = {layer: name for name, layer in model.named_modules()}
    head = _timm_classifier(model)
    if head in names:
        return names[head]
    kinds = (nn.Linear, nn.Conv2d)
    heads = [name for layer, name in names.items() if isinstance(layer, kinds)]
    if not heads:
        raise ValueError("it has no linear layer to call its head")
    return heads[-1]


def heads_of(model: "nn.Module") -> list[str]:
    """Name all the layers whose outputs make up the logits. A distilled model has two."""
    names = {layer: name for name, layer in model.named_modules()}
    classifier = _timm_classifier(model)
    layers = classifier if isinstance(classifier, tuple | list) else [classifier]
    heads = [names[layer] for layer in layers if layer in names] or [head_of(model)]
    # timm also lists the layers that it leaves random when the classes change.
    listed = getattr(model, "pretrained_cfg", {}).get("classifier") or ()
    if isinstance(listed, str):
        listed = [listed]
    for name in listed:
        is_covered = any(f"{name}.".startswith(f"{head}.") for head in heads)
        if name in names.values() and not is_covered:
            heads.append(name)
    return heads


def _timm_classifier(model: Any) -> Any:
    """Return the layer or layers that a timm model calls its head, and None for other models."""
    return model.get_classifier() if hasattr(model, "get_classifier") else None


def _from_timm(
    name: str, classes: int, size: int | None, pretrained: bool, load: bool, options: dict[str, Any]
) -> tuple["nn.Module", Published]:
    import timm
    from timm.models import get_pretrained_cfg, is_model

    if ":" not in name and not is_model(name):
        close = difflib.get_close_matches(name.partition(".")[0], timm.list_models())
        hint = f". It has {', '.join(close)}" if close else ""
        raise WeightsError(f"timm has no model {name!r}{hint}")
    if size and getattr(get_pretrained_cfg(name), "fixed_input_size", False):
        options = {"img_size": size} | options
    if pretrained and name.partition(".")[0] == "fbnetc_100":
        options = {"bn_eps": 1e-3} | options  # timm sets this only when it loads the weights
    model: Any = timm.create_model(name, pretrained=load, num_classes=classes, **options)
    known = model.pretrained_cfg
    channels, _, side = known["input_size"]
    return model, Published(side, known["mean"], known["std"], channels, known["interpolation"])


def _from_torchvision(
    name: str, classes: int, pretrained: bool, load: bool, options: dict[str, Any]
) -> tuple["nn.Module", Published]:
    from torch import nn
    from torchvision.models import get_model, get_model_weights

    weights = get_model_weights(name).DEFAULT if len(get_model_weights(name)) else None
    published = Published(224, (0.5,), (0.25,))
    if weights:
        inputs = weights.transforms()
        published = Published(
            inputs.crop_size[0], inputs.mean, inputs.std, interpolation=inputs.interpolation.value
        )
    # In training these two also return auxiliary outputs, and the trainer expects only logits.
    has_side_outputs = name in ("googlenet", "inception_v3")
    if not load:
        implied: dict[str, Any] = {}
        # torchvision sets `transform_input` and `image_size` only when it loads the weights.
        if has_side_outputs:
            implied = {"aux_logits": False, "init_weights": True, "transform_input": pretrained}
        if pretrained and name.startswith("vit_"):
            implied = {"image_size": published.size}
        return get_model(name, weights=None, num_classes=classes, **implied | options), published
    model = get_model(name, weights=weights, progress=False, **options)
    if has_side_outputs:
        model.aux_logits = False
        for side in {"AuxLogits", "aux1", "aux2"} & dict(model.named_children()).keys():
            setattr(model, side, None)
    head = head_of(model)
    old = model.get_submodule(head)
    if isinstance(old, nn.Linear):
        model.set_submodule(head, nn.Linear(old.in_features, classes))
    else:
        model.set_submodule(head, nn.Conv2d(old.in_channels, classes, 1))
    return model, published
