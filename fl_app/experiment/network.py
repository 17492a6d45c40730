"""A config's model: built, started from the right weights, and parted into frozen and trained."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from platformdirs import user_cache_path
from pydantic import BaseModel
from torch import nn

from clients.data.examples import Examples, Images, Shape
from clients.data.images import ImageSpec
from clients.models import MODELS, zoo
from clients.models.features import Features, cached_features
from clients.models.hidden_state import NOT_REPEATABLE, is_repeatable, save_varying_buffers
from clients.models.inputs import adapt_inputs
from clients.models.tuning import freeze
from clients.seeds import derive
from clients.specs import Task
from clients.training.devices import device_name
from clients.training.jobs import normalise
from clients.training.plain import all_seeded, load_weights, seeded, weights_of
from fl_app.config.names import flower_app
from fl_app.config.schema import Config, Model
from fl_app.experiment.builders import build_model
from fl_app.experiment.warm_start import starting_weights
from fl_app.runs.files import write_atomically
from fl_app.runs.identity import code_of
from strategies.arrays import Weights, digest
from strategies.flower_adapter import numpy_generator_lock


class Cut(BaseModel, frozen=True):
    """Where a frozen backbone ends. Training then needs only its features."""

    width: int
    head: str
    """The layer that is trained. Empty if a model of its own follows the backbone."""
    digest: str


@dataclass(frozen=True)
class Base:
    """The frozen part, for a process that should not have to fetch or compute it."""

    arrays: Weights = field(default_factory=dict)
    cut: Cut | None = None


class Network:
    def __init__(self, config: Config, task: Task, device: torch.device, base: Base | None) -> None:
        self.config, self.task, self.device, self._given = config, task, device, base
        self.seed = int(derive(config.seed, "model").integers(2**62))
        self.uses_cache = True
        self.added_buffers: set[str] = set()
        """Those that the model's code leaves unsaved, and that are saved all the same."""

    @property
    def section(self) -> Model:
        assert self.config.model
        return self.config.model

    @cached_property
    def base(self) -> Base:
        if self._given or not self.task.classes:
            return self._given or Base()
        cut = self._cut()
        return Base(cut=cut) if cut else Base(self.frozen_arrays())

    @cached_property
    def digest(self) -> str:
        """Of the frozen arrays. Empty if there are none."""
        base = self.base
        return base.cut.digest if base.cut else digest(base.arrays) if base.arrays else ""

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
        if not (cut := self.base.cut):
            return self._whole[0], self.task.spec.shape, self._whole[1]
        shape, classes = (cut.width,), len(self.task.classes)
        if cut.head:
            with seeded(self.seed):
                module: nn.Module = nn.Linear(cut.width, classes)
            for name in reversed(cut.head.split(".")):
                module = nn.Sequential(OrderedDict({name: module}))
        else:
            build = partial(build_model, self.section, shape, classes)
            module = self._built(self.section.name, build, shape)
        if not self._given and cut.head and not self.is_published:
            load_weights(module, weights_of(self._whole[0], module.state_dict().keys()))
        elif not self._given and self.section.weights:
            load_weights(module, starting_weights(self.section, self.task, module, cut.digest))
        return module, shape, set()

    def assembled(self, weights: Weights) -> nn.Module:
        """The whole model, frozen part and all, with these trained weights."""
        if not self.section.backbone:
            return load_weights(self._whole[0], weights)
        backbone = self._whole[0]
        backbone.set_submodule(zoo.head_of(backbone), load_weights(self.trained_part()[0], weights))
        return backbone

    def encode(self, examples: Examples) -> Examples:
        """Behind a cut, images become their features."""
        if not (self.base.cut and examples.are_images):
            return examples
        return Examples(self.features_of([examples]), examples.labels)

    def features_of(self, parts: Sequence[Examples]) -> Features:
        cut = self.base.cut
        assert cut
        file = self._cache(cut.digest).with_suffix(".sqlite") if self.uses_cache else None
        return cached_features(parts, cut.width, self._features, file)

    @cached_property
    def _whole(self) -> tuple[nn.Module, set[str]]:
        """The model or, under `model.backbone`, that backbone. And its frozen arrays' names."""
        section = self.section
        name = section.backbone or section.name
        module = self._built(name, partial(self._for_our_inputs, name), self.task.spec.shape)
        train = "head" if section.backbone else section.train or "all"
        # A run of release 0.2.0, which recorded no interpolation, trained only one of two heads.
        one_head = name.startswith(zoo.PREFIXES) and section.input_interpolation is None
        frozen = set() if flower_app(self.config.client) else freeze(module, train, one_head)
        if self._given:
            load_weights(module, self._given.arrays)
        elif section.weights and not section.backbone:
            load_weights(module, starting_weights(section, self.task, module))
        return module, frozen

    def _for_our_inputs(self, name: str) -> nn.Module:
        section, shape, classes = self.section, self.task.spec.shape, len(self.task.classes)
        size, channels = section.input_size, None
        interpolation: str = section.input_interpolation or "bilinear"
        mean, std = self.config.data.mean, self.config.data.std
        if name.startswith(zoo.PREFIXES):
            pretrained = section.pretrained is True
            module, published = zoo.zoo_model(
                name,
                classes,
                {} if section.backbone else section.options,
                size=size,
                pretrained=pretrained,
                load=pretrained and not self._given,
            )
            channels = published.channels
            if interpolation == "published":
                interpolation = published.interpolation
            if pretrained:
                size = size or published.size
                mean, std = [*published.mean] if mean is None else mean, std or [*published.std]
        else:
            hashed = getattr(self.task.spec, "hashed", 0)
            module = build_model(
                section, (shape[0], size, size) if size else shape, classes, hashed
            )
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

    def _built(self, name: str, build: Callable[[], nn.Module], shape: Shape) -> nn.Module:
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
                if not (self._given or is_repeatable(module, twin, shape)):
                    raise ValueError(NOT_REPEATABLE)
        return module

    def _check(self, module: nn.Module, shape: Shape) -> None:
        with torch.no_grad():  # which also gives lazy layers their weights
            logits = module.eval()(torch.zeros(2, *shape))
        if getattr(logits, "shape", None) != (wanted := (2, len(self.task.classes))):
            found = tuple(logits.shape) if torch.is_tensor(logits) else type(logits).__name__
            raise ValueError(f"2 examples must give logits of shape {wanted}, not {found}")

    def _cut(self) -> Cut | None:
        """Remembered on disk for a published model, which a second run then need not even load."""
        section = self.section
        if self.config.training.augment or not isinstance(self.task.spec, ImageSpec):
            return None
        is_plain = section.backbone or (self.is_published and section.train == "head")
        note = self._cache("").with_suffix(".json") if is_plain and self.uses_cache else None
        if note and note.exists():
            return Cut.model_validate_json(note.read_bytes())
        if (cut := self._find_cut()) and note:
            note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(note, cut.model_dump_json())
        if section.backbone and not cut:
            raise ValueError(f"{section.backbone} does not end in one linear layer")
        return cut

    def _find_cut(self) -> Cut | None:
        module, frozen = self._whole
        if not frozen:
            return None
        head = module.get_submodule(name := zoo.head_of(module))
        if type(head) is not nn.Linear or module.state_dict().keys() - frozen != {
            f"{name}.weight",
            f"{name}.bias",
        }:
            return None
        with seeded(0), torch.no_grad():
            logits, features = _through(module, head, torch.randn(2, *self.task.spec.shape))
            if features.ndim != 2 or not torch.allclose(head(features), logits):
                return None
        trained = "" if self.section.backbone else name
        return Cut(width=head.in_features, head=trained, digest=digest(self.frozen_arrays()))

    @cached_property
    def _extractor(self) -> tuple[nn.Module, nn.Module]:
        if digest(self.frozen_arrays()) != self.digest:
            self._cache("").with_suffix(".json").unlink(missing_ok=True)
            raise ValueError("the published weights have changed since they were cached. Run again")
        module = self._whole[0].to(self.device)
        if (self.section.backbone or self.section.name).startswith(zoo.PREFIXES):
            module = module.to(memory_format=torch.channels_last)
        return module, module.get_submodule(zoo.head_of(module))

    @torch.no_grad()
    def _features(self, images: Images) -> Features:
        module, head = self._extractor
        inputs = normalise(torch.tensor(images, device=self.device).permute(0, 3, 1, 2).float())
        is_zoo = (self.section.backbone or self.section.name).startswith(zoo.PREFIXES)
        return _through(module, head, inputs if is_zoo else inputs.contiguous())[1].cpu().numpy()

    def _cache(self, weights: str) -> Path:
        """Named by all that decides the features of an image."""
        section, data = self.section, self.config.data
        model = section.backbone or section.model_dump(exclude={"weights", "train"})
        own_code = None if section.backbone else code_of(self.config).get("model")
        versions = [version(package) for package in ("timm", "torchvision")]
        facts = [
            model,
            section.input_size,
            section.input_interpolation,
            data.mean,
            data.std,
            self.task.spec.shape,
        ]
        facts.append(device_name(self.device))  # each rounds in its own way
        key = json.dumps([*facts, own_code, versions, weights], sort_keys=True)
        return (
            user_cache_path("hedgerow") / "features" / hashlib.sha256(key.encode()).hexdigest()[:24]
        )


def _through(module: nn.Module, head: nn.Module, inputs: torch.Tensor) -> tuple[Any, Any]:
    """The model's logits, and what its head was given."""
    seen: list[NDArray[Any]] = []
    with head.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        return module.eval()(inputs), seen[-1]
