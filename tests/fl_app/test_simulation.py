"""Whole runs on digits, in this process."""

import errno
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from clients.tasks.classification import auc
from fl_app.config.names import ATTACKS
from fl_app.errors import InputError, RunError
from fl_app.experiment.data import federate
from fl_app.report.study import Run
from fl_app.runs.folder import DECISION_COLUMNS, RunFolder, lock
from fl_app.simulation.in_process import InProcessWorkers
from fl_app.simulation.preflight import preflight
from fl_app.simulation.resources import worker_count
from strategies.logits import softmax
from strategies.registry import STRATEGIES
from tests.support import (
    SMALL,
    assert_close,
    assert_resumes_exactly,
    configured,
    new_run,
    run_here,
    weights_of,
)

LEARNS = "rounds=6 training.epochs=2 topology.clients=10 calibrate=false"


def sha(folder):
    return folder.summary()["weights_sha256"]


def test_three_tiers_of_weighted_fedavg_equal_the_flat_run(simulate):
    shared = "server=weighted-fedavg topology.clients=7 model.batch_norm=true rounds=2"
    tiered = simulate(shared, "edge=weighted-fedavg topology.edges=3")
    flat = simulate(shared, "topology.edges=0")
    tiered, flat = ({k: v for k, v in weights_of(f).items() if v.ndim} for f in (tiered, flat))
    assert_close(tiered, flat, 1e-5)


@pytest.mark.parametrize("tier", ["edge", "server", "flat"])
@pytest.mark.parametrize("name", STRATEGIES.built_in)
def test_every_strategy_runs_at_every_tier_with_batch_norm(simulate, name, tier):
    if (name, tier) == ("fedavgm", "edge"):
        pytest.skip("refused, which test_config checks")
    seat = {"edge": f"edge={name}", "server": f"edge=fedavg server={name} topology.edges=4"}
    key = "edge" if tier == "edge" else "server"
    needed = {
        "dp-adaptive": "noise_multiplier=0.1",
        "dp-fixed": "noise_multiplier=0.1 clipping_norm=1",
    }
    folder = simulate(
        seat.get(tier, f"topology.edges=0 server={name}"),
        *(f"{key}.{option}" for option in needed.get(name.removesuffix("-clipping"), "").split()),
        "rounds=2 model.batch_norm=true attack=none data.limit=400",
    )
    weights = weights_of(folder)
    assert all(record["updated"] for record in folder.rounds())
    assert weights["1.running_var"].min() > 0
    assert (weights["1.num_batches_tracked"].dtype, weights["1.num_batches_tracked"].shape) == (
        np.int64,
        (),
    )


def test_the_records(simulate):
    run = Run(simulate("edge=accuracy-filter topology.edge_rounds=2 topology.participation=0.75"))
    rows = run.decisions
    assert tuple(rows) == DECISION_COLUMNS
    assert rows.groupby("tier").size().to_dict() == {"edge": 3 * 2 * 2 * 3, "server": 3 * 2}
    assert rows[rows.tier == "edge"].groupby(
        ["round", "edge"]
    ).weight.sum().to_numpy() == pytest.approx(2)
    assert rows[rows.kept == 0].reason.notna().all()
    assert run.summary["malicious_kept"] == pytest.approx(rows[rows.malicious == 1].kept.mean())
    assert run.summary["accuracy_last5"] == pytest.approx(run.rounds.accuracy.mean())
    assert (run.rounds.bytes_edge_up == 6 * run.rounds.bytes_server_up).all()


@pytest.mark.parametrize(
    "strategies",
    [
        "edge=accuracy-filter server=server-momentum",
        "edge=fedadam server=fedavgm server.server_momentum=0.5",
        "topology.edges=0 server=class-audit",
        "edge=dp-adaptive-clipping edge.noise_multiplier=0.1 edge.then=fedadam",
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, strategies):
    assert_resumes_exactly(tmp_path, strategies, "topology.dropout=0.2")


def test_a_full_disk_loses_no_saved_round(tmp_path, monkeypatch):
    whole, broken = run_here(new_run(tmp_path)), new_run(tmp_path)

    def fsync(handle):
        if broken.completed_rounds() == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fsync)
        with pytest.raises(OSError, match=r"No space left.*summary\.json"):
            run_here(broken)
    assert len(broken.rounds()) == 2
    assert sha(run_here(broken)) == sha(whole)


def test_a_folder_is_never_overwritten_or_shared(simulate, tmp_path):
    folder = simulate("rounds=1")
    with pytest.raises(InputError, match="hedgerow resume"):
        RunFolder.create(folder.path, folder.config)
    with pytest.raises(InputError, match="cannot write"):
        RunFolder.create(folder.config_file / "under-a-file", folder.config)
    with lock(folder.path), pytest.raises(InputError, match="in use"), lock(folder.path):
        pass
    folder.checkpoint_file.write_bytes(folder.checkpoint_file.read_bytes()[:999])
    with pytest.raises(InputError, match=r"checkpoint\.safetensors is missing, damaged"):
        folder.rewind()


def test_a_round_without_replies_keeps_the_model_and_a_run_without_any_fails(simulate):
    rounds = simulate("topology.clients=2 topology.dropout=0.7 rounds=8 edge=fedavg").rounds()
    empty = [n for n, record in enumerate(rounds) if n and not record["updated"]]
    assert empty
    assert all("No usable reply" in rounds[n]["note"] for n in empty)
    assert all(rounds[n]["loss"] == rounds[n - 1]["loss"] for n in empty)
    with pytest.raises(RunError, match=r"never changed.*non-finite.*training.lr"):
        simulate("training.lr=1e30")


def test_layouts():
    def hierarchy(*assignments):
        return federate(configured(SMALL, *assignments)).hierarchy

    edges = hierarchy("topology.clients=7 topology.edges=3").edges
    assert (sorted(np.concatenate(edges)), sorted(map(len, edges))) == (list(range(7)), [2, 2, 3])
    assert (
        hierarchy("attack.clients=0.25").attackers
        < hierarchy("attack.clients=0.5 edge=median").attackers
    )
    packed = hierarchy("attack.clients=0.5 attack.placement=concentrated")
    assert packed.attackers == set(packed.edges[0])
    one_class = (
        "topology.clients=20 topology.edges=10 data.partition=classes data.partition.per_client=1"
    )
    federation = federate(configured(one_class, "topology.assignment=by-class"))
    assert all(
        len({federation.shares[c].labels[0] for c in edge}) == 1
        for edge in federation.hierarchy.edges
    )


@pytest.mark.parametrize(
    "change",
    [
        "edge=fedprox edge.proximal_mu=1",
        "edge=weighted-fedavg server=fedprox server.proximal_mu=1",
        "edge=weighted-fedavg training.schedule=cosine",
    ],
)
def test_settings_reach_the_clients(simulate, change):
    plain, changed = (
        simulate("server=weighted-fedavg", s) for s in ("edge=weighted-fedavg", change)
    )
    assert np.abs(weights_of(plain)["0.weight"] - weights_of(changed)["0.weight"]).max() > 1e-3


def test_schedules():
    def shares(name):
        schedule = configured(
            f"training.schedule={name} training.schedule.every=2"
        ).training.schedule
        return [schedule.share(number, rounds=3) for number in (1, 2, 3)]

    assert shares("cosine") == pytest.approx([1, 0.525, 0.05])
    assert shares("step") == [1, 1, 0.5]
    attack = configured("attack.start=2 attack.rounds_on=2 attack.rounds_off=1").attack
    assert [n for n in range(1, 8) if attack.is_on(n)] == [2, 3, 5, 6]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return run_here(
        new_run(tmp_path_factory.mktemp("clean"), LEARNS, "attack=none edge=fedavg")
    ).summary()


@pytest.mark.parametrize("name", ATTACKS.built_in)
def test_each_attack_does_its_damage_to_a_plain_mean(simulate, clean, name):
    strength = {"alie": "attack.z=3", "blind-spot": "attack.budget=8"}.get(name, "")
    strength += " model.batch_norm=true attack.shift=10" * (name == "buffers")
    summary = simulate(
        LEARNS, f"edge=fedavg attack.name={name} attack.clients=0.6", strength
    ).summary()
    if name == "backdoor":
        assert summary["backdoor_success"] > 0.8
    else:
        assert summary["accuracy_last5"] < clean["accuracy_last5"] - 0.05


def test_an_inflated_count_sways_only_a_weighted_mean(simulate):
    def attackers_weight(edge):
        rows = Run(simulate(f"rounds=1 topology.edges=1 attack.inflate=100 edge={edge}")).decisions
        return rows[rows.malicious == 1].weight.sum()

    assert attackers_weight("weighted-fedavg") > 0.95
    assert attackers_weight("fedavg") == pytest.approx(3 / 8)


@pytest.mark.parametrize(
    "setting",
    [
        "attack.clients=0.6",
        "data.partition=iid model.batch_norm=true",
        "attack.name=sign-flip data.partition=classes",
        "topology.participation=0.6",
    ],
)
def test_the_class_audit_keeps_up_with_the_oracle(simulate, setting):
    audited, oracle = (
        Run(simulate(LEARNS, setting, f"calibrate=true rounds=10 edge={edge}"))
        for edge in ("class-audit", "oracle")
    )
    assert audited.summary["accuracy"] > oracle.summary["accuracy"] - 0.06
    rows = audited.decisions.dropna(subset="client")
    assert rows.weight[rows.malicious == 1].sum() < 0.2 * rows.weight.sum()
    assert oracle.summary["malicious_kept"] == 0


def test_the_audit_at_the_server_screens_a_compromised_edge(simulate):
    rows = Run(
        simulate(LEARNS, "attack.clients=0 attack.edges=0.2 topology.edges=5 server=class-audit")
    ).decisions
    kept = rows[(rows.tier == "server") & (rows["round"] > 2)].groupby("malicious").kept.mean()
    assert kept[1] == 0
    assert kept[0] > 0.8


def test_calibration_changes_what_is_published_and_not_what_is_trained(simulate):
    on, off = (simulate(f"data.partition=classes calibrate={flag}") for flag in ("true", "false"))
    assert sha(on) == sha(off)
    assert (
        on.summary()["uncalibrated_accuracy"]
        == off.summary()["accuracy"]
        < on.summary()["accuracy"]
    )


@pytest.mark.parametrize(
    "setting",
    [
        "topology.edges=0 server=fltrust attack=alie",
        "model.kind=pure model.qubits=10 model.layers=1 rounds=1",
        "attack.name=blind-spot",
    ],
)
def test_the_quantum_model_under_strategies_attacks_and_topologies(simulate, setting):
    assert all(
        record["usable_replies"]
        for record in simulate("model=quantum data.limit=200", setting).rounds()
    )


def test_the_screen_reports_what_it_set_aside(simulate, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (600, 12, 12, 3), dtype=np.uint8)
    np.savez(tmp_path / "noise.npz", train_images=noise, train_labels=np.arange(600) % 12)
    folder = simulate(
        f"outliers.data={tmp_path}/noise.npz outliers.ratio=0.5 outliers.screen=true",
        "topology.clients=4",
    )
    injected = pd.read_csv(folder.path / "set_aside.csv").injected
    assert injected.sum() > 0.9 * sum(
        client["outliers"] for client in Run(folder).manifest["clients"]
    )
    assert injected.mean() > 0.85


def test_a_partitioner_of_flower_datasets():
    name = "flwr_datasets.partitioner:PathologicalPartitioner"
    config = configured(f"data.partition={name} data.partition.num_classes_per_partition=3")
    assert {len(set(share.labels)) for share in federate(config).shares} == {3}


def test_tensorboard(simulate):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(simulate("tensorboard=true").path / "tensorboard")).Reload()
    assert [event.step for event in events.Tensors("accuracy")] == [1, 2, 3]


@pytest.mark.parametrize("classes", [2, 5])
def test_auc_is_medmnists(classes):
    from medmnist.evaluator import getAUC

    labels = np.arange(60) % classes
    logits = np.random.default_rng(0).normal(size=(60, classes)) + np.eye(classes)[labels]
    task = "binary-class" if classes == 2 else "multi-class"
    assert auc(logits, labels) == pytest.approx(getAUC(labels, softmax(logits), task))


@pytest.mark.parametrize("flag", ["breastmnist", "retinamnist"])
def test_figures_agree_with_medmnists_evaluator(simulate, real_data, flag):
    from medmnist import Evaluator

    from fl_app.experiment.runtime import Runtime

    root = real_data("medmnist")
    folder = simulate(f"data.name={flag} data.dir={root} calibrate=false attack=none edge=fedavg")
    splits = (federation := federate(folder.config)).splits
    trainer = Runtime(folder.config, federation.task, splits.scoring).trainer
    logits = trainer.logits([weights_of(folder)], trainer.place(splits.test))[0]
    official = Evaluator(flag, "test", root=str(root / "medmnist")).evaluate(
        softmax(logits.astype(float))
    )
    assert (folder.summary()["auc"], folder.summary()["accuracy"]) == pytest.approx(tuple(official))


def test_workers_keep_every_core_busy():
    assert worker_count(edges=5, stacks=5, slots=2, affordable=9) == 3
    assert worker_count(edges=5, stacks=5, slots=2, affordable=2) == 2
    assert worker_count(edges=100, stacks=100, slots=2, affordable=9) == 2
    assert worker_count(edges=2, stacks=50, slots=16, affordable=99) == 16


@pytest.mark.parametrize(
    "settings",
    [
        "training.stacked=false attack.name=alie",
        "training.batch_size=2000 topology.clients=40 edge=accuracy-filter",
        "topology.edges=0 training.batch_size=2000 topology.clients=40 server=class-audit",
    ],
)
def test_clients_spread_over_spare_workers_to_the_same_result(tmp_path, settings):
    tasks, one, many = [], new_run(tmp_path, settings), new_run(tmp_path, settings)
    run_here(one)
    run_here(many, tasks.append, workers=7)
    assert len(tasks) == 3 * max(1, many.config.topology.edges)  # each edge deals its own
    assert many.summary()["weights_sha256"] == one.summary()["weights_sha256"]
    assert many.decisions_file.read_bytes() == one.decisions_file.read_bytes()


def test_data_in_a_shared_file_does_not_travel_and_gives_the_same_result(simulate, monkeypatch):
    def set_up(self, setup):
        sent.append(sum(p.inputs.nbytes for p in setup.parts.values() if p.inputs is not None))
        return original(self, setup)

    sent, original = [], InProcessWorkers.set_up
    monkeypatch.setattr(InProcessWorkers, "set_up", set_up)
    copied = simulate().summary()
    monkeypatch.setattr("clients.data.shared.LARGE", 1)
    monkeypatch.setattr("clients.data.examples.LARGE", 1, raising=False)
    monkeypatch.setattr("fl_app.experiment.sources._recent", {})
    assert simulate().summary()["weights_sha256"] == copied["weights_sha256"]
    assert sent[1] == 0 < sent[0]


def test_evaluate_every_thins_the_measuring_and_leaves_the_training(simulate):
    every, thinned = simulate("rounds=9"), simulate("rounds=9 evaluate_every=3")
    found = [record["accuracy"] for record in thinned.rounds()]
    assert found == [r["accuracy"] if r["round"] not in (1, 2, 4) else None for r in every.rounds()]
    for key in ("weights_sha256", "accuracy_last5"):
        assert thinned.summary()[key] == every.summary()[key]
    assert thinned.summary()["instability"] is None


def test_preflight_refuses_and_remarks(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1e9))
    with pytest.raises(InputError, match="GB of memory"):
        preflight(configured("model=resnet56 topology.clients=1000 topology.edges=1"))
    with pytest.raises(InputError, match=r"attack\.target is 10"):
        preflight(configured("attack=backdoor attack.target=10"))
    plain = configured("topology.edges=0 server=fedavg")
    assert "undefended" in preflight(plain).overview.remarks[-1]


def test_a_worker_needs_no_file_of_the_launchers(tmp_path):
    (file := tmp_path / "own.py").write_text("from strategies.fedavg import FedAvg as Mine\n")
    folder = new_run(tmp_path, f"edge={file}:Mine")
    folder = run_here(folder, lambda number: file.unlink(missing_ok=True))
    assert folder.summary()["honest_kept"] == 1
