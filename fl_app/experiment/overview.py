"""What a run is about to do, in a few lines for the terminal, its folder and its report."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from clients.data.examples import Examples
from clients.data.images import contrast_remarks
from clients.data.names import listed
from clients.data.splits import TEST_SHARE, Splits
from clients.tables.mismatches import mismatch_remark
from clients.tables.suspects import suspect_columns
from fl_app.config.schema import Config, Data, Model, Training
from fl_app.experiment.data import Federation
from fl_app.experiment.hierarchy import Hierarchy
from fl_app.experiment.warm_start import notes_in
from fl_app.runs.overview import Overview, tiers_of

_UNDEFENDED = {"fedavg", "weighted-fedavg", "server-momentum", "fedprox", "qfedavg"}
_UNDEFENDED |= {"server-training", "fedavgm", "fedadam", "fedyogi", "fedadagrad"}
_IGNORED_BY_APPS = {"epochs", "steps", "batch_size", "optimizer", "momentum", "weight_decay"}
_MOST_NAMES = 20


def overview_of(config: Config, federation: Federation) -> Overview:
    source, task = federation.source, federation.task
    sizes = [len(rows) for rows in federation.rows]
    facts = task.facts(config.data.name)
    if task.has_data:
        training = f"{sum(sizes):,}" if any(sizes) else "the ClientApp's own"
        facts["Examples"] = f"{training} for training, {held_out_counts(federation.splits)}"
        if held := sum(map(len, federation.local_tests.values())):
            facts["Examples"] += f", {held:,} for the clients' local tests"
    facts |= federation_facts(config, federation.hierarchy)
    if any(sizes):
        facts["Federation"] += f"; {_range_text(sizes)} examples each"
    if config.outliers and config.outliers.data:
        added = [len(share) - size for share, size in zip(federation.shares, sizes, strict=True)]
        facts["Outliers"] = (
            f"SIMULATED: {sum(added):,} examples of {config.outliers.data} are added at "
            f"{np.count_nonzero(added)} clients"
        )
    remarks = [*source.remarks, *federation.outlier_remarks]
    if task.has_data:
        remarks += _data_setting_remarks(config.data, federation)
        remarks += _example_remarks(federation)
    remarks += setting_remarks(config)
    if config.model and config.model.weights:
        earlier = notes_in(config.model.weights).get("classes")
        if earlier and earlier != list(source.classes):
            remarks.append("model.weights has other classes, so its last layer starts afresh.")
    return Overview(facts=facts, remarks=remarks)


def held_out_counts(splits: Splits) -> str:
    validation = f"{splits.validation_count:,} for validation"
    if splits.tuning is not splits.scoring:
        validation += f" ({len(splits.scoring):,} for scoring)"
    return f"{validation}, {len(splits.test):,} for testing"


def federation_facts(config: Config, hierarchy: Hierarchy) -> dict[str, str]:
    members = f"{len(hierarchy.names) or hierarchy.clients:,} clients"
    if hierarchy.names:
        members += f" ({listed(hierarchy.names.values(), 10)})"
    members += f" {tiers_of(len(hierarchy.edges))}"
    if hierarchy.edge_names:
        members += f" ({listed(hierarchy.edge_names, 10)})"
    trained = [_model_facts(config.model)] if config.model else []
    if config.client:
        trained.append(config.client.name)
    at_edges = f"{config.edge.label} at the edges, " if config.edge else ""
    facts = {
        "Federation": members,
        "Training": f"{' by '.join(trained)} for {config.rounds} rounds",
        "Strategies": f"{at_edges}{config.server.label} at the server",
        "Attack": "none is simulated",
    }
    if config.attack and hierarchy.attackers:
        attackers = f"{len(hierarchy.attackers)} of {hierarchy.clients} clients"
        facts["Attack"] = f"SIMULATED {config.attack.name} by {attackers}"
        if hierarchy.compromised:
            facts["Attack"] += f", with {len(hierarchy.compromised)} compromised edges"
    return facts


def _model_facts(model: Model) -> str:
    facts = []
    if model.backbone:
        facts.append(f"on the frozen features of {model.backbone}")
    elif isinstance(model.pretrained, bool):
        facts.append("pretrained" if model.pretrained else "untrained")
    if model.weights:
        facts.append(f"starting from {model.weights}")
    trained = [model.train] if isinstance(model.train, str) else model.train
    if trained and trained != ["all"]:
        facts.append(f"all frozen but {listed(trained)}")
    if model.input_size:
        facts.append(f"at {model.input_size} pixels")
    return f"{model.name} ({', '.join(facts)})" if facts else model.name


def setting_remarks(config: Config) -> Iterator[str]:
    if not config.edge and all(stage.name in _UNDEFENDED for stage in config.server.stages):
        yield f"This flat federation is undefended: {config.server.label} filters no client."
    if config.attack and config.attack.start > config.rounds:
        yield f"The attack never begins: attack.start is past the last round, {config.rounds}."
    if config.outliers and not (config.outliers.data or config.outliers.screen):
        yield "No outliers are added, since outliers.data names no source."
    if config.client and "run_config" in config.client.options:
        usual = Training().model_dump(include=_IGNORED_BY_APPS)
        if changed := [k for k in sorted(usual) if getattr(config.training, k) != usual[k]]:
            yield f"These training settings do not reach the ClientApp: {listed(changed)}."
    elif config.training.steps and config.training.epochs > 1:
        yield "training.epochs is ignored, since training.steps is set."


def _data_setting_remarks(data: Data, federation: Federation) -> Iterator[str]:
    source, splits = federation.source, federation.splits
    path = Path(data.name or "")
    if not path.is_absolute() and path.is_dir() and Path.cwd() != Path(data.dir):
        yield f"{data.name} is the built-in set. For the folder of that name, write ./{data.name}."
    if source.test is None:
        share = f"{TEST_SHARE:.0%}" if source.times is None else f"the latest {TEST_SHARE:.0%}"
        yield f"The data has no test split, so {share} of it is held out as one."
    drawn = []
    if data.validation and not source.validation:
        drawn.append("validation")
    if not source.test:
        drawn.append("test")
    if source.owners is not None and drawn:
        yield (
            f"The {' and '.join(drawn)} examples come from all clients, with any wrong labels that "
            "those have. Splits that you have checked make the defence and the "
            f"{federation.task.metrics.main.name} surer."
        )
    if source.validation and data.validation != Data().validation:
        if data.validation:
            yield "The data's own validation split replaces data.validation."
        else:
            yield "The data's own validation split is unused: data.validation is 0."
    if source.owners is not None and data.partition.name != "iid":
        yield "data.partition is ignored, since the data says whose each example is."
    used = sum(map(len, federation.rows)) + sum(map(len, federation.local_tests.values()))
    if unused := len(splits.pool) - used:
        why = "under this partition"
        if not any(federation.shares):
            why = "since the ClientApp has its own. A larger data.validation puts them to use"
        yield f"{unused:,} training examples went to no client {why}."
    if not any(federation.shares) and source.train.are_images and data.mean is None:
        yield "The servers scale pixels to -2..2. Set data.mean and data.std to the app's own."
    if data.size and data.size > max(source.train.shape[1:]):
        yield f"The images are enlarged from {source.train.shape[2]}x{source.train.shape[1]}."


def _example_remarks(federation: Federation) -> Iterator[str]:
    source, splits = federation.source, federation.splits
    trained = splits.train[np.concatenate(federation.rows)]
    yield from suspect_columns(trained)
    for client, found in islice(federation.mismatches.items(), _MOST_NAMES):
        yield mismatch_remark(source.clients[client], found)
    if (more := len(federation.mismatches) - _MOST_NAMES) > 0:
        yield f"The data of {more:,} more clients is unlike the federation's."
    if trained and trained.are_images:
        yield from contrast_remarks(trained)
    parts = {"training": trained, "validation": splits.scoring, "test": splits.test}
    yield from federation.task.remarks({split: part.labels for split, part in parts.items()})
    yield from _leak_remarks(federation)


def _leak_remarks(federation: Federation) -> Iterator[str]:
    splits = federation.splits
    seen = {row for part in (*federation.shares, splits.scoring) for row in _row_hashes(part)}
    if count := sum(row in seen for row in _row_hashes(splits.test)):
        yield (
            f"{count:,} of the {len(splits.test):,} test examples are also among the training or "
            f"validation examples, which flatters the test {federation.task.metrics.main.name}."
        )


def _row_hashes(examples: Examples) -> Iterator[int]:
    return (hash(row.tobytes()) for piece in examples.pieces() for row in piece.inputs)


def _range_text(values: Sequence[int]) -> str:
    low, high = min(values), max(values)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
