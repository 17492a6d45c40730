"""The settings that decide how a data set is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clients.data.examples import Ranges
from clients.data.reading import Reading


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    folder: Path = Path()
    """Where named data sets are kept."""
    size: int | None = None
    sides: tuple[int, int] | None = None
    """The height and width of a run's images, for a site that joins it."""
    ranges: Ranges | None = None
    """If None, the ranges are found from the images."""
    subfolders: bool = False
    label: str | None = None
    client: str | None = None
    image: str | None = None
    subset: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    group: str | None = None
    time: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    reading: Reading | None = None
    """How a run has read its table already. If None, that is worked out from the cells."""
    is_whole: bool = True
    """False for one site's part of a federation's data, which may lack splits and classes."""
