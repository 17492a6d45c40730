"""A config's model, parted into what stays frozen and what the clients train."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from torch import nn

from clients.data.examples import Examples, Images, Shape
from clients.data.images import ImageSpec
from clients.models import zoo
from clients.models.features import Features, cached_features
from clients.models.tuning import freeze
from clients.tasks.base import Task
from clients.training.plain import load_weights, seeded, weights_of
from fl_app.config.names import flower_app
from fl_app.config.schema import Config, Model
from fl_app.experiment.feature_cache import cache_path
from fl_app.experiment.feature_extractor import FeatureExtractor, extract, find_extractor
from fl_app.experiment.model_builder import ModelBuilder
from fl_app.experiment.warm_start import starting_weights
from fl_app.runs.files import write_atomically
from strategies.arrays import Weights, digest


@dataclass(frozen=True)
class Base:
    """The frozen part, for a process that should not have to fetch or compute it."""

    arrays: Weights = field(default_factory=dict)
    extractor: FeatureExtractor | None = None


class ModelParts:
    def __init__(self, config: Config, task: Task, device: torch.device, base: Base | None) -> None:
        self.config, self.task, self.device, self._given = config, task, device, base
        self.builder = ModelBuilder(config, task, has_base=base is not None)
        self.uses_cache = True

    @property
    def section(self) -> Model:
        return self.builder.section

    @cached_property
    def base(self) -> Base:
        if self._given:
            return self._given
        if not self.task.has_data:
            return Base()
        extractor = self._extractor()
        return Base(extractor=extractor) if extractor else Base(self.frozen_arrays())

    @cached_property
    def digest(self) -> str:
        """The digest of the frozen arrays. It is empty if there are none."""
        if self.base.extractor:
            return self.base.extractor.digest
        return digest(self.base.arrays) if self.base.arrays else ""

    @property
    def is_published(self) -> bool:
        """Whether anyone can fetch the frozen arrays again by the model's name."""
        section = self.section
        return bool(section.backbone or (section.pretrained and not section.weights))

    def frozen_arrays(self) -> Weights:
        module, frozen = self._whole
        return weights_of(module, frozen)

    def trained_part(self) -> tuple[nn.Module, Shape, set[str]]:
        """What clients train, the shape of its inputs, and the names of its frozen arrays."""
        if not (extractor := self.base.extractor):
            whole, frozen = self._whole
            return whole, self.task.spec.shape, frozen
        if extractor.head:
            with seeded(self.builder.seed):
                module: nn.Module = nn.Linear(extractor.width, self.task.outputs)
            # Nest the layer, so that its arrays have the names that they have in the whole model.
            for name in reversed(extractor.head.split(".")):
                module = nn.Sequential(OrderedDict({name: module}))
        else:
            module = self.builder.for_features(extractor.width)
        if not self._given and extractor.head and not self.is_published:
            load_weights(module, weights_of(self._whole[0], module.state_dict().keys()))
        elif not self._given and self.section.weights:
            load_weights(
                module, starting_weights(self.section, self.task, module, extractor.digest)
            )
        return module, (extractor.width,), set()

    def assembled(self, weights: Weights) -> nn.Module:
        """The whole model, frozen part and all, with these trained weights."""
        if not self.section.backbone:
            return load_weights(self._whole[0], weights)
        backbone = self._whole[0]
        backbone.set_submodule(zoo.head_of(backbone), load_weights(self.trained_part()[0], weights))
        return backbone

    def encode(self, examples: Examples) -> Examples:
        """Behind a feature extractor, images become their features."""
        if not (self.base.extractor and examples.are_images):
            return examples
        return Examples(self.features_of([examples]), examples.labels)

    def features_of(self, parts: Sequence[Examples]) -> Features:
        extractor = self.base.extractor
        assert extractor
        file = self._cache(extractor.digest).with_suffix(".sqlite") if self.uses_cache else None
        return cached_features(parts, extractor.width, self._features, file)

    @cached_property
    def _whole(self) -> tuple[nn.Module, set[str]]:
        """The model (or `model.backbone`, if that is set), and the names of its frozen arrays."""
        section = self.section
        name = section.backbone or section.name
        module = self.builder.for_inputs(name)
        train = "head" if section.backbone else section.train or "all"
        # A run of release 0.2.0, which recorded no interpolation, trained only one of two heads.
        one_head = name.startswith(zoo.PREFIXES) and section.input_interpolation is None
        frozen = set() if flower_app(self.config.client) else freeze(module, train, one_head)
        if self._given:
            load_weights(module, self._given.arrays)
        elif section.weights and not section.backbone:
            load_weights(module, starting_weights(section, self.task, module))
        return module, frozen

    def _extractor(self) -> FeatureExtractor | None:
        """A published model's extractor is noted on disk, so a second run need not load it."""
        section = self.section
        if self.config.training.augment or not isinstance(self.task.spec, ImageSpec):
            return None
        is_published_whole = section.backbone or (self.is_published and section.train == "head")
        note = self._extractor_note() if is_published_whole and self.uses_cache else None
        if note and note.exists():
            return FeatureExtractor.model_validate_json(note.read_bytes())
        extractor = find_extractor(*self._whole, self.task.spec.shape)
        if section.backbone:
            if not extractor:
                raise ValueError(f"{section.backbone} does not end in one linear layer")
            extractor = extractor.model_copy(update={"head": ""})
        if extractor and note:
            note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(note, extractor.model_dump_json())
        return extractor

    def _features(self, images: Images) -> Features:
        return extract(self._on_device, images, self.device, channels_last=self._is_from_zoo)

    @cached_property
    def _on_device(self) -> nn.Module:
        """The whole model, ready to compute features."""
        if digest(self.frozen_arrays()) != self.digest:
            self._extractor_note().unlink(missing_ok=True)
            raise ValueError("the published weights have changed since they were cached. Run again")
        module = self._whole[0].to(self.device)
        return module.to(memory_format=torch.channels_last) if self._is_from_zoo else module

    @property
    def _is_from_zoo(self) -> bool:
        return (self.section.backbone or self.section.name).startswith(zoo.PREFIXES)

    def _extractor_note(self) -> Path:
        return self._cache("").with_suffix(".json")

    def _cache(self, weights: str) -> Path:
        return cache_path(self.config, self.task.spec.shape, self.device, weights)
