"""A config's data, split and shared out. The same config always gives the same federation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from clients.data.examples import DataSet, Examples, Indices, join
from clients.data.images import ImageSpec, refuse_if_too_large
from clients.data.names import listed
from clients.data.outliers import add_outliers
from clients.data.splits import Splits, hold_out_local_test, split
from clients.errors import DataError
from clients.seeds import derive
from clients.specs import ArraySpec, InputSpec
from clients.tables.mismatches import Mismatch, mismatches_by_client
from clients.tables.spec import TableSpec
from clients.tasks.base import Task
from fl_app.config.names import flower_app, task_kind
from fl_app.config.schema import Config
from fl_app.errors import InputError, blaming
from fl_app.experiment.builders import partition
from fl_app.experiment.hierarchy import Hierarchy, build_hierarchy, share_of
from fl_app.experiment.sources import read_outliers, read_resized, read_source
from fl_app.experiment.warm_start import earlier_encoding


@dataclass(frozen=True, kw_only=True)
class Federation:
    source: DataSet
    task: Task
    splits: Splits
    rows: Sequence[Indices]
    """Where each client's clean examples are in the source. Its outliers follow those."""
    shares: Sequence[Examples]
    local_tests: Mapping[int, Examples]
    hierarchy: Hierarchy
    outliers: DataSet | None
    """The data set that outliers were drawn from."""

    @property
    def outlier_remarks(self) -> list[str]:
        return [f"Outliers: {remark}" for remark in self.outliers.remarks] if self.outliers else []

    @cached_property
    def mismatches(self) -> dict[int, list[Mismatch]]:
        """The clients whose table has other spellings or units than the rest."""
        return mismatches_by_client(self.source)


def spec_for(source: DataSet, config: Config) -> InputSpec:
    """The input spec of images or arrays. A table's comes from `table_spec`."""
    first, data = [*source.parts, source.train][0], config.data
    shape, size = first.shape, data.size
    if first.are_images:
        shape = (shape[0], size, size) if size else shape
        return ImageSpec(shape=shape, ranges=dict(source.ranges))
    _refuse_image_settings(config)
    return ArraySpec(shape=shape)


def table_spec(
    config: Config,
    source: DataSet,
    validation: Examples,
    earlier: TableSpec | None,
    *,
    is_whole: bool = True,
) -> TableSpec:
    """The `earlier` spec that the weights were trained with, or else one fitted on `validation`."""
    _refuse_image_settings(config)
    if earlier and source.unused_columns:
        raise InputError(
            f"model.weights: that model does not read {listed(source.unused_columns)}. Start "
            "without it to learn from these columns, or add them to data.drop"
        )
    at_hand = join(source.parts).inputs
    with blaming("data.validation"):
        return earlier or TableSpec.fit(
            validation.inputs, at_hand, source.reading, is_whole=is_whole
        )


def _refuse_image_settings(config: Config) -> None:
    settings = {
        **{f"data.{key}": getattr(config.data, key) for key in ("size", "range", "mean", "std")},
        "training.augment": config.training.augment,
        **{f"model.{key}": getattr(config.model, key, None) for key in ("input_size", "backbone")},
    }
    for key, value in settings.items():
        if value:
            raise InputError(f"{key}: is for images, and the data has none")


def split_data(
    config: Config, encoding: TableSpec | None = None
) -> tuple[DataSet, InputSpec, Splits]:
    """`encoding` is the one that a stored run on a table began with."""
    data, encoding = config.data, encoding or earlier_encoding(config.model)
    source = read_source(data, encoding.reading if encoding else None)
    kind = task_kind(config)
    if not kind.has_data:
        nothing = dict.fromkeys(("train", "scoring", "tuning", "test"), source.train)
        return source, spec_for(source, config), Splits(pool=np.arange(0), **nothing)
    with blaming("data"):
        kind.check(source, str(data.name))
        resized = source
        if source.train.are_images and not data.limit:
            # Resizing before the split lets all the seeds of a sweep share the result.
            spec = spec_for(source, config)
            assert isinstance(spec, ImageSpec)
            refuse_if_too_large(sum(map(len, source.parts)), spec.shape)
            resized = read_resized(data, spec)
        splits = split(resized, config.seed, data.validation, data.scoring, data.limit)
        if source.train.are_rows:
            spec = table_spec(config, source, splits.scoring, encoding)
        else:
            spec = spec_for(source, config)
        if isinstance(spec, ImageSpec):
            refuse_if_too_large(
                len(splits.pool) + splits.validation_count + len(splits.test), spec.shape
            )
        return source, spec, splits.encoded(spec.encode)


def federate(config: Config, encoding: TableSpec | None = None) -> Federation:
    source, spec, splits = split_data(config, encoding)
    with blaming("data.partition"):
        rows = _share_out(config, source, splits.pool)
    held = {}
    if share := config.data.local_test:
        for n, own in enumerate(rows):
            rows[n], held[n] = hold_out_local_test(source, own, share, config.seed, n)
    parts = [*rows, *held.values()]
    with blaming("data"):
        encoded = spec.encode(splits.train[np.concatenate(parts)]).shared()
    pieces = [encoded[start:end] for start, end in pairwise(np.cumsum([0, *map(len, parts)]))]
    shares, tests = pieces[: len(rows)], pieces[len(rows) :]
    hierarchy = build_hierarchy(config, shares, len(source.classes))
    if source.owners is not None and not flower_app(config.client):
        hierarchy = hierarchy.model_copy(update={"names": dict(enumerate(source.clients))})
    if (foreign := read_outliers(config)) and (outliers := config.outliers):
        rng = derive(config.seed, "outliers")
        affected = rng.permutation(len(shares))[: share_of(len(shares), outliers.clients)]
        with blaming("outliers"):
            shares = add_outliers(
                shares,
                affected.tolist(),
                foreign.train,
                ratio=outliers.ratio,
                labels=outliers.labels,
                classes=len(source.classes),
                encode=spec.encode,
                rng=rng,
            )
    return Federation(
        source=source,
        task=task_kind(config).of(source, spec),
        splits=splits,
        rows=rows,
        shares=shares,
        local_tests={client: test for client, test in enumerate(tests) if test},
        hierarchy=hierarchy,
        outliers=foreign,
    )


def _share_out(config: Config, source: DataSet, pool: Indices) -> list[Indices]:
    count = config.topology.clients
    if flower_app(config.client):  # which brings its own data
        return [pool[:0]] * count
    if source.owners is None:
        parts = _partitioned(config, source, pool)
    elif len(source.clients) == count:
        parts = [np.flatnonzero(source.owners[pool] == client) for client in range(count)]
    else:
        raise DataError(
            f"the data has {len(source.clients)} clients, but topology.clients is {count}"
        )
    if empty := [client for client, part in enumerate(parts) if not len(part)]:
        name = repr(source.clients[empty[0]]) if source.clients else empty[0]
        raise DataError(f"client {name} is left with no examples")
    return [pool[part] for part in parts]


def _partitioned(config: Config, source: DataSet, pool: Indices) -> list[Indices]:
    """Each client's positions in `pool`. A group goes to one client, whole."""
    section, count = config.data.partition, config.topology.clients
    labels, rng = source.train.labels[pool], derive(config.seed, "partition")
    if source.groups is None:
        return partition(section, labels, count, rng)
    _, first_rows, groups = np.unique(source.groups[pool], return_index=True, return_inverse=True)
    if count > len(first_rows):
        raise DataError(f"{len(first_rows)} groups are too few for topology.clients: {count}")
    parts = partition(section, labels[first_rows], count, rng)
    return [np.flatnonzero(np.isin(groups, part)) for part in parts]
