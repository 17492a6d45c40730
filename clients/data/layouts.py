"""Works out from a folder's layout which split, client and class each image file belongs to."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from clients.data.image_files import EXTENSIONS
from clients.data.names import (
    folded,
    listed,
    naturally,
    printable,
    refuse_if_not_text,
    role_of_eval,
    split_named,
)
from clients.errors import DataError

LAYOUTS = """Images go in one of these layouts:
  CLASS/*.png
  train/CLASS/*.png, with any of val/CLASS/ and test/CLASS/
  clients/NAME/CLASS/*.png, with any of val/CLASS/ and test/CLASS/
  clients/NAME/train/CLASS/*.png, with any of clients/NAME/val/ and clients/NAME/test/"""

_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir"}
_MASK = re.compile(r"(.+?)[_ -](mask|seg|segmentation)(_\d+)?", re.IGNORECASE)
_UNLABELLED = {"unlabeled", "unlabelled"}


@dataclass(frozen=True)
class Folder:
    path: Path
    images: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    folders: list["Folder"] = field(default_factory=list)

    @cached_property
    def all_images(self) -> list[Path]:
        return sorted(
            [*self.images, *(f for child in self.folders for f in child.all_images)],
            key=lambda file: file.parts,
        )

    @property
    def all_others(self) -> list[Path]:
        return [*self.others, *(file for child in self.folders for file in child.all_others)]

    @property
    def filled(self) -> list["Folder"]:
        """The subfolders that hold images."""
        return [child for child in self.folders if child.all_images]


@dataclass(frozen=True)
class ClassFolder:
    folder: Folder
    split: str
    client: str | None


class FolderLayout:
    def __init__(self, root: Path, subfolders: bool = False) -> None:
        """With `subfolders`, folders inside a class's folder are never taken for classes."""
        self.root, self.subfolders = root, subfolders
        self.classes: list[ClassFolder] = []
        self.clients: list[str] = []
        tree = _scan(root, frozenset())
        self.skipped: dict[str, list[Path]] = defaultdict(list)
        for file in tree.all_others:
            why = "not an image that Hedgerow reads" if file.exists() else "a link to nothing"
            self.skipped[why].append(file)
        self.skipped["a mask of another image"] = _take_out_masks(tree)
        self._descend(tree, None, None)
        role = role_of_eval({found.split for found in self.classes})
        for position, found in enumerate(self.classes):
            if found.split == "eval" and role:
                self.classes[position] = replace(found, split=role)
            elif found.split == "eval":
                self.skipped["in an eval split beside val and test"] += found.folder.all_images
        self.classes = [found for found in self.classes if found.split != "eval"]

    @property
    def remarks(self) -> list[str]:
        return [
            f"Skipped {len(files):,} file{'s' * (len(files) > 1)} ({why}): "
            f"{listed((printable(file.relative_to(self.root)) for file in files), 3)}."
            for why, files in self.skipped.items()
            if files
        ]

    def _descend(self, folder: Folder, split: str | None, client: str | None) -> None:
        self.skipped["not in a class's folder"] += folder.images
        sites = next((c for c in folder.filled if c.path.name.lower() == "clients"), None)
        if sites and (client or not sites.filled):
            sites = None
        splits = {
            child.path: named
            for child in folder.filled
            if child.filled and (named := split_named(child.path.name)) and split in (None, named)
        }
        rest = [c for c in folder.folders if c is not sites and c.path not in splits]
        if sites:
            self._descend_into_sites(sites, split)
        for child in folder.filled:
            if sites and splits.get(child.path) == "train":
                self.skipped["belongs to no client"] += child.all_images
            elif child.path in splits:
                self._descend(child, splits[child.path], client)
        if sites or (split or "train") in splits.values():
            for child in rest:
                self.skipped["outside the folders of splits and clients"] += child.all_images
        elif (
            len(rest) == 1 and rest[0].filled and not (split or client or splits or rest[0].images)
        ):
            self._descend(rest[0], None, None)  # the one folder that unpacking an archive makes
        else:
            self._refuse_if_not_classes(folder, rest)
            self.classes += [ClassFolder(child, split or "train", client) for child in rest]

    def _descend_into_sites(self, sites: Folder, split: str | None) -> None:
        self.skipped["belongs to no client"] += sites.images
        for site in sites.folders:
            refuse_if_not_text(site.path)
            if split in (None, "train") and site.path.name not in self.clients:
                self.clients.append(site.path.name)
            self._descend(site, split, site.path.name)

    def _refuse_if_not_classes(self, parent: Folder, folders: list[Folder]) -> None:
        for folder in folders:
            refuse_if_not_text(folder.path)
        splits = [folder for folder in folders if split_named(folder.path.name)]
        # `train` may be a vehicle, `valid` the twin of `invalid`, and `test` that of `control`.
        unlabelled = [
            folder
            for folder in folders
            if folder.images
            and (name := folder.path.name.lower()) not in ("train", "valid", "dev")
            and (name in _UNLABELLED or folder in splits)
        ]
        if unlabelled and (len(folders) > 2 or len(splits) > 1):
            raise DataError(
                f"{unlabelled[0].path} looks like a split, but its images are in no class's "
                f"folder. Sort them, move it out, or rename it if it is a class. {LAYOUTS}"
            )
        inner = Counter(
            folded(child.path.name) for f in folders if not f.images for child in f.filled
        )
        repeats = len(inner) > 1 and max(inner.values()) > 1
        if not self.subfolders and (repeats or any(map(split_named, inner))):
            raise DataError(
                f"in {parent.path}, the classes could be {listed(f.path.name for f in folders)} "
                f"or the folders inside those: {listed(map(printable, inner))}. If it is the "
                f"former, set data.subfolders: true. {LAYOUTS}"
            )


def _scan(path: Path, above: frozenset[Path]) -> Folder:
    folder, above = Folder(path), above | {path.resolve()}
    try:
        entries = sorted(os.scandir(path), key=lambda entry: naturally(entry.name))
    except OSError as error:
        raise DataError(f"cannot read {printable(path)}: {error.strerror}") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
            continue
        child = path / entry.name
        if EXTENSIONS.fullmatch(child.suffix) and entry.is_file():
            folder.images.append(child)
        elif not child.is_dir():
            folder.others.append(child)
        elif child.resolve() not in above and not _holds_runs(child):
            folder.folders.append(_scan(child, above))
    return folder


def _take_out_masks(folder: Folder) -> list[Path]:
    """Medical sets keep them beside the images: `a_mask.png` by `a.png`, or masks/ by images/."""
    stems = {file.stem for file in folder.images}
    masks = [f for f in folder.images if (m := _MASK.fullmatch(f.stem)) and m[1] in stems]
    folder.images[:] = filterfalse(set(masks).__contains__, folder.images)
    named = {child.path.name.lower(): child for child in folder.folders}
    if "images" in named and "masks" in named:
        folder.folders.remove(named["masks"])
        masks += named["masks"].all_images
    return masks + [file for child in folder.folders for file in _take_out_masks(child)]


def _holds_runs(path: Path) -> bool:
    """Hedgerow's own output, whose figures would otherwise become a class."""
    homes = list(path.iterdir()) if path.name == "runs" else [path]
    return any(
        (home / "sweep.json").exists()
        or ((home / "config.yaml").exists() and (home / "summary.json").exists())
        for home in homes
        if os.access(home, os.X_OK)
    )
