"""The default of `data.size` for images of mixed sizes, which follows from the model."""

from pathlib import Path

from clients.data import flower_datasets
from clients.data.folders import sizes_in_folder
from clients.models import zoo
from fl_app.config.schema import Config, Data, Model
from fl_app.errors import InputError, blaming
from fl_app.experiment.sources import holds_images, read_options
from strategies.plugins import describe

_LARGEST = 1024
"""The most that `data.size` takes."""


def with_image_size(config: Config) -> Config:
    size = config.data.size or default_image_size(config)
    return config.model_copy(update={"data": config.data.model_copy(update={"size": size})})


def default_image_size(config: Config) -> int | None:
    """Images of mixed sizes get the model's input size, or the longest side if that is smaller."""
    model = config.model
    if not model or not (model.input_size or model.pretrained):
        return None
    with blaming("data"):
        sizes = _sizes_in(config.data)
    if len(sizes) < 2:
        return None
    longest = max(max(size) for size in sizes)
    return min(model.input_size or _published_side(model), longest, _LARGEST)


def _sizes_in(data: Data) -> set[tuple[int, ...]]:
    """Empty for the sources whose images always have one size."""
    name = data.name or ""
    if name.startswith(flower_datasets.PREFIX):
        hub_name = name.removeprefix(flower_datasets.PREFIX)
        return flower_datasets.sizes_in_flower_dataset(hub_name, read_options(data))
    path = Path(name)
    if path.is_absolute() and path.is_dir() and holds_images(data):
        return sizes_in_folder(path, read_options(data))
    return set()


def _published_side(model: Model) -> int:
    try:
        _, published = zoo.zoo_model(model.backbone or model.name, 2, {})
    except zoo.WeightsError as error:
        raise InputError(f"model: {error}") from error
    except Exception as error:  # timm has errors of its own, as for an unknown tag
        raise InputError(f"model: {describe(error)}") from error
    return published.size
