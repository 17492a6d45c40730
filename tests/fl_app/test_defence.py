"""Whole runs under the default defence, on small data that its constants were not set on."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import hedgerow
from clients.data.sources import digits
from fl_app.errors import InputError
from fl_app.experiment.data import federate
from fl_app.experiment.runtime import Runtime
from fl_app.runs.folder import RunFolder
from fl_app.runs.migration import current_settings
from fl_app.simulation.preflight import preflight
from tests.support import (
    assert_resumes_exactly,
    configured,
    new_run,
    patients,
    run_here,
    weights_of,
)

LEARNS = "seed=7 rounds=10 training.epochs=3 training.lr=0.05"
HELP = "server.then={name:\\ server-training,augment:\\ false,then:\\ server-momentum}"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    source = digits(folder).train
    left, right = rng.integers(0, len(source), (2, 3000))
    np.savez(
        folder / "hundred.npz",
        train_images=np.concatenate([source.images[left], source.images[right]], axis=2),
        train_labels=10 * source.labels[left] + source.labels[right],
    )
    np.savez(folder / "rare.npz", train_images=source.images, train_labels=source.labels == 3)
    patients(600).to_csv(folder / "patients.csv", index=False)
    sites = rng.choice(["plain", "other", "dark", "flat", "swapped"], len(source))
    pixels = source.images.reshape(len(source), -1).astype(float)
    pixels[sites == "dark"] *= 0.5
    pixels[sites == "flat"] = pixels[sites == "flat"] * 0.5 + 100
    for site in np.unique(sites):
        is_odd = (source.labels % 2 == 1) ^ (site == "swapped")
        for n in np.flatnonzero(sites == site):
            is_held = site in ("plain", "other") and n % 3 == 0
            home = ("val", "test")[n % 2] if is_held else f"clients/{site}"
            save(folder / "sites" / home / ("odd" if is_odd[n] else "even"), n, pixels[n])
    return folder


def save(folder, number, pixels):

    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.reshape(8, 8).astype(np.uint8)).save(folder / f"{number}.png")


def run(parent, *settings):
    config = configured("threads=1 device=cpu", LEARNS, *settings, preset=None)
    return run_here(RunFolder.create(parent / str(len(list(parent.iterdir()))), config))


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        "data={inputs}/hundred.npz",
        "data={inputs}/rare.npz",
        "data={inputs}/patients.csv data.label=outcome data.client=site",
        # Here the audit slows the first rounds, and the floor is needed.
        "data.partition=classes data.partition.per_client=1 training.lr=0.02 floor=true",
        "data.partition=classes data.partition.per_client=2 training.balanced_loss=true",
        "data.partition=dirichlet model.batch_norm=true",
        "data.scoring=3",
        "rounds=25 topology.clients=4",
    ],
)
def test_with_no_attacker_the_defaults_keep_everyone_and_match_the_plain_mean(
    tmp_path, inputs, setting
):
    setting = setting.format(inputs=inputs)
    # Without the floor, which could make up for a mean that the audit had harmed.
    audited, plain = (
        run(tmp_path, "floor=false", setting),
        run(tmp_path, setting, "edge=fedavg floor=false"),
    )
    assert audited.summary()["honest_kept"] >= 0.97
    assert audited.summary()["accuracy_last5"] >= plain.summary()["accuracy_last5"] - 0.01
    assert all(record["updated"] for record in audited.rounds())


def test_the_swapped_site_is_dropped_by_name_and_different_ones_stay_also_from_a_warm_start(
    tmp_path, inputs
):
    cold = run(tmp_path, f"data={inputs}/sites")
    for folder in (cold, run(tmp_path, f"data={inputs}/sites model.weights={cold.path}")):
        rows = pd.read_csv(folder.decisions_file).dropna(subset="client")
        swapped = rows[rows.client == 4]
        assert swapped.kept.mean() <= 0.05 and rows[rows.client != 4].kept.mean() >= 0.95
        assert swapped.reason.str.match("mislabelled: .* '(odd|even)' looks like").mean() > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "attack",
    [
        "attack.clients=0.6",
        "attack.clients=0 attack.edges=0.4 topology.edges=5",
        "attack=ipm attack.clients=0.4",
        "attack=ipm attack.clients=0.34 topology.clients=6",
        "attack=min-max attack.clients=0.4",
        "attack=inflate attack.clients=0.4",
        "attack=somersault attack.clients=0.4 attack.prepare=2",
        "attack=buffers attack.shift=1e6 attack.clients=0.6 model.batch_norm=true",
        "attack=buffers attack.clients=0.6 model.batch_norm=true",
    ],
)
def test_the_defaults_stay_near_the_oracle_where_the_plain_mean_does_not(tmp_path, attack):
    audited, oracle, plain = (
        run(tmp_path, attack, defence).summary()["accuracy_last5"]
        for defence in ("floor=false", "edge=oracle server=oracle", "edge=fedavg")
    )
    assert audited > oracle - 0.03 and audited > plain


def test_the_scan_bans_a_backdoors_planters_and_nobody_else(tmp_path):
    attack = "rounds=14 attack=backdoor attack.clients=0.3 attack.size=2 attack.target=6"
    bare, scanned = (
        run(tmp_path, attack, "edge=fedavg"),
        run(tmp_path, attack, "edge.then=trigger-scan floor=false"),
    )
    assert scanned.summary()["backdoor_success"] < 0.15 < 0.5 < bare.summary()["backdoor_success"]
    assert "The backdoor succeeds on" in hedgerow.report(bare.path).read_text()
    bans = pd.read_csv(scanned.decisions_file).query("reason.str.contains('class 6', na=False)")
    assert len(bans) and bans.malicious.all()


def test_every_stage_resumes_exactly(tmp_path):
    assert_resumes_exactly(
        tmp_path,
        "edge.then=trigger-scan edge.then.threshold=0.1 server=class-audit",
        HELP,
        "floor=true weight_averaging=0.5 attack=backdoor model.batch_norm=true",
    )


def test_the_published_model_is_the_moving_average_and_training_ignores_it(tmp_path):
    first, second, averaged = (
        run_here(new_run(tmp_path, setting))
        for setting in ("rounds=1", "rounds=2", "rounds=2 weight_averaging=0.75")
    )
    for name, values in weights_of(averaged).items():
        expected = 0.75 * weights_of(first)[name] + 0.25 * weights_of(second)[name]
        np.testing.assert_allclose(values, expected, atol=1e-6)


def test_server_training_goes_on_when_the_audit_keeps_no_edge(tmp_path):
    folder = run(tmp_path, "edge=fedavg attack.clients=1 server=class-audit", HELP, "rounds=4")
    assert folder.summary()["malicious_kept"] < 0.3
    assert all(record["updated"] for record in folder.rounds())


def test_the_adaptive_attack_does_harm_and_one_on_buffers_needs_some(tmp_path):
    harmed, clean = (
        run(tmp_path, "edge=fedavg rounds=4", attack).summary()["accuracy"]
        for attack in ("attack=spurious attack.clients=0.8", "")
    )
    assert harmed < clean - 0.03
    with pytest.raises(InputError, match=r"needs a model with BatchNorm.*model\.batch_norm"):
        preflight(configured("attack=buffers"))


@pytest.mark.parametrize(
    ("setting", "server"),
    [
        ("", "class-audit"),
        ("server.then=server-momentum", "class-audit then server-momentum"),
        ("topology.edges=0", "class-audit"),
        ("topology.edges=0 server.then=server-momentum", "class-audit then server-momentum"),
        ("topology.edges=0 data.validation=0", "median"),
        ("topology.edges=0 server=fedavg", "fedavg"),
        ("edge=dp-adaptive-clipping edge.noise_multiplier=1", "class-audit"),
        ("edge=dp-adaptive-clipping edge.noise_multiplier=1 data.validation=0", "median"),
        ("edge=fedprox edge.then=Class_Audit", "class-audit"),
        ("edge=fedavg", "fedavg"),
        ("edge=median", "fedavg"),
    ],
)
def test_an_unnamed_server_defends_unless_the_edges_run_a_rival(setting, server):
    assert configured(setting, preset=None).server.label == server


def test_a_flat_federation_drops_a_site_with_wrong_labels_by_default(tmp_path):
    table = patients(900)
    is_ill = (table.outcome == "ill") ^ (table.site == "north")
    table.assign(outcome=is_ill).to_csv(file := tmp_path / "sites.csv", index=False)
    folder = run(tmp_path, f"data={file} data.label=outcome data.client=site topology.edges=0")
    kept = pd.read_csv(folder.decisions_file).groupby("name").kept.mean()
    assert kept["north"] < 0.3 and kept.drop("north").min() > 0.9


def test_a_stored_validation_only_run_goes_on_without_augmentation():
    stored = {"data": {"name": "digits"}, "edge": {"name": "validation-only", "passes": 4}}
    assert current_settings(stored)["edge"]["augment"] is False


RANDOM_UPDATES = """
import hedgerow

class Random(hedgerow.Attack):
    def forge(self, update, scene):
        parts = [update, scene.model, scene.rng.standard_normal(len(update))]
        scales = scene.rng.choice([-1, 0, 1], 3) * 10 ** scene.rng.uniform(-3, 3, 3)
        return sum(scale * part for scale, part in zip(scales, parts))
"""


@pytest.mark.parametrize(
    ("name", "who", "seed"),
    [
        ("label-flip", "attack.clients=1", "seed=7"),
        ("sign-flip", "attack.edges=1", "seed=7"),
        ("{plug_in}", "attack.clients=1", "seed=1"),
        ("{plug_in}", "attack.clients=1 topology.edges=0", "seed=2"),
        ("{plug_in}", "attack.edges=1", "seed=3"),
    ],
)
def test_when_everyone_attacks_the_trusted_examples_set_the_floor(tmp_path, name, who, seed):
    (file := tmp_path / "random_updates.py").write_text(RANDOM_UPDATES)
    attack = "attack.name=" + name.format(plug_in=f"{file}:Random")
    attacked = run(tmp_path, attack, who, seed).summary()
    alone = "topology.edges=0 'server={name: validation-only, augment: false}'"
    assert attacked["accuracy"] > run(tmp_path, seed, alone).summary()["accuracy_last5"] - 0.02
    if "plug_in" not in name:  # some random updates are honest ones, and those do help
        assert "reserve-published" in attacked["warning_codes"]
        assert (attacked["validation_accuracy"], attacked["best_round"]) == (None, 10)


@pytest.mark.parametrize(
    ("setting", "has_floor"),
    [("", True), ("server=fedavg", True), ("edge=fedavg", False), ("floor=false", False)],
)
def test_the_floor_comes_with_the_audit(setting, has_floor):
    assert configured(setting, preset=None).floor is has_floor


def test_server_training_leaves_the_floor_examples_that_it_has_not_seen():
    def held_out(setting):
        config = configured("data.scoring=100", setting, preset=None)
        federation = federate(config)
        return (Runtime(config, federation.task, federation.splits.scoring).folds >= 0).sum()

    assert (held_out(""), held_out(HELP)) == (100, 20)
