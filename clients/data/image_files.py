"""Decoding image files, including the scientific ones that Pillow would cut to 8 bits."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from clients.data.examples import Images, Ranges
from clients.data.images import (
    SAMPLED_VALUES,
    ImageSpec,
    find_ranges,
    fit,
    number_type,
    sample_values,
    scale_remarks,
    to_bytes,
)
from clients.data.names import printable
from clients.errors import DataError

EXTENSIONS = re.compile(
    r"\.(a?png|jpe?g|jpe|jfif|mpo|bmp|gif|tiff?|webp|avif|hei[cf]|jp[2xf]|j2k|p[bgpnf]m|tga|pcx)",
    re.IGNORECASE,
)

Picture = Image.Image | NDArray[Any]
"""An image of 8 bits, or the upright values of a deeper one as [height, width, channel]."""

_MIXED_SIZE = 32
"""The side that images of mixed sizes get when `data.size` is not set."""
_HUGE = 25_000_000
"""Pixels above which an image is thinned before it is turned into floats."""
_SIDEWAYS = (5, 6, 7, 8)
"""The EXIF orientations in which width and height are swapped."""


@contextmanager
def opened(file: Path) -> Iterator[Picture]:
    """Open an image. Any error inside the block becomes a `DataError` that names the file."""
    _prepare_pillow()
    try:
        # Pillow gets a stream, because it scrambles a rotated TIFF that it can map into memory.
        with file.open("rb") as stream:
            try:
                picture = _deepest(Image.open(stream), file)
            except Image.UnidentifiedImageError:
                if file.suffix.lower() not in (".tif", ".tiff"):
                    raise ValueError("its format is unknown") from None
                picture = _tiff_values(file)
            yield picture
    except (MemoryError, Image.DecompressionBombError) as error:
        raise DataError(f"{printable(file)} is too large to read. Save a smaller copy") from error
    except DataError as error:
        raise DataError(f"{printable(file)} {error}") from error
    except Exception as error:  # each decoder has errors of its own
        raise DataError(
            f"{printable(file)} cannot be read as an image ({error}). Replace or remove it."
        ) from error


def read_image(file: Path, spec: ImageSpec) -> Images:
    with opened(file) as picture:
        return pixels_of(picture, spec)


def pixels_of(picture: Picture, spec: ImageSpec) -> Images:
    """Return one image as [height, width, channel], in the size and channels of `spec`."""
    image = as_shown(picture, spec)
    if spec.shape == (1, image.height, image.width) and image.mode == "L":
        return np.asarray(image)[..., None]
    return fit(np.asarray(image.convert("RGB"))[None], spec.shape)[0]


def as_shown(picture: Picture, spec: ImageSpec) -> Image.Image:
    """Return the image as a viewer shows it: upright, on a white ground and in 8 bits."""
    image = _in_8_bits(picture, spec.ranges) if isinstance(picture, np.ndarray) else picture
    ImageOps.exif_transpose(image, in_place=True)
    if image.width * image.height > _HUGE:
        _, height, width = spec.shape
        factor = max(1, min(image.width // width, image.height // height) // 8)
        if image.mode in ("P", "1"):  # `reduce` does not take these modes
            image = image.convert("RGBA")
        image = image.reduce(factor)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


@dataclass
class Survey:
    """What some images have in common."""

    sizes: set[tuple[int, ...]] = field(default_factory=set)
    samples: list[NDArray[Any]] = field(default_factory=list)
    grey: bool = True
    multi_page: int = 0

    def note(self, picture: Picture, count: int) -> None:
        """Add one image to the survey. `count` is the number of images in the whole set."""
        if isinstance(picture, np.ndarray):
            self.sizes.add(picture.shape[1::-1])
            self.grey &= picture.shape[2] < 3
            rng = np.random.default_rng(len(self.samples))
            wanted = max(16, SAMPLED_VALUES // count)
            self.samples.append(np.array(sample_values(_colours(picture), wanted, rng)))
            self.multi_page += isinstance(picture, _FirstPage)
            return
        # A PNG's own `getexif` would decode the whole image, so this calls the base class's.
        orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1)
        # Pillow gives a TIFF's size as it is upright, and any other's as it is stored.
        if orientation in _SIDEWAYS and picture.format != "TIFF":
            self.sizes.add(picture.size[::-1])
        else:
            self.sizes.add(picture.size)
        self.grey &= Image.getmodebase(picture.mode) == "L"
        self.multi_page += picture.format != "MPO" and getattr(picture, "is_animated", False)


def common_form(
    surveys: Sequence[Survey], size: int | tuple[int, int] | None, ranges: Ranges | None
) -> tuple[ImageSpec, list[str]]:
    """Choose the form that all these images will share, with remarks on how it changes them.

    `size` is a side, or a height and a width.
    """
    sizes = {each for survey in surveys for each in survey.sizes}
    samples = [sample for survey in surveys for sample in survey.samples]
    grey = all(survey.grey for survey in surveys)
    multi_page = sum(survey.multi_page for survey in surveys)
    width, height = next(iter(sizes)) if len(sizes) == 1 else (_MIXED_SIZE, _MIXED_SIZE)
    if size:
        height, width = size if isinstance(size, tuple) else (size, size)
    ranges = find_ranges(samples) if ranges is None else ranges
    spec = ImageSpec(shape=(1 if grey else 3, height, width), ranges=dict(ranges))
    kinds = set(map(number_type, samples))
    remarks = scale_remarks({kind: span for kind, span in ranges.items() if kind in kinds})
    if len(sizes) > 1 and not size:
        remarks.append(
            f"The images come in {len(sizes):,} sizes, so all are resized to "
            f"{_MIXED_SIZE}x{_MIXED_SIZE}. data.size sets another side."
        )
    if multi_page:
        remarks.append(f"Only the first page or frame is read of {multi_page:,} of the images.")
    return spec, remarks


def picture_of(image: Image.Image) -> Picture:
    if image.mode.startswith(("I", "F")):
        return np.asarray(ImageOps.exif_transpose(image))[..., None]
    return image


class _FirstPage(np.ndarray):
    """Values from a file that has more pages."""


@cache
def _prepare_pillow() -> None:
    from pi_heif import register_heif_opener

    register_heif_opener()
    # The files are the user's own. Past twice this size Pillow still refuses them.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _deepest(image: Any, file: Path) -> Picture:
    """Return the picture with all of its bits, through another decoder if Pillow would cut them."""
    if image.format == "TIFF":
        bits = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, [1]))
        is_signed_or_float = max(image.tag_v2.get(ExifTags.Base.SampleFormat, [1])) > 1
        if bits > 8 or is_signed_or_float:
            return _tiff_values(file)
    is_deep_png = image.format == "PNG" and ";16" in str(image.tile)
    if image.mode in ("RGB", "RGBA") and (is_deep_png or image.format == "JPEG2000"):
        import imagecodecs

        values = imagecodecs.imread(file.read_bytes())
        if values.dtype != np.uint8:
            return _upright(values, image.getexif().get(ExifTags.Base.Orientation, 1))
    return picture_of(image)


def _tiff_values(file: Path) -> NDArray[Any]:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        values = page.asarray()
        if "S" in page.axes:  # TIFF calls the channels samples
            values = np.moveaxis(values, page.axes.index("S"), -1)
        values = np.atleast_3d(values)
        colours = values.shape[-1] - sum(kind > 0 for kind in page.extrasamples)
        if values.ndim != 3 or colours not in (1, 3) or values.dtype.kind not in "iuf":
            raise DataError(f"holds {values.dtype} in shape {values.shape}, not grey or colour")
        values = _upright(values, page.tags.valueof(ExifTags.Base.Orientation, 1))
        return values.view(_FirstPage) if len(tiff.pages) > 1 else values


def _upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Undo an EXIF orientation. Those from 5 to 8 flip the axes as 1 to 4 do, after a transpose."""
    if orientation > 4:
        values = values.swapaxes(0, 1)
    flipped_axes = [(), (1,), (0, 1), (0,)][(orientation - 1) % 4]
    return np.flip(values, flipped_axes)


def _colours(values: NDArray[Any]) -> NDArray[Any]:
    """Leave out the alpha channel."""
    return values[..., :1] if values.shape[2] < 3 else values[..., :3]


def _in_8_bits(values: NDArray[Any], ranges: Ranges) -> Image.Image:
    kind, colours = number_type(values), _colours(values)
    whole = (0.0, 1.0) if kind == "float" else (0.0, 65536.0)
    if kind not in ranges:
        # With no scale from the run, accept only values that fill their type's usual range.
        low, high = np.nanmin(colours), np.nanmax(colours)
        if not (low >= 0 and whole[1] / 4 < high <= whole[1]):
            raise DataError(
                f"holds {kind} values from {low:g} to {high:g}, and "
                "the run has no scale for such images. Save it in 8 bits, or set data.range"
            )
        ranges = {kind: whole}
    alpha = to_bytes(values[..., colours.shape[2] :], {kind: whole})
    pixels = np.concatenate([to_bytes(colours, ranges), alpha], axis=2)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
