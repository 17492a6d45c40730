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
from clients.data.reading import Reading
from clients.data.splits import Splits, divide_validation, hold_out_local_test, stratified_order
from clients.seeds import derive
from clients.specs import InputSpec, no_examples
from clients.tables.mismatches import Mismatch, mismatch_remark, mismatches
from clients.tables.spec import TableSpec
from fl_app.config.names import flower_app, task_kind
from fl_app.config.schema import Config
from fl_app.deploy.bundle import Bundle, Participant
from fl_app.deploy.refusals import UnknownClassesError
from fl_app.errors import InputError, blaming
from fl_app.experiment.data import federate, spec_for, split_data, table_spec
from fl_app.experiment.sources import read_data, read_options
from fl_app.experiment.warm_start import earlier_encoding

log = logging.getLogger("hedgerow")


@dataclass(frozen=True)
class LocalData:
    bundle: Bundle
    participant: Participant
    config: Config
    serves_real_run: bool = False
    """As told by the global server. An edge without validation files cannot tell by itself."""

    @property
    def needs_examples(self) -> bool:
        if self.participant.role == "client":
            return not flower_app(self.config.client)
        if self.participant.above:  # an edge
            return self.config.data.validation > 0
        return task_kind(self.config).has_data

    @property
    def node_config(self) -> dict[str, str]:
        """For a ClientApp, which reads its own files."""
        path = self.participant.paths.get("data")
        return {"data-path": str(self.bundle.own(path))} if path else {}

    @property
    def is_real(self) -> bool:
        """Whether real data is at stake. A ClientApp's always is, since it reads its own files.

        The server's word can only add to this. It cannot turn a real site into a rehearsal.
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

    def read(self, kind: str, spec: InputSpec | Reading | None = None) -> DataSet | None:
        """The files that the bundle names, read as the run's `spec` says."""
        if kind not in self.participant.paths:
            return None
        reading = spec.reading if isinstance(spec, TableSpec) else spec
        options = read_options(self.config.data, reading if isinstance(reading, Reading) else None)
        options = replace(options, is_whole=False)
        if isinstance(spec, ImageSpec):
            options = replace(options, ranges=spec.ranges, sides=(spec.shape[1], spec.shape[2]))
        with blaming(kind):
            return read_data(str(self.bundle.own(self.participant.paths[kind])), options)

    def read_with_remarks(self, kind: str, spec: InputSpec) -> DataSet | None:
        """As `read`, and log what was skipped, or is unlike the run's data."""
        source = self.read(kind, spec)
        for remark in source.remarks if source else ():
            log.info("Note on its %s: %s", kind, remark)
        if found := self.mismatches(kind, spec):
            log.info("%s", mismatch_remark(self.participant.name, found))
        return source

    def mismatches(self, kind: str, spec: InputSpec) -> list[Mismatch]:
        if not isinstance(spec, TableSpec) or not (source := self.read(kind, spec)):
            return []
        with blaming(kind):
            return mismatches(spec, _part(source, kind).inputs)

    def validation_checksum(self, spec: InputSpec) -> int | None:
        source = self.read("validation", spec) if self.config.data.validation else None
        return source.checksum if source else None

    def refuse_to_mix(self, is_rehearsal: bool) -> None:
        """Refuse real data in a rehearsal, and a rehearsal's data in a real run."""
        if not self.needs_examples:
            return
        if is_rehearsal and self.participant.paths:
            raise InputError("the global server only rehearses, but this bundle names real data")
        if not is_rehearsal and not self.participant.paths:
            raise InputError(
                "the global server has real data, but this bundle names none. Give every site "
                "its paths in the federation file"
            )

    def of_server(self, encoding: TableSpec | None = None) -> tuple[DataSet, InputSpec, Splits]:
        """`encoding` is the one that a stored run on a table began with."""
        encoding = encoding or earlier_encoding(self.config.model)
        if (source := self.read("test", encoding)) is None:
            source, spec, splits = split_data(self.config, encoding)
            test = splits.test
        else:
            if source.parts[0].are_rows:
                spec = self._table_spec(source, encoding)
            else:
                spec = spec_for(source, self.config)
            with blaming("test"):
                test = spec.encode(_part(source, "test"))
        held = self.validation(source.classes, spec)
        return source, spec, Splits(pool=np.arange(0), test=test, **held)

    def validation(self, classes: Sequence[str], spec: InputSpec) -> dict[str, Examples]:
        """The examples for `scoring`, and those left for `tuning`."""
        data = self.config.data
        if not data.validation:
            return divide_validation(no_examples(spec), None)
        if (source := self.read_with_remarks("validation", spec)) is None:
            self._refuse_missing_path("validation")
            source, _, splits = split_data(self.config)
            splits = splits.encoded(lambda part: _aligned(part, source, classes, spec))
            return {"scoring": splits.scoring, "tuning": splits.tuning}
        return divide_validation(
            _aligned(self._shuffled(source), source, classes, spec), data.scoring
        )

    def of_client(
        self, classes: Sequence[str], spec: InputSpec
    ) -> tuple[Examples, Examples | None, list[str]]:
        """Its training examples, its local test, and each training example's file or row."""
        config, number = self.config, self.participant.number or 0
        if not self.needs_examples:
            return no_examples(spec), None, []
        if source := self.read_with_remarks("data", spec):
            own = _aligned(_part(source, "data"), source, classes, spec)
            for setting, found in (("group", source.groups), ("time", source.times)):
                if (column := getattr(config.data, setting)) and found is None:
                    raise InputError(f"data.{setting}: its table has no column {column!r}")
            kept, tested = hold_out_local_test(
                source, np.arange(len(own)), config.data.local_test, config.seed, number
            )
            names = [source.files[row] if source.files else str(row) for row in kept.tolist()]
            training = own[kept] if len(tested) else own  # which spares a copy
            return training, own[tested], names
        self._refuse_missing_path("data")
        # A client that joined a rehearsal later has a number beyond the configured count. It takes
        # its share from a federation that is just large enough.
        topology = config.topology.model_copy(
            update={"clients": max(config.topology.clients, number + 1)}
        )
        federation = federate(config.model_copy(update={"topology": topology}))
        share, test = federation.shares[number], federation.local_tests.get(number)
        align = partial(_aligned, source=federation.source, classes=classes, spec=spec)
        return align(share), test and align(test), []

    def _table_spec(self, test: DataSet, earlier: TableSpec | None) -> TableSpec:
        data, tested = self.config.data, _part(test, "test")
        own = self.read("validation", test.reading) if data.validation else None
        validation = self._shuffled(own) if own else tested[:0]
        at_hand = replace(test, train=validation, validation=None, test=tested)
        return table_spec(self.config, at_hand, validation[: data.scoring], earlier, is_whole=False)

    def _shuffled(self, source: DataSet) -> Examples:
        held = _part(source, "validation")
        return held[stratified_order(held.labels, derive(self.config.seed, "split"))]

    def _refuse_missing_path(self, kind: str) -> None:
        """A site with files of its own must never fall back on a rehearsal's data set."""
        if self.participant.paths:
            raise InputError(
                f"{self.participant.name} has no `{kind}` path, which this experiment needs. "
                "Add it to the federation file"
            )


def _part(source: DataSet, kind: str) -> Examples:
    """The split of that name. A lone file counts as a training split, whatever it is for."""
    named = {"test": source.test, "validation": source.validation}.get(kind)
    if not (part := named or source.train):
        raise InputError(f"{kind}: its files have no {'train' if kind == 'data' else kind} split")
    return part


def _aligned(part: Examples, source: DataSet, classes: Sequence[str], spec: InputSpec) -> Examples:
    """Encoded by `spec`, with labels that are positions in the global server's `classes`."""
    numbers = [position_of(name, classes) for name in source.classes]
    counts = np.bincount(part.labels, minlength=len(numbers)).tolist()
    held = zip(source.classes, numbers, counts, strict=True)
    unknown = Counter({name: count for name, number, count in held if count and number is None})
    if unknown:
        raise UnknownClassesError(unknown, len(source.classes), classes)
    # A class that no example has may be unknown. Its 0 is never looked up.
    labels = np.array([number or 0 for number in numbers], np.int64)[part.labels]
    if part.stored.dtype == np.float32:  # a rehearsal's examples are encoded already
        return Examples(part.inputs, labels, groups=part.groups)
    with blaming():
        return spec.encode(Examples(part.inputs, labels))
