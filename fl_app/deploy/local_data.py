"""A deployed participant's examples: its own files or, in a rehearsal, its share of a named set."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from clients.data.examples import DataSet, Examples
from clients.data.images import ImageSpec
from clients.data.names import position_of
from clients.data.specs import InputSpec, no_examples
from clients.data.splits import Splits, divide_validation, hold_out_local_test, stratified_order
from clients.seeds import derive
from fl_app.config.names import flower_app
from fl_app.config.schema import Config
from fl_app.deploy.bundle import Bundle, Participant
from fl_app.deploy.refusals import UnknownClassesError
from fl_app.errors import InputError, blaming
from fl_app.experiment.data import federate, spec_for, split_data
from fl_app.experiment.sources import read_data, read_options

log = logging.getLogger("hedgerow")


@dataclass(frozen=True)
class LocalData:
    bundle: Bundle
    participant: Participant
    config: Config
    serves_real_run: bool = False
    """The global server says so. An edge that needs no validation set has no paths to tell by."""

    @property
    def needs_examples(self) -> bool:
        if self.participant.role == "client":
            return not flower_app(self.config.client)
        return (
            self.config.data.validation > 0
            if self.participant.above
            else bool(self.config.data.name)
        )

    @property
    def node_config(self) -> dict[str, str]:
        """For a ClientApp, which reads its own files."""
        path = self.participant.paths.get("data")
        return {"data-path": str(self.bundle.own(path))} if path else {}

    @property
    def is_real(self) -> bool:
        """Whether real data is at stake. A ClientApp's always is, since it reads its own files.

        The server above can make a site real, and can never make a real one a rehearsal.
        """
        return bool(
            self.participant.paths or flower_app(self.config.client) or self.serves_real_run
        )

    @property
    def name(self) -> str | None:
        """What `data.name` is at an edge or a client: its own files, or a rehearsal's data set."""
        paths = self.participant.paths
        if not paths:
            return self.config.data.name
        return str(self.bundle.own(paths.get("data") or paths["validation"]))

    def own(self, kind: str, spec: InputSpec | None = None) -> DataSet | None:
        """The files that the bundle names."""
        source = self._read(kind, spec)
        if source and kind != "test":
            for remark in source.remarks:
                log.info("Note on its %s: %s", kind, remark)
        return source

    def validation_checksum(self) -> int | None:
        source = self._read("validation") if self.config.data.validation else None
        return source.checksum if source else None

    def _read(self, kind: str, spec: InputSpec | None = None) -> DataSet | None:
        if kind not in self.participant.paths:
            return None
        options = replace(read_options(self.config.data), is_whole=False)
        if isinstance(spec, ImageSpec):
            options = replace(options, ranges=spec.ranges)
        with blaming(kind):
            return read_data(str(self.bundle.own(self.participant.paths[kind])), options)

    def refuse_to_mix(self, is_rehearsal: bool) -> None:
        if self.needs_examples and is_rehearsal == bool(self.participant.paths):
            raise InputError(
                "the global server only rehearses, but this bundle names real data"
                if is_rehearsal
                else "the global server has real data, but this bundle names none. Give every site "
                "its paths in the federation file"
            )

    def of_server(self) -> tuple[DataSet, InputSpec, Splits]:
        if (source := self.own("test")) is None:
            source, spec, splits = split_data(self.config)
            test = splits.test
        else:
            own = self.own("validation") if self.config.data.validation else None
            rows = self._shuffled(own)[: self.config.data.scoring] if own else source.train[:0]
            spec = spec_for(source, self.config, rows)
            with blaming("test"):
                test = spec.encode(_part(source, "test"))
        held = self.validation(source.classes, spec)
        return source, spec, Splits(pool=np.arange(0), test=test, **held)

    def validation(self, classes: Sequence[str], spec: InputSpec) -> dict[str, Examples]:
        """The examples for `scoring`, and those left for `tuning`."""
        data = self.config.data
        if not data.validation:
            return divide_validation(no_examples(spec), None)
        if (source := self.own("validation", spec)) is None:
            self._refuse_to_rehearse("validation")
            source, _, splits = split_data(self.config)
            splits = splits.encoded(lambda part: _aligned(part, source, classes, spec))
            return {"scoring": splits.scoring, "tuning": splits.tuning}
        return divide_validation(
            _aligned(self._shuffled(source), source, classes, spec), data.scoring
        )

    def of_client(
        self, classes: Sequence[str], spec: InputSpec
    ) -> tuple[Examples, Examples | None, list[str]]:
        """Its training examples, its local test, and the former's files or rows."""
        config, number = self.config, self.participant.number or 0
        if not self.needs_examples:
            return no_examples(spec), None, []
        if source := self.own("data", spec):
            own = _aligned(_part(source, "data"), source, classes, spec)
            kept, tested = hold_out_local_test(
                own.labels, config.data.local_test, config.seed, number
            )
            names = [source.files[row] if source.files else str(row) for row in kept.tolist()]
            return own[kept] if len(tested) else own, own[tested], names
        self._refuse_to_rehearse("data")
        # One that was added during a rehearsal takes a share of a larger federation's.
        topology = config.topology.model_copy(
            update={"clients": max(config.topology.clients, number + 1)}
        )
        federation = federate(config.model_copy(update={"topology": topology}))
        share, test = federation.shares[number], federation.local_tests.get(number)
        align = partial(_aligned, source=federation.source, classes=classes, spec=spec)
        return align(share), test and align(test), []

    def _shuffled(self, source: DataSet) -> Examples:
        held = _part(source, "validation")
        return held[stratified_order(held.labels, derive(self.config.seed, "split"))]

    def _refuse_to_rehearse(self, kind: str) -> None:
        if self.participant.paths:
            raise InputError(
                f"{self.participant.name} has no `{kind}` path, which this experiment needs. "
                "Add it to the federation file"
            )


def _part(source: DataSet, kind: str) -> Examples:
    """The split of that name, or the only one that the files have."""
    named = {"test": source.test, "validation": source.validation}.get(kind)
    if not (part := named or source.train):
        raise InputError(f"{kind}: its files have no {'train' if kind == 'data' else kind} split")
    return part


def _aligned(part: Examples, source: DataSet, classes: Sequence[str], spec: InputSpec) -> Examples:
    """Numbered and sized as the global server's, whichever of its classes this site has."""
    numbers = [position_of(name, classes) for name in source.classes]
    counts = np.bincount(part.labels, minlength=len(numbers)).tolist()
    held = zip(source.classes, numbers, counts, strict=True)
    if unknown := Counter(
        {name: count for name, number, count in held if count and number is None}
    ):
        raise UnknownClassesError(unknown, len(source.classes), classes)
    labels = np.array([number or 0 for number in numbers], np.int64)[part.labels]
    if part.stored.dtype == np.float32:  # a rehearsal's, which are encoded already
        return Examples(part.inputs, labels)
    with blaming():
        return spec.encode(Examples(part.inputs, labels))
