"""A run does what it says, and says when it went wrong."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import hedgerow
from clients.data.sources import digits
from fl_app.errors import InputError, RunError
from fl_app.experiment import sources
from fl_app.experiment.data import federate
from fl_app.experiment.run_name import run_name
from fl_app.report.study import Run
from fl_app.runs.folder import RunFolder, lock
from fl_app.simulation.preflight import preflight
from tests.support import SMALL, configured, new_run, run_here, run_until, write_pictures


def announced(*assignments, preset="quickstart"):
    return "\n".join(preflight(configured(SMALL, *assignments, preset=preset)).overview.lines())


def test_the_defaults_attack_nobody_and_a_simulated_attack_is_announced():
    assert "Attack:     none" in announced(preset=None)
    assert "SIMULATED label-flip by 3 of 8 clients" in announced()
    assert "SIMULATED: 80 examples of digits" in announced(
        "outliers.data=digits data.limit=800 data.partition=iid"
    )


@pytest.mark.parametrize(
    ("setting", "remark"),
    [
        ("attack.start=4", "never begins"),
        ("outliers.ratio=0.5", "outliers.data names no source"),
        ("training.steps=2 training.epochs=2", "training.epochs is ignored"),
        ("data.size=16", "enlarged from 8x8"),
        ("data.scoring=5", "No validation example has the class"),
    ],
)
def test_what_a_setting_does_not_do_is_said(setting, remark):
    assert remark in announced(setting)
    assert remark not in announced()


def test_test_images_that_repeat_training_images_are_counted(tmp_path):
    write_pictures(tmp_path / "train")
    shutil.copytree(tmp_path / "train/dark", tmp_path / "test/dark")
    assert "20 of the 20 test examples are also" in announced(f"data.name={tmp_path}")


def test_only_the_images_in_use_are_resized(monkeypatch):
    monkeypatch.setattr("clients.data.images.memory_limit", lambda: 2 * 800 * 64**2)
    federation = federate(configured(SMALL, "data.size=64 data.limit=80"))
    assert (federation.source.train.shape, federation.shares[0].shape) == ((1, 8, 8), (1, 64, 64))
    with pytest.raises(InputError, match=r"GB of memory.*data\.size"):
        federate(configured(SMALL, "data.size=64"))


def test_deep_images_score_as_8_bit_ones_and_predict_agrees(simulate, tmp_path):
    source, accuracies = digits(tmp_path).train[:600], []
    for name, top in (("uint8", 255), ("uint16", 4095), ("float32", 1)):
        for n, image in enumerate(source.images):
            folder = tmp_path / name / ("test" if n < 200 else "train") / str(source.labels[n])
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray((image[..., 0] / 255 * top).astype(name)).save(folder / f"{n}.tif")
        run = simulate(
            f"data.name={tmp_path / name} attack=none edge=fedavg rounds=12 training.epochs=3"
        )
        files = sorted((tmp_path / name).glob("test/*/*"))
        right = hedgerow.predict(run.path, files)["class"] == [file.parent.name for file in files]
        accuracies.append(run.summary()["accuracy"])
        assert right.mean() == accuracies[-1]
    assert min(accuracies) > max(0.7, max(accuracies) - 0.02)


@pytest.mark.parametrize(
    "setting",
    [
        "edge=bulyan edge.num_malicious_nodes=1",
        "edge=bulyan edge.true_attacker_count=true",
        "server=bulyan",
    ],
)
def test_a_strategy_that_could_never_give_a_model_is_refused_up_front(setting):
    with pytest.raises(InputError, match=r"bulyan needs \d+ replies"):
        preflight(configured(SMALL, setting))


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("edge=fedavg attack.name=free-rider attack.clients=1", "sent it back as it was"),
        ("edge=fedavg training.lr=1e-12", "Raise training.lr"),
        ("edge.threshold=5", "compare with edge=fedavg"),
    ],
)
def test_a_run_whose_model_never_changes_stops_early_and_fails(tmp_path, setting, cause):
    folder = new_run(tmp_path, setting, "rounds=30")
    with pytest.raises(RunError, match=f"never changed in 5 rounds.*{cause}"):
        run_here(folder)
    assert (folder.summary()["status"], len(folder.summary()["warnings"])) == ("failed", 1)


@pytest.mark.parametrize(
    ("setting", "warning"),
    [
        ("edge=fedavg training.lr=5", "run diverged.*training.lr from 5"),
        ("edge=fedavg training.lr=1e-4 calibrate=false", "no better than the largest class"),
        ("edge=fedavg rounds=12 training.epochs=3 attack.clients=1 attack.start=9", "got worse"),
        ("edge=krum", "Most replies were dropped.*not selected by Krum"),
        ("edge=fedavg rounds=5 attack={name:\\ free-rider,clients:\\ 1,start:\\ 3}", "stalled"),
    ],
)
def test_what_went_wrong_reaches_the_summary_the_terminal_and_the_report(
    simulate, capsys, setting, warning
):
    folder = simulate("attack=none", setting)
    [text] = [text for text in folder.summary()["warnings"] if re.search(warning, text)]
    page = hedgerow.report(folder.path, quiet=False).read_text()
    assert f"Warning: {text}" in capsys.readouterr().out
    assert text[:30] in page.partition("<table>")[0]


def test_rightly_dropping_a_majority_of_attackers_is_no_warning(simulate):
    assert simulate("attack.clients=0.75 edge=oracle").summary()["warnings"] == []


def test_a_summary_says_running_while_it_is_and_interrupted_after_a_kill(tmp_path):
    folder = new_run(tmp_path, "rounds=4")
    with lock(folder.path):
        run_until(folder, 3)
        assert (folder.summary()["status"], folder.summary()["rounds"]) == ("running", 2)
    assert folder.summary()["status"] == "interrupted"


@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [
        ("seed: 0", "seed: 1", "seed was 0 and is 1"),
        ("history: 10", "history: 2", "edge.history was 10 and is 2"),
        ("attack:\n  name: label-flip", "attack:\n  name: label-flip\n  x: 1", "attack.x was None"),
    ],
)
def test_resuming_an_edited_config_is_refused(tmp_path, old, new, refusal):
    run_until(folder := new_run(tmp_path), 2)
    folder.config_file.write_text(folder.config_file.read_text().replace(old, new))
    with pytest.raises(InputError, match=refusal):
        hedgerow.resume(folder.path)


@pytest.mark.parametrize("name", ["{home}/own.py:Mine", "own:Mine"])
def test_code_that_a_plug_in_imports_is_part_of_the_experiment(tmp_path, monkeypatch, name):
    helper = tmp_path / f"helper_{len(name)}.py"
    helper.write_text("from hedgerow import FedAvg as Mine\n")
    (tmp_path / "own.py").write_text(f"from {helper.stem} import Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    run_until(folder := new_run(tmp_path, f"edge={name.format(home=tmp_path)}"), 2)
    before = run_name(folder.config)
    helper.write_text("from hedgerow import WeightedFedAvg as Mine\n")
    assert run_name(folder.config) != before
    with pytest.raises(InputError, match="the code that edge names has changed"):
        hedgerow.resume(folder.path)


def test_outlier_data_and_hedgerows_source_are_part_of_the_experiment(tmp_path, monkeypatch):
    def write_outliers(level):
        images = np.full((300, 8, 8), level, np.uint8)
        np.savez(tmp_path / "o.npz", train_images=images, train_labels=np.zeros(300))
        sources._recent.clear()  # as in a new command
        return run_name(folder.config)

    folder = new_run(tmp_path, f"outliers.data={tmp_path}/o.npz")
    before = write_outliers(1)
    run_until(folder, 2)
    assert write_outliers(1) == before != write_outliers(2)
    with pytest.raises(InputError, match="the data has changed"):
        run_here(RunFolder(folder.path))
    monkeypatch.setattr("fl_app.experiment.run_name._own_source", lambda: "edited")
    assert write_outliers(1) != before


def test_the_true_attacker_count_is_that_of_each_rounds_sample(simulate):
    told = "edge=multikrum edge.true_attacker_count=true topology.participation=0.5"
    rows = Run(simulate(told, "topology.clients=20 topology.edges=1 rounds=6")).decisions
    rounds = rows[rows.tier == "edge"].groupby("round")
    assert rounds.malicious.sum().nunique() > 1
    assert (rounds.kept.sum() == 10 - rounds.malicious.sum()).all()


def test_shares_kept_count_what_reached_the_model(simulate):
    dormant = simulate("attack.start=3 edge=fedavg server=krum topology.edges=4")
    rows = Run(dormant).decisions
    passed = rows[(rows.tier == "server") & (rows.kept == 1)].set_index("round").edge
    clients = rows[rows.tier == "edge"].assign(reached=lambda r: r.edge == r["round"].map(passed))
    attacking = clients[(clients.malicious == 1) & (clients["round"] == 3)]
    summary = json.loads(dormant.summary_file.read_text())
    assert summary["malicious_kept"] == attacking.reached.mean() < 1
    assert summary["honest_kept"] == clients[clients.malicious == 0].reached.mean()
    assert simulate("attack.start=9").summary()["malicious_kept"] is None
