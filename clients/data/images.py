"""How images become a model's inputs: one size and, above 8 bits, one scale for a whole set."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from clients.data.examples import Examples, Images, Ranges, Shape
from clients.data.shared import LARGE, written
from clients.errors import DataError
from clients.memory import memory_limit

SAMPLED_VALUES = 4_000_000
"""About this many values are sampled to find the scale of images of over 8 bits."""
_VALUES_AT_ONCE = 2**24
_FAR = 2
"""Values this many spreads beyond the middle 98% are hot pixels, which must not set the scale."""


class ImageSpec(BaseModel, frozen=True):
    kind: Literal["images"] = "images"
    shape: Shape
    ranges: dict[str, tuple[float, float]] = {}

    def encode(self, examples: Examples) -> Examples:
        if not examples.are_images:
            raise DataError("these are no images, as the run's are")
        if examples.shape == self.shape:
            return examples
        channels, height, width = self.shape
        pieces = (fit(piece.images, self.shape) for piece in examples.pieces())
        return Examples(gathered(pieces, (len(examples), height, width, channels)), examples.labels)

    def describe(self) -> str:
        channels, height, width = self.shape
        return f"{width}x{height} {'grey' if channels == 1 else 'colour'} images"


def gathered(pieces: Iterable[Images], shape: tuple[int, ...]) -> Images:
    """Join the pieces. A large set goes straight to a shared file, so it is never held twice."""
    if math.prod(shape) >= LARGE:
        return written(pieces, shape, np.uint8)
    return np.concatenate([np.empty((0, *shape[1:]), np.uint8), *pieces])


def fit(images: Images, shape: Shape) -> Images:
    """Resize by averaging over areas, and convert between grey and colour."""
    channels, height, width = shape
    if images.shape[1:] == (height, width, channels):
        return images
    import torch

    fitted = np.empty((len(images), height, width, channels), np.uint8)
    step = max(1, _VALUES_AT_ONCE // max(math.prod(images.shape[1:]), math.prod(shape)))
    for start in range(0, len(images), step):
        batch = torch.tensor(images[start : start + step]).float()
        if batch.shape[3] > channels:  # colour to grey, by the luma weights of BT.601
            batch = batch @ torch.tensor([[0.299], [0.587], [0.114]])
        batch = torch.nn.functional.adaptive_avg_pool2d(batch.permute(0, 3, 1, 2), (height, width))
        fitted[start : start + step] = batch.permute(0, 2, 3, 1).round().byte().numpy()
    return fitted


def refuse_if_too_large(count: int, shape: Shape) -> None:
    needed, limit = 1.5 * count * math.prod(shape), memory_limit()
    if needed > limit:
        raise DataError(
            f"{count:,} images of {shape[2]}x{shape[1]} need about {needed / 1e9:.1f} GB of "
            f"memory, and {limit / 1e9:.1f} GB are available. Set data.size lower"
        )


def number_type(values: NDArray[Any]) -> str:
    return "float" if values.dtype.kind == "f" else "integer"


def sample_values(values: NDArray[Any], count: int, rng: np.random.Generator) -> NDArray[Any]:
    if values.size <= count:
        return values.ravel()
    return values.flat[rng.integers(0, values.size, count)]


def find_ranges(samples: Sequence[NDArray[Any]]) -> Ranges:
    """Return the span of the sampled values, for each type of number among them."""
    ranges = {}
    for kind in sorted(set(map(number_type, samples))):
        values = np.concatenate([s for s in samples if number_type(s) == kind], dtype=np.float64)
        values = values[np.isfinite(values)]
        if len(values) == 0:
            raise DataError("the images hold no finite value")
        low, high = np.quantile(values, [0.01, 0.99])
        reach = _FAR * (high - low)
        if reach > 0:
            values = values[(values >= low - reach) & (values <= high + reach)]
        ranges[kind] = (float(values.min()), float(values.max()))
    return ranges


def to_bytes(values: NDArray[Any], ranges: Ranges) -> Images:
    low, high = ranges[number_type(values)]
    levels = (values.astype(np.float64) - low) * (256 / (high - low or 1))
    return np.nan_to_num(levels).clip(0, 255).astype(np.uint8)


def scale_remarks(ranges: Ranges) -> list[str]:
    return [
        f"{kind.capitalize()} images of more than 8 bits are scaled so that {low:g} is black and "
        f"{high:g} is white. data.range sets other values."
        for kind, (low, high) in ranges.items()
    ]


def contrast_remarks(examples: Examples) -> list[str]:
    flats = (piece.images.reshape(len(piece), -1) for piece in examples.pieces())
    darkest, brightest = np.hstack([(flat.min(axis=1), flat.max(axis=1)) for flat in flats])
    if (top := int(brightest.max())) < 32:
        return [f"The images are almost black: their brightest value is {top} of 255."]
    blank = int(np.sum(brightest - darkest < 2))
    if blank and math.prod(examples.shape) > 3:  # an image of one pixel would always seem blank
        return [f"{blank:,} of the {len(examples):,} training images are blank."]
    return []
