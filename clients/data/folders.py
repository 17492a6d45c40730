"""Images in folders: by class, by split and class, or by client and class."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

import joblib
import numpy as np
from joblib.externals.loky import get_reusable_executor

from clients.data.examples import DataSet, Examples, Images
from clients.data.image_files import Survey, common_form, opened, read_image
from clients.data.images import ImageSpec, gathered, refuse_if_too_large
from clients.data.layouts import LAYOUTS, ClassFolder, FolderLayout
from clients.data.names import listed, merge_remarks, naturally, printable, tidy, unify
from clients.data.options import ReadOptions
from clients.errors import DataError
from clients.progress import tracked

Result = TypeVar("Result")

_BATCH = 64
_SECONDS_WORTH_SHARING = 6
"""Less work than this stays in one process, because each new one spends seconds on imports."""


def read_folder(root: Path, options: ReadOptions) -> DataSet:
    layout = FolderLayout(root, options.subfolders)
    names = _class_names(layout)
    found = [each for each in layout.classes if each.folder.all_images]
    classes = sorted({names[each.folder.path.name] for each in found}, key=naturally)
    by_split = {
        split: [each for each in found if each.split == split]
        for split in ("train", "validation", "test")
    }
    _refuse_gaps(layout, names, by_split["train"], options.is_whole)

    files = [file for part in by_split.values() for each in part for file in each.folder.all_images]
    spec, remarks = common_form(_surveys(files), options.sides or options.size, options.ranges)
    refuse_if_too_large(len(files), spec.shape)
    channels, height, width = spec.shape
    pieces = _in_parallel(partial(_decode, spec=spec), files, "Reading")
    pixels = gathered(pieces, (len(files), height, width, channels))
    # Slicing `Examples` keeps the splits in one shared file. They get their labels below.
    images = Examples(pixels, np.arange(len(files)))

    splits, start = {}, 0
    for split, part in by_split.items():
        numbers = [classes.index(names[each.folder.path.name]) for each in part]
        labels = _for_each_file(part, numbers)
        own = images[start : start + len(labels)]
        splits[split] = Examples(own.stored, labels, own.rows)
        start += len(labels)
    train, owners = by_split["train"], None
    if layout.clients:
        owners = _for_each_file(train, [layout.clients.index(each.client or "") for each in train])
    if nested := [each.folder.filled[0].path for each in found if each.folder.filled]:
        shown = listed((printable(path.relative_to(root)) for path in nested), 3)
        remarks.append(f"Images in subfolders count for the class above them, as in {shown}.")
    return DataSet(
        train=splits["train"],
        validation=splits["validation"] or None,
        test=splits["test"] or None,
        classes=classes,
        files=[printable(file.relative_to(root)) for file in files[: len(splits["train"])]],
        owners=owners,
        clients=list(map(tidy, layout.clients)),
        ranges=spec.ranges,
        remarks=[*layout.remarks, *merge_remarks(names, "class"), *remarks],
    )


def sizes_in_folder(root: Path, options: ReadOptions) -> set[tuple[int, ...]]:
    """Return the distinct widths and heights of the folder's images."""
    layout = FolderLayout(root, options.subfolders)
    files = tuple(file for each in layout.classes for file in each.folder.all_images)
    return _sizes(files, tuple(file.stat().st_mtime_ns for file in files))


@lru_cache(maxsize=4)
def _sizes(files: tuple[Path, ...], changed_at: tuple[int, ...]) -> set[tuple[int, ...]]:
    """Every run of a sweep asks, so this is cached. A changed file changes `changed_at`."""
    return {size for survey in _surveys(list(files)) for size in survey.sizes}


def _class_names(layout: FolderLayout) -> dict[str, str]:
    paths = [each.folder.path for each in layout.classes]
    # If folders such as `a` and `A` stand side by side, the classes are letters and case matters.
    letters = {path for path in paths if len(path.name) == 1 and path.name.isalpha()}
    cased = [path for path in letters if path.name != path.name.swapcase()]
    has_both = any(path.with_name(path.name.swapcase()) in letters for path in cased)
    return unify((path.name for path in paths), letters_keep_case=has_both)


def _refuse_gaps(
    layout: FolderLayout, names: dict[str, str], train: Sequence[ClassFolder], is_whole: bool
) -> None:
    filled = [each for each in layout.classes if each.folder.all_images]
    if not (train if is_whole else filled):
        skipped = "".join(f"{remark} " for remark in layout.remarks)
        raise DataError(
            f"{layout.root} has no training images in class folders. {skipped}{LAYOUTS}"
        )
    trained = {names[each.folder.path.name] for each in train}
    readable = {names[each.folder.path.name] for each in filled}
    for each in layout.classes:
        path, others = each.folder.path, each.folder.all_others
        if names[path.name] not in readable and (others or is_whole):
            held = f"only {listed((printable(f.name) for f in others), 3)}" if others else "nothing"
            raise DataError(
                f"{path} is a class with no image that Hedgerow reads: it holds {held}. Add "
                "images in a common format, such as PNG, or move the folder out"
            )
        if is_whole and names[path.name] not in trained:
            raise DataError(f"{path} is a class with no training images")
    owners = {each.client for each in train}
    if idle := [client for client in layout.clients if client not in owners]:
        raise DataError(f"client {idle[0]!r} has no training images in class folders. {LAYOUTS}")
    if layout.clients and None in owners:
        raise DataError(f"{layout.root} has training images that belong to no client. {LAYOUTS}")


def _in_parallel(
    work: Callable[[list[Path]], Result], files: list[Path], doing: str
) -> Iterable[Result]:
    """Work through the files in batches, and move to other processes if that proves slow."""
    batches = [files[start : start + _BATCH] for start in range(0, len(files), _BATCH)]

    def results() -> Iterator[Result]:
        for done, batch in enumerate(batches):
            began = time.perf_counter()
            yield work(batch)
            seconds_left = (time.perf_counter() - began) * (len(batches) - done)
            # The first batch is no guide, because it also pays for imports.
            if done > 0 and seconds_left > _SECONDS_WORTH_SHARING:
                with joblib.Parallel(-1, return_as="generator") as parallel:
                    yield from parallel(joblib.delayed(work)(each) for each in batches[done + 1 :])
                get_reusable_executor().shutdown()  # idle workers would hold memory for minutes
                return

    return tracked(results(), len(batches), f"{doing} {len(files):,} images")


def _surveys(files: list[Path]) -> list[Survey]:
    return list(_in_parallel(partial(_survey, count=len(files)), files, "Looking at"))


def _survey(files: list[Path], count: int) -> Survey:
    survey = Survey()
    for file in files:
        with opened(file) as picture:
            survey.note(picture, count)
    return survey


def _decode(files: list[Path], spec: ImageSpec) -> Images:
    return np.stack([read_image(file, spec) for file in files])


def _for_each_file(part: Sequence[ClassFolder], numbers: Sequence[int]) -> np.ndarray:
    return np.repeat(np.array(numbers, np.int64), [len(each.folder.all_images) for each in part])
