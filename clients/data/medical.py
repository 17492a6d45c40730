"""The MedMNIST collection, by the metadata, download and checksums of its own package."""

import hashlib

from clients.data.examples import DataSet
from clients.data.names import listed
from clients.data.npz import read_npz
from clients.data.options import ReadOptions
from clients.data.sources import download_failed
from clients.errors import DataError

SIDES = (28, 64, 128, 224)
_IMAGES = "path chest derma oct pneumonia retina breast blood tissue organa organc organs"
_VOLUMES = "organ nodule adrenal fracture vessel synapse"


def catalogue() -> list[str]:
    """Name the sets in `medmnist.INFO`. Every run asks, and importing that takes seconds."""
    images = [f"{name}mnist" for name in _IMAGES.split()]
    volumes = [f"{name}mnist3d" for name in _VOLUMES.split()]
    return images + volumes


def obstacle(flag: str) -> str | None:
    """Return why Hedgerow cannot train on this set, or None if it can."""
    if flag.endswith("3d"):
        return f"{flag} holds 3D volumes, and Hedgerow's models take 2D images"
    if flag == "chestmnist":
        return f"{flag} is multi-label, and Hedgerow needs one label for each image"
    return None


def official_side(options: ReadOptions) -> int:
    """Choose the side that `subset` names, or the smallest that is at least `size`."""
    if options.subset and options.subset not in map(str, SIDES):
        raise DataError(f"data.subset: MedMNIST's files have the sides {listed(SIDES)}")
    wanted = int(options.subset or options.size or 0)
    if wanted < SIDES[1]:
        return SIDES[0]  # below 64, the smallest file is enlarged
    return next((side for side in SIDES if side >= wanted), SIDES[-1])


def read_medmnist(flag: str, options: ReadOptions) -> DataSet:
    if reason := obstacle(flag):
        raise DataError(reason)
    folder, side = options.folder, official_side(options)
    import medmnist

    info = medmnist.INFO[flag]
    suffix = "" if side == SIDES[0] else f"_{side}"
    file, md5 = folder / f"{flag}{suffix}.npz", info[f"MD5{suffix}"]
    if not file.exists():
        file = folder / "medmnist" / file.name
    if not file.exists():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            source = getattr(medmnist, info["python_class"])
            source("test", root=str(file.parent), download=True, size=side)
        except (RuntimeError, OSError) as error:
            other = " data.subset: 28 enlarges the small file instead." if suffix else ""
            raise DataError(f"{download_failed(flag, file, error)}{other}") from error
    with file.open("rb") as stream:
        found = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False))
    if found.hexdigest() != md5:
        raise DataError(
            f"{file} is cut off or altered: its MD5 is not the official {md5}. Delete it "
            "to download it again, or give its path as data.name to use it as it is."
        )
    return read_npz([file], options, list(info["label"].values()))
