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
from PIL import Image, ImageOps

from clients.data.examples import Images, Ranges
from clients.data.images import (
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
_SAMPLED_VALUES = 4_000_000
_ORIENTATION, _BITS, _NUMBER_FORMAT = 0x0112, 258, 339


@contextmanager
def opened(file: Path) -> Iterator[Picture]:
    """Whatever goes wrong with the image inside this block is blamed on the file."""
    _prepare_pillow()
    try:
        # As a stream, since Pillow scrambles a turned TIFF that it can map into memory.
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
    """One image as [height, width, channel], as `spec` has it."""
    image = as_shown(picture, spec)
    if spec.shape == (1, image.height, image.width) and image.mode == "L":
        return np.asarray(image)[..., None]
    return fit(np.asarray(image.convert("RGB"))[None], spec.shape)[0]


def as_shown(picture: Picture, spec: ImageSpec) -> Image.Image:
    """Upright, on white, and in 8 bits."""
    image = _in_8_bits(picture, spec.ranges) if isinstance(picture, np.ndarray) else picture
    ImageOps.exif_transpose(image, in_place=True)
    if image.width * image.height > _HUGE:
        _, height, width = spec.shape
        factor = max(1, min(image.width // width, image.height // height) // 8)
        image = (image.convert("RGBA") if image.mode in ("P", "1") else image).reduce(factor)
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
        """`count` is the number of images in the whole set."""
        if isinstance(picture, np.ndarray):
            self.sizes.add(picture.shape[1::-1])
            self.grey &= picture.shape[2] < 3
            rng, wanted = (
                np.random.default_rng(len(self.samples)),
                max(16, _SAMPLED_VALUES // count),
            )
            self.samples.append(np.array(sample_values(_colours(picture), wanted, rng)))
            self.multi_page += isinstance(picture, _FirstPage)
            return
        # The base class's, since a PNG's own would decode the whole image.
        is_turned = Image.Image.getexif(picture).get(_ORIENTATION, 1) in (5, 6, 7, 8)
        # Pillow gives a TIFF's size as it is upright, and any other's as it is stored.
        self.sizes.add(
            picture.size[::-1] if is_turned and picture.format != "TIFF" else picture.size
        )
        self.grey &= Image.getmodebase(picture.mode) == "L"
        self.multi_page += picture.format != "MPO" and getattr(picture, "is_animated", False)


def common_form(
    surveys: Sequence[Survey], size: int | tuple[int, int] | None, ranges: Ranges | None
) -> tuple[ImageSpec, list[str]]:
    """The form that all these images will share, and what that does to them.

    `size` is a side, or a height and a width.
    """
    sizes = {each for survey in surveys for each in survey.sizes}
    samples = [sample for survey in surveys for sample in survey.samples]
    grey, multi_page = all(s.grey for s in surveys), sum(s.multi_page for s in surveys)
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
    if image.format == "TIFF":
        tags = image.tag_v2
        if max(tags.get(_BITS, [1])) > 8 or max(tags.get(_NUMBER_FORMAT, [1])) > 1:
            return _tiff_values(file)
    elif image.mode in ("RGB", "RGBA") and (
        image.format == "JPEG2000" or (image.format == "PNG" and ";16" in str(image.tile))
    ):
        import imagecodecs

        if (values := imagecodecs.imread(file.read_bytes())).dtype != np.uint8:
            return _upright(values, image.getexif().get(_ORIENTATION, 1))
    return picture_of(image)


def _tiff_values(file: Path) -> NDArray[Any]:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        values = page.asarray()
        values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values
        values = np.atleast_3d(values)
        colours = values.shape[-1] - sum(kind > 0 for kind in page.extrasamples)
        if values.ndim != 3 or colours not in (1, 3) or values.dtype.kind not in "iuf":
            raise DataError(f"holds {values.dtype} in shape {values.shape}, not grey or colour")
        values = _upright(values, page.tags.valueof(_ORIENTATION, 1))
        return values.view(_FirstPage) if len(tiff.pages) > 1 else values


def _upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    turned = values.swapaxes(0, 1) if orientation > 4 else values
    return np.flip(turned, [(), (1,), (0, 1), (0,)][(orientation - 1) % 4])


def _colours(values: NDArray[Any]) -> NDArray[Any]:
    """Without the alpha channel."""
    return values[..., : 1 if values.shape[2] < 3 else 3]


def _in_8_bits(values: NDArray[Any], ranges: Ranges) -> Image.Image:
    kind, colours = number_type(values), _colours(values)
    whole = (0.0, 1.0) if kind == "float" else (0.0, 65536.0)
    if kind not in ranges:
        # Only a file that fills its type's usual range says by itself what its values mean.
        if not (np.nanmin(colours) >= 0 and whole[1] / 4 < np.nanmax(colours) <= whole[1]):
            raise DataError(
                f"holds {kind} values from {np.nanmin(colours):g} to {np.nanmax(colours):g}, and "
                "the run has no scale for such images. Save it in 8 bits, or set data.range"
            )
        ranges = {kind: whole}
    alpha = to_bytes(values[..., colours.shape[2] :], {kind: whole})
    pixels = np.concatenate([to_bytes(colours, ranges), alpha], axis=2)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
