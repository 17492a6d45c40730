"""Builds a config's model for its inputs, the same in every process."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from clients.data.examples import Shape
from clients.models import MODELS, zoo
from clients.models.hidden_state import NOT_REPEATABLE, is_repeatable, save_varying_buffers
from clients.models.inputs import adapt_inputs
from clients.seeds import derive
from clients.tasks.base import Task
from clients.training.plain import all_seeded, seeded
from fl_app.config.names import flower_app
from fl_app.config.schema import Config, Model
from fl_app.experiment.builders import build_model
from strategies.flower_adapter import numpy_generator_lock


class ModelBuilder:
    def __init__(self, config: Config, task: Task, has_base: bool) -> None:
        """With `has_base`, another process has fetched the weights and tried the model already."""
        self.config, self.task, self.has_base = config, task, has_base
        self.seed = int(derive(config.seed, "model").integers(2**62))
        self.added_buffers: set[str] = set()
        """Buffers that the model's code leaves out of its state, but that must be saved."""

    @property
    def section(self) -> Model:
        assert self.config.model
        return self.config.model

    def for_inputs(self, name: str) -> nn.Module:
        """The model or the backbone of this name, which takes the data's own inputs."""
        return self._repeatably(name, partial(self._adapted, name), self.task.spec.shape)

    def for_features(self, width: int) -> nn.Module:
        """The model that follows a backbone, and takes its features."""
        build = partial(build_model, self.section, (width,), self.task.outputs)
        return self._repeatably(self.section.name, build, (width,))

    def _adapted(self, name: str) -> nn.Module:
        section, shape, outputs = self.section, self.task.spec.shape, self.task.outputs
        size, channels = section.input_size, None
        interpolation: str = section.input_interpolation or "bilinear"
        mean, std = self.config.data.mean, self.config.data.std
        if name.startswith(zoo.PREFIXES):
            pretrained = section.pretrained is True
            module, published = zoo.zoo_model(
                name,
                outputs,
                {} if section.backbone else section.options,
                size=size,
                pretrained=pretrained,
                load=pretrained and not self.has_base,
            )
            channels = published.channels
            if interpolation == "published":
                interpolation = published.interpolation
            if pretrained:
                size = size or published.size
                mean = list(published.mean) if mean is None else mean
                std = std or list(published.std)
        else:
            hashed = getattr(self.task.spec, "hashed", 0)
            resized = (shape[0], size, size) if size else shape
            module = build_model(section, resized, outputs, hashed)
        if size or channels not in (None, shape[0]) or (mean, std) != (None, None):
            adapt_inputs(
                module,
                shape,
                channels=channels,
                size=size,
                mean=mean,
                std=std,
                interpolation=interpolation,
            )
        return module

    def _repeatably(self, name: str, build: Callable[[], nn.Module], shape: Shape) -> nn.Module:
        """The same model in every process. A user's own is built twice, to make sure of that."""
        is_own = not (name in MODELS or name.startswith(zoo.PREFIXES))
        seeding = all_seeded if is_own else seeded

        def checked() -> nn.Module:
            # A sweep's other runs may be drawing from NumPy's generator, in their own threads.
            with numpy_generator_lock, seeding(self.seed):
                module = build()
                self._check(module, shape)
            return module

        module = checked()
        # A ClientApp builds the model for itself, and takes only the arrays that it knows.
        if is_own and not flower_app(self.config.client):
            twin = checked()
            with numpy_generator_lock:
                self.added_buffers |= save_varying_buffers(module, twin, shape)
                if not (self.has_base or is_repeatable(module, twin, shape)):
                    raise ValueError(NOT_REPEATABLE)
        return module

    def _check(self, module: nn.Module, shape: Shape) -> None:
        with torch.no_grad():  # which also gives lazy layers their weights
            logits = module.eval()(torch.zeros(2, *shape))
        if getattr(logits, "shape", None) != (wanted := (2, self.task.outputs)):
            found = tuple(logits.shape) if torch.is_tensor(logits) else type(logits).__name__
            raise ValueError(f"2 examples must give logits of shape {wanted}, not {found}")
