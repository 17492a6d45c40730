"""A deployed participant's images: its own files or, in a rehearsal, its share of a named set."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clients.data.examples import DataSet, Examples, Shape
from clients.data.splits import Splits, stratified_order
from clients.seeds import derive
from fl_app.components import read_data
from fl_app.config.schema import Config
from fl_app.deploy.bundle import Bundle, Participant
from fl_app.errors import InputError, blaming
from fl_app.federation import federate, split_data


@dataclass(frozen=True)
class Holdings:
    bundle: Bundle
    participant: Participant
    config: Config

    def own(self, kind: str) -> DataSet | None:
        """The files that the bundle names. A relative path starts at the bundle."""
        if (path := self.participant.paths.get(kind)) is None:
            return None
        data = self.config.data
        with blaming(kind):
            return read_data(str(self.bundle.path / Path(path).expanduser()), data.dir, data.size)

    def check(self) -> None:
        """Read now what will be needed later, so that a wrong path does not surface mid-run."""
        for kind in self.participant.paths:
            self.own(kind)
        needed = "data" if self.participant.role == "client" else "validation"
        if needed not in self.participant.paths:
            split_data(self.config)

    def of_server(self) -> tuple[DataSet, Splits]:
        if (source := self.own("test")) is None:
            source, splits = split_data(self.config)
            test = splits.test
        else:
            test = source.test or source.train
        scoring, tuning = self.validation(source.classes, test.shape)
        return source, Splits(pool=np.arange(0), scoring=scoring, tuning=tuning, test=test)

    def validation(self, classes: Sequence[str], shape: Shape) -> tuple[Examples, Examples]:
        """The images for scoring, and those left for tuning."""
        data = self.config.data
        if not data.validation:
            nothing = Examples(np.zeros((0, *shape[1:], shape[0]), np.uint8), np.arange(0))
            return nothing, nothing
        if (source := self.own("validation")) is None:
            source, splits = split_data(self.config)
            parts = splits.scoring, splits.tuning
        else:
            held = source.validation or source.train
            held = held[stratified_order(held.labels, derive(self.config.seed, "split"))]
            parts = held[: data.scoring], held[data.scoring :] or held
        scoring, tuning = (_aligned(part, source, classes, shape) for part in parts)
        return scoring, tuning

    def training(self, classes: Sequence[str], shape: Shape) -> Examples:
        if source := self.own("data"):
            return _aligned(source.train, source, classes, shape)
        federation = federate(self.config)
        share = federation.shares[self.participant.number or 0]
        return _aligned(share, federation.source, classes, shape)


def _aligned(part: Examples, source: DataSet, classes: Sequence[str], shape: Shape) -> Examples:
    """Numbered and sized as the global server's, whichever of its classes this site has."""
    names = [source.classes[label] for label in np.unique(part.labels)]
    if unknown := [name for name in names if name not in classes]:
        raise InputError(
            f"class {unknown[0]!r} is not one of the global server's: {', '.join(classes)}"
        )
    numbers = np.array([classes.index(name) if name in classes else -1 for name in source.classes])
    return Examples(part.images, numbers[part.labels]).fitted(shape)
