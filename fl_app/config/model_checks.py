"""Checks the `model` section, and fills in the defaults that follow from its name."""

import inspect
from dataclasses import replace
from pathlib import Path

from clients.models import zoo
from clients.quantum.model import QuantumModel
from fl_app.config import names
from fl_app.config.options import check_options, validate
from fl_app.config.overrides import Settings
from fl_app.config.reader import read_yaml
from fl_app.config.schema import Config, Model
from fl_app.errors import InputError, blaming
from strategies.plugins import PluginError, load_reference, spelled_like, suggest

_COMMON = ("pretrained", "train", "input_size", "input_interpolation", "weights", "backbone")
"""The settings that Hedgerow reads itself, for any model."""


def with_model_defaults(section: Settings, default_name: str) -> Settings:
    """With `weights` from an earlier run, the defaults are that run's model settings."""
    name, weights = section.get("name"), section.get("weights")
    if isinstance(name, str) and ":" in name and not name.startswith(zoo.PREFIXES):
        section = _apart_from_own_arguments(section, name)
        weights = section.get("weights")
    if isinstance(weights, str) and (stored := Path(weights) / "config.yaml").is_file():
        earlier = read_yaml(stored).get("model") or {}
        if name is None or spelled_like(str(name), [earlier.get("name", "")]):
            if earlier.get("pretrained") and not earlier.get("input_interpolation"):
                earlier["input_interpolation"] = "bilinear"  # as release 0.2.0 resized
            section = {k: v for k, v in earlier.items() if k != "train"} | section
    return {"name": default_name} | section


def resolved_model(section: Model, config: Config) -> Settings:
    name = _zoo_name("model.name", section.name, names.MODELS.references()) or section.name
    backbone = None
    if section.backbone:
        backbone = _zoo_name("model.backbone", section.backbone, {})
    is_zoo, pretrained = name.startswith(zoo.PREFIXES), section.pretrained
    is_own = ":" in name and not is_zoo
    if not (is_own or names.task_kind(config).has_data):
        raise InputError(f"model: {name} takes its shape from the data, and data: names none")
    if pretrained is None and (backbone or is_zoo):
        pretrained = bool(backbone) or name.startswith(zoo.TIMM)
    if section.backbone:
        _refuse_bad_backbone(section, config, backbone, name, pretrained)
    if pretrained and not (is_zoo or backbone):
        raise InputError(
            f"model.pretrained: {name} has no published weights. Name a timm: or torchvision: model"
        )
    if section.input_interpolation == "published" and not pretrained:
        raise InputError(
            f"model.input_interpolation: {name} is not pretrained, so it has no published one"
        )
    if names.flower_app(config.client) and (backbone or section.train not in (None, "all")):
        raise InputError("model.train: a ClientApp decides by itself what it trains")
    common = section.model_dump(include=set(_COMMON))
    common |= {"backbone": backbone, "pretrained": pretrained}
    if (is_zoo or backbone) and not section.input_interpolation:
        common["input_interpolation"] = "published" if pretrained else "bilinear"
    options = section.options if is_zoo else _options(name, section, config)
    # The model's own options that share a name with a setting are kept apart, under `arguments`.
    own = {key: options.pop(key) for key in Model.model_fields if key in options and key != "name"}
    return common | options | {"name": options.pop("name", name), "arguments": own}


def _refuse_bad_backbone(
    section: Model, config: Config, backbone: str | None, name: str, pretrained: bool | None
) -> None:
    if not backbone:
        raise InputError("model.backbone: must be a timm: or torchvision: model")
    if name.startswith(zoo.PREFIXES):
        raise InputError(f"model.backbone: {name} cannot read another model's features")
    if not pretrained or section.train or config.training.augment:
        raise InputError(
            "model.backbone: is always pretrained and frozen, and its features cannot be augmented"
        )


def _apart_from_own_arguments(section: Settings, name: str) -> Settings:
    """A factory's own argument, such as an `input_size`, goes to it and not to Hedgerow."""
    with blaming("model.name"):
        factory = names.MODELS.load(name)
    accepted = inspect.signature(factory).parameters if callable(factory) else {}
    own = {key: section[key] for key in _COMMON if key in accepted and section.get(key) is not None}
    arguments = validate(Model, {"name": name, "arguments": section.get("arguments", {})}).arguments
    return {k: v for k, v in section.items() if k not in own} | {"arguments": arguments | own}


def _zoo_name(key: str, name: str, built_in: Settings) -> str | None:
    """With its `timm:` or `torchvision:` prefix. None for a built-in model or a user's own."""
    if name.startswith(zoo.TIMM):
        return name
    bare = name.removeprefix(zoo.TORCHVISION)
    if ":" in bare or (bare == name and spelled_like(name, built_in)):
        return None
    if listed := spelled_like(bare, classifiers := zoo.classifiers()):
        return zoo.TORCHVISION + listed
    raise InputError(f"{key}: unknown model {name!r}. {suggest(bare, [*built_in, *classifiers])}")


def _options(name: str, section: Model, config: Config) -> Settings:
    with blaming("model.name"):
        name = names.MODELS.canonical(name)
        if not callable(factory := names.MODELS.load(name)):
            raise PluginError(f"{name} is neither a function nor a class")
    options = section.options
    qnode = options.pop("qnode", None) if factory is QuantumModel else None
    supplied = names.MODEL_ARGUMENTS if names.task_kind(config).has_data else ()
    options = check_options("model", factory, options, supplied=supplied, siblings=_COMMON)
    if factory is QuantumModel:
        with blaming("model.qnode"):
            loaded = load_reference(str(qnode)) if qnode else None
        try:
            replace(QuantumModel(**options), qnode=loaded).check(config.training.batch_size)
        except ValueError as error:
            raise InputError(f"model: {error}") from error
        options["qnode"] = qnode
    return options | {"name": name}
