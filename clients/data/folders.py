"""Images in folders: by class, by split and class, or by client and class."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import psutil
from PIL import Image, ImageOps

from clients.data.examples import DataError, DataSet, Examples, Images, Shape, fit, join

_MIXED_SIZE = 32
"""The side that images of mixed sizes get when `data.size` is not set."""

_SPLITS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_EXTENSIONS = re.compile(r"\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|p[bgp]m)", re.IGNORECASE)

ByClass = dict[str, list[Path]]


def read_folder(root: Path, size: int | None) -> DataSet:
    splits = _split_folders(root)
    owned = [_by_class(folder) for folder in client_folders(root)]
    shares = owned or [_by_class(splits.get("train", root), besides=splits.values())]
    held_out = {name: _by_class(splits[name]) for name in ("validation", "test") if name in splits}
    classes = sorted({name for share in shares for name in share}, key=naturally)
    if not classes:
        raise DataError(f"{root} has no images in folders named after their classes")
    for split, found in held_out.items():
        if not found:
            raise DataError(f"{splits[split]} has no images in folders named after their classes")
        if unknown := sorted(found.keys() - set(classes)):
            raise DataError(f"{splits[split] / unknown[0]} is a class with no training images")

    files = [f for part in (*shares, *held_out.values()) for same in part.values() for f in same]
    shape = common_shape(map(_open, files), size)
    if (needed := len(files) * int(np.prod(shape))) > psutil.virtual_memory().total / 4:
        raise DataError(f"{root} needs {needed / 1e9:.0f} GB of memory a copy. Set data.size lower")
    train = [_read(share, classes, shape) for share in shares]
    others = {split: _read(found, classes, shape) for split, found in held_out.items()}
    return DataSet(
        train=join(train),
        validation=others.get("validation"),
        test=others.get("test"),
        classes=classes,
        files=[str(file.relative_to(root)) for file in files[: sum(map(len, train))]],
        owners=np.repeat(np.arange(len(train)), [len(part) for part in train]) if owned else None,
    )


def client_folders(root: Path) -> list[Path]:
    """The clients' folders, if the images are in `clients/<client>/<class>/`."""
    return [folder for folder in _folders(root / "clients") if _by_class(folder)]


def read_image(file: Path, shape: Shape) -> Images:
    with _open(file) as image:
        try:
            return pixels_of(image, shape)
        except (OSError, ValueError, SyntaxError) as error:
            raise _damaged(file, error) from error


def pixels_of(image: Image.Image, shape: Shape) -> Images:
    """One image as [height, width, channel], upright and fitted to `shape`."""
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):  # 16 bits, which Pillow's conversion would clip
        pixels = (np.asarray(upright).clip(0, 65535) >> 8).astype(np.uint8)
    else:
        white = Image.new("RGBA", upright.size, "white")
        pixels = np.asarray(Image.alpha_composite(white, upright.convert("RGBA")))[..., :3]
    return fit(np.atleast_3d(pixels)[None], shape)[0]


def _read(found: ByClass, classes: Sequence[str], shape: Shape) -> Examples:
    images = [read_image(file, shape) for files in found.values() for file in files]
    labels = [classes.index(name) for name, files in found.items() for _ in files]
    return Examples(np.stack(images), np.array(labels, dtype=np.int64))


def common_shape(images: Iterable[Image.Image], size: int | None) -> Shape:
    """Grey if all are, and of their one size unless `size` is given."""
    sizes, grey = set(), True
    for image in images:
        with image:
            sizes.add(image.size)
            grey &= Image.getmodebase(image.mode) == "L"
    width, height = sizes.pop() if len(sizes) == 1 else (_MIXED_SIZE, _MIXED_SIZE)
    return 1 if grey else 3, size or height, size or width


def _open(file: Path) -> Image.Image:
    try:
        return Image.open(file)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise _damaged(file, error) from error


def _damaged(file: Path, error: Exception) -> DataError:
    return DataError(f"{file} cannot be read as an image ({error}). Replace or remove it.")


def _split_folders(root: Path) -> dict[str, Path]:
    named = {folder.name.lower(): folder for folder in _folders(root)}
    # A folder of images called `test` is a class; one of class folders is a split.
    found = {split: named[n] for split, names in _SPLITS.items() for n in names if n in named}
    is_split = "train" in found and not _images(found["train"], "*")
    return {split: folder for split, folder in found.items() if is_split or _by_class(folder)}


def _by_class(parent: Path, besides: Iterable[Path] = ()) -> ByClass:
    skipped = set(besides)
    found = {
        unicodedata.normalize("NFC", folder.name): _images(folder, "**/*")
        for folder in _folders(parent)
        if folder not in skipped
    }
    return {name: files for name, files in found.items() if files}


def _images(folder: Path, pattern: str) -> list[Path]:
    return sorted(
        file
        for file in folder.glob(pattern)
        if _EXTENSIONS.fullmatch(file.suffix)
        and file.is_file()
        and not any(map(_is_hidden, file.relative_to(folder).parts))
    )


def _folders(parent: Path) -> list[Path]:
    folders = [path for path in parent.glob("*") if path.is_dir() and not _is_hidden(path.name)]
    return sorted(folders, key=lambda folder: naturally(folder.name))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__"))


def naturally(name: str) -> str:
    """A sort key that puts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
