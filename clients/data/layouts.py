"""Works out from a folder's layout which split, client and class each image file belongs to."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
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
        nested = [file for child in self.folders for file in child.all_images]
        return sorted(self.images + nested, key=lambda file: file.parts)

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
        self._settle_eval_splits()

    @property
    def remarks(self) -> list[str]:
        remarks = []
        for why, files in self.skipped.items():
            if files:
                noun = "file" if len(files) == 1 else "files"
                shown = listed((printable(file.relative_to(self.root)) for file in files), 3)
                remarks.append(f"Skipped {len(files):,} {noun} ({why}): {shown}.")
        return remarks

    def _settle_eval_splits(self) -> None:
        """A split called `eval` takes the place of a missing validation or test split."""
        role = role_of_eval({found.split for found in self.classes})
        settled = []
        for found in self.classes:
            if found.split != "eval":
                settled.append(found)
            elif role:
                settled.append(replace(found, split=role))
            else:
                self.skipped["in an eval split beside val and test"] += found.folder.all_images
        self.classes = settled

    def _descend(self, folder: Folder, split: str | None, client: str | None) -> None:
        """Find the class folders under `folder`. Folders above may have named a split or client."""
        self.skipped["not in a class's folder"] += folder.images
        sites = next((c for c in folder.filled if c.path.name.lower() == "clients"), None)
        if sites and (client or not sites.filled):
            sites = None
        splits = {}
        for child in folder.filled:
            named = split_named(child.path.name)
            if named and child.filled and split in (None, named):
                splits[child.path] = named
        rest = [c for c in folder.folders if c is not sites and c.path not in splits]
        if sites:
            self._descend_into_sites(sites, split)
        for child in folder.filled:
            if sites and splits.get(child.path) == "train":
                self.skipped["belongs to no client"] += child.all_images
            elif child.path in splits:
                self._descend(child, splits[child.path], client)
        # Unpacking an archive often makes one extra folder around everything.
        is_wrapper = len(rest) == 1 and rest[0].filled and not rest[0].images
        if sites or (split or "train") in splits.values():
            for child in rest:
                self.skipped["outside the folders of splits and clients"] += child.all_images
        elif is_wrapper and not (split or client or splits):
            self._descend(rest[0], None, None)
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
        unlabelled = [folder for folder in folders if _looks_unlabelled(folder)]
        # One of only two folders may well be a class, such as `test` beside `control`.
        if unlabelled and (len(folders) > 2 or len(splits) > 1):
            raise DataError(
                f"{unlabelled[0].path} looks like a split, but its images are in no class's "
                f"folder. Sort them, move it out, or rename it if it is a class. {LAYOUTS}"
            )
        inner: Counter[str] = Counter()
        for folder in folders:
            if not folder.images:
                inner.update(folded(child.path.name) for child in folder.filled)
        repeats = len(inner) > 1 and max(inner.values()) > 1
        if not self.subfolders and (repeats or any(map(split_named, inner))):
            raise DataError(
                f"in {parent.path}, the classes could be {listed(f.path.name for f in folders)} "
                f"or the folders inside those: {listed(map(printable, inner))}. If it is the "
                f"former, set data.subfolders: true. {LAYOUTS}"
            )


def _looks_unlabelled(folder: Folder) -> bool:
    """Whether the folder holds images directly, under a name that suggests a split."""
    name = folder.path.name.lower()
    # These also name classes: `train` may be a vehicle, and `valid` the opposite of `invalid`.
    if not folder.images or name in ("train", "valid", "dev"):
        return False
    return name in _UNLABELLED or bool(split_named(folder.path.name))


def _scan(path: Path, above: frozenset[Path]) -> Folder:
    """Read the tree under `path`. `above` holds its parents, so that links cannot form a loop."""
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
    """Remove and return masks: `a_mask.png` beside `a.png`, or masks/ beside images/."""
    stems = {file.stem for file in folder.images}
    images, masks = [], []
    for file in folder.images:
        match = _MASK.fullmatch(file.stem)
        if match and match[1] in stems:
            masks.append(file)
        else:
            images.append(file)
    folder.images[:] = images
    named = {child.path.name.lower(): child for child in folder.folders}
    if "images" in named and "masks" in named:
        folder.folders.remove(named["masks"])
        masks += named["masks"].all_images
    return masks + [file for child in folder.folders for file in _take_out_masks(child)]


def _holds_runs(path: Path) -> bool:
    """Whether this is Hedgerow's own output, whose figures would otherwise become a class."""
    homes = list(path.iterdir()) if path.name == "runs" else [path]
    return any(
        (home / "sweep.json").exists()
        or ((home / "config.yaml").exists() and (home / "summary.json").exists())
        for home in homes
        if os.access(home, os.X_OK)
    )
