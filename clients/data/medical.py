"""The MedMNIST collection, by the metadata, download and checksums of its own package."""

import hashlib
import runpy
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from clients.data.examples import DataSet
from clients.data.names import listed
from clients.data.npz import read_npz
from clients.data.options import ReadOptions
from clients.data.sources import download_failed
from clients.errors import DataError

SIDES = (28, 64, 128, 224)


@cache
def catalogue() -> dict[str, Any]:
    """`medmnist.INFO`, without the seconds that the package spends importing torchvision."""
    package = find_spec("medmnist")
    assert package and package.origin
    return runpy.run_path(str(Path(package.origin).with_name("info.py")))["INFO"]


def obstacle(flag: str) -> str | None:
    """Why Hedgerow cannot train on this set, if it cannot."""
    if flag.endswith("3d"):
        return f"{flag} holds 3D volumes, and Hedgerow's models take 2D images"
    if "multi-label" in catalogue()[flag]["task"]:
        return f"{flag} is multi-label, and Hedgerow needs one label for each image"
    return None


def official_side(options: ReadOptions) -> int:
    """The file that `subset` names or, from a `size` of 64, the smallest that is large enough."""
    if options.subset and options.subset not in map(str, SIDES):
        raise DataError(f"data.subset: MedMNIST's files have the sides {listed(SIDES)}")
    wanted = int(options.subset or options.size or 0)
    return SIDES[0] if wanted < SIDES[1] else next((s for s in SIDES if s >= wanted), SIDES[-1])


def read_medmnist(flag: str, options: ReadOptions) -> DataSet:
    if reason := obstacle(flag):
        raise DataError(reason)
    info, folder, side = catalogue()[flag], options.folder, official_side(options)
    suffix = "" if side == SIDES[0] else f"_{side}"
    file, md5 = folder / f"{flag}{suffix}.npz", info[f"MD5{suffix}"]
    if not file.exists():
        file = folder / "medmnist" / file.name
    if not file.exists():
        import medmnist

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
