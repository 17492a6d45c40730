"""What 0.2.0 stored, written by its own code from the repository's history, opens today."""

import json
import shutil
from dataclasses import dataclass

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image

from fl_app.runs.folder import RunFolder, read_tensors
from tests.end_to_end.releases import (
    Release,
    assert_a_sweep_keeps_its_table,
    assert_same_predictions,
    continued,
    predictions_in,
    today,
    unharmed,
)
from tests.manual import blocks
from tests.processes import hedgerow
from tests.rehearsal import Rehearsal
from tests.support import assert_close, weights_of, write_pictures

pytestmark = pytest.mark.slow

ROUNDS = 30
TOLERANCE = 1e-5
"""For weights that today's code trains on. A slightly different encoding can stay within 1e-3."""
COMMON = {"rounds": ROUNDS, "threads": 1, "device": "cpu"}
EXPERIMENTS = {
    "images": {  # with a chain of strategies at each tier, and a state in each link
        "data": {"name": "pictures", "size": 8},
        "topology": {"clients": 6, "edges": 2},
        "model": {"name": "cnn", "batch_norm": True},
        "training": {"epochs": 1, "lr": 0.002},
        "edge": {"name": "accuracy-filter", "then": "median"},
        "server": {"name": "trimmed-mean", "then": {"name": "server-momentum", "mu": 0.7}},
        "attack": {"name": "label-flip", "clients": 0.2},
        "weight_averaging": 0.5,
    },
    "table": {  # with personal models, since its clients have names
        "edge": "accuracy-filter",
        "data": {"name": "admissions.csv", "label": "outcome", "client": "hospital"},
        "training": {"epochs": 1, "lr": 0.005},
    },
}


def admissions(count, seed):
    """Made-up rows with each kind of column that a reader might come to treat otherwise."""
    rng = np.random.default_rng(seed)
    age, oxygen = rng.integers(20, 90, count), rng.uniform(80, 100, count).round(1)
    smokes, ward = rng.random(count) < 0.4, rng.choice(["007", "012", "045", "120"], count)
    risk = age + 20 * smokes + 15 * (ward == "012") - oxygen + rng.normal(0, 8, count)
    days = pd.to_timedelta(rng.integers(0, 60, count), unit="D")
    columns = {
        "id": 1000 * seed + np.arange(count),
        "reference": [f"R-{seed}-{n:04}" for n in range(count)],
        "hospital": rng.choice(["North", "South", "St Mary", "West"], count),
        "admitted": (pd.Timestamp("2024-01-01") + days).strftime("%Y-%m-%d"),
        "Age": with_gaps(age, ["", "?", "NA"], rng),
        "sex": with_gaps(
            rng.choice(["Male", "male", "MALE", "Female", " female"], count), [""], rng
        ),
        "genotype": rng.choice(["AA", "Aa", "aa"], count),
        "complaint": [f"Pain of type_{n}" for n in rng.zipf(1.2, count) % 300],
        "ward": ward,
        "oxygen": [f"{value}%" for value in oxygen],
        "smokes": np.where(smokes, "true", "false"),
        "outcome": np.select([risk > -10, risk > -35], ["ill", "Unsure"], "well"),
    }
    return pd.DataFrame(columns)


def with_gaps(values, marks, rng):
    is_missing = rng.random(len(values)) < 0.08
    return np.where(is_missing, rng.choice(marks, len(values)), values.astype(str))


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    release = Release("59818c6", "fl_app.interface.cli", tmp_path_factory.mktemp("release"))
    admissions(800, seed=1).to_csv(release.home / "admissions.csv", index=False)
    new_rows = admissions(40, seed=2).drop(columns=["outcome", "hospital"])
    new_rows.to_csv(release.home / "new.csv", index=False)
    write_pictures(release.home / "pictures", ["dark", "grey", "light"], count=80, size=(12, 10))
    # Their levels of brightness lie between the classes', so no probability is simply 1.
    write_pictures(release.home / "new", list("abcdefgh"), count=1, size=(12, 10))
    return release


@dataclass
class Stored:
    """One experiment, which 0.2.0 ran twice, and what it predicted with each of the models."""

    finished: RunFolder
    killed: RunFolder
    new_files: list
    printed: dict
    """By the run's folder and the options of `predict`."""

    def assert_predicts_as_it_did(self, folder):
        for (asked, options), expected in self.printed.items():
            if asked is folder:
                printed = today("predict", folder.path, *self.new_files, *options)
                assert_same_predictions(printed, expected)

    def assert_ends_as_the_unbroken_run(self, folder):
        assert_close(weights_of(folder), weights_of(self.finished), TOLERANCE)
        assert [row["kept"] for row in folder.decisions()] == [
            row["kept"] for row in self.finished.decisions()
        ]
        # The test split and each client's share are the same too.
        assert folder.rounds()[-1]["confusion"] == self.finished.rounds()[-1]["confusion"]
        expected = pd.read_csv(self.finished.clients_file).drop(columns="reason")
        pd.testing.assert_frame_equal(pd.read_csv(folder.clients_file)[list(expected)], expected)
        for (asked, options), expected in self.printed.items():
            if asked is self.finished:
                printed = today("predict", folder.path, *self.new_files, *options)
                assert_same_predictions(printed, expected)


def predicted_by(old, models, new_files):
    commands = [["predict", folder.path, *new_files, *options] for folder, options in models]
    return dict(zip(models, old.run_each(commands), strict=True))


def store(old, name, new_files, more_options=()):
    config = old.home / f"{name}.yaml"
    config.write_text(yaml.safe_dump(COMMON | {"workers": 1} | EXPERIMENTS[name]))
    finished, killed = (RunFolder(old.home / f"{name}-{end}") for end in ("finished", "killed"))
    old.run("run", config, "--out", finished.path)
    old.kill_in_mid_run([["run", config, "--out", killed.path]], killed, after_round=4)
    models = [(folder, options) for folder in (finished, killed) for options in [(), ("--best",)]]
    models += [(finished, options) for options in more_options]
    return Stored(finished, killed, new_files, predicted_by(old, models, new_files))


@pytest.fixture(scope="module")
def images(old):
    return store(old, "images", sorted(old.home.glob("new/*/*.png")))


@pytest.fixture(scope="module")
def table(old):
    return store(old, "table", [old.home / "new.csv"], [("--client", "St Mary")])


@pytest.fixture(params=EXPERIMENTS)
def stored(request):
    return request.getfixturevalue(request.param)


def test_a_finished_run_reports_and_predicts_as_it_did(stored):
    folder = stored.finished
    with unharmed(folder.path):
        stored.assert_predicts_as_it_did(folder)
        assert "complete already" in hedgerow("resume", folder.path)
        assert f"{folder.summary()['accuracy_last5']:.1%}" in today("report", folder.path)


def test_a_killed_run_predicts_as_it_did_and_resumes_to_the_unbroken_runs_end(stored):
    folder = stored.killed
    with unharmed(folder.path):
        stored.assert_predicts_as_it_did(folder)
        assert "interrupted after" in today("report", folder.path)
    with continued(folder):
        hedgerow("resume", folder.path)
    stored.assert_ends_as_the_unbroken_run(folder)


def test_a_killed_run_under_the_audit_goes_on_under_todays_rule(old):
    experiment = EXPERIMENTS["images"] | {"edge": {"name": "class-audit", "then": "trigger-scan"}}
    config, folder = old.home / "audited.yaml", RunFolder(old.home / "audited")
    config.write_text(yaml.safe_dump(COMMON | {"workers": 1} | experiment))
    old.kill_in_mid_run([["run", config, "--out", folder.path]], folder, after_round=20)
    before = folder.rounds()[-1]["accuracy"]
    with continued(folder):
        hedgerow("resume", folder.path)
    assert not folder.config.floor
    assert folder.summary()["accuracy"] >= before - 0.05


def test_personal_models_resume_to_those_of_the_unbroken_run_after_a_kill_in_the_local_tests(
    table, tmp_path
):
    # Such a kill leaves the last round's checkpoint, and no personal model.
    folder = RunFolder(shutil.copytree(table.finished.path, tmp_path / "run"))
    shutil.rmtree(folder.path / "personal")
    folder.summary_file.write_text(json.dumps(folder.summary() | {"status": "running"}))
    with continued(folder):
        hedgerow("resume", folder.path)
    for client in range(4):
        resumed, unbroken = (run.personal_file(client) for run in (folder, table.finished))
        assert_close(read_tensors(resumed)[0], read_tensors(unbroken)[0], TOLERANCE)


def test_a_finished_table_run_is_extended_as_its_release_extends_it(old, table, tmp_path):
    folder, twin = (
        RunFolder(shutil.copytree(table.finished.path, tmp_path / name)) for name in ("run", "twin")
    )
    old.run("resume", twin.path, "--rounds", ROUNDS + 3)
    with continued(folder):
        hedgerow("resume", folder.path, "--rounds", ROUNDS + 3)
    assert_close(weights_of(folder), weights_of(twin), TOLERANCE)


def assert_gives(printed, probabilities, classes):
    expected = predictions_in(printed)
    assert [classes[label] for label in probabilities.argmax(axis=1)] == list(expected["class"])
    np.testing.assert_allclose(probabilities.max(axis=1), expected.probability, rtol=0, atol=2e-4)


def test_an_exported_image_model_gives_what_its_release_predicted(images, tmp_path):
    with unharmed(images.finished.path):
        today("export", images.finished.path, "--best", "--out", tmp_path / "model.pt2")
    notes = {"classes": ""}
    model = torch.export.load(tmp_path / "model.pt2", extra_files=notes).module()
    pixels = torch.from_numpy(np.stack([Image.open(file) for file in images.new_files]))
    printed = images.printed[images.finished, ("--best",)]
    assert_gives(printed, model(pixels).detach().numpy(), json.loads(notes["classes"]))


def test_an_exported_personal_model_takes_the_inputs_that_its_releases_manual_makes(
    old, table, tmp_path
):
    options = ("--client", "St Mary")
    with unharmed(table.finished.path):
        today("export", table.finished.path, *options, "--out", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    notes = session.get_modelmeta().custom_metadata_map
    page = (old.source / "docs/export.md").read_text()
    [example] = [block for _, block in blocks(page) if "def as_inputs" in block]
    manual = {}
    exec(example, manual)
    rows = pd.read_csv(old.home / "new.csv", na_values="?")
    rows["oxygen"] = rows.oxygen.str.removesuffix("%").astype(float)
    inputs = manual["as_inputs"](rows, json.loads(notes["inputs"]))
    [probabilities] = session.run(None, {"inputs": inputs})
    printed = table.printed[table.finished, options]
    assert_gives(printed, probabilities, json.loads(notes["classes"]))


def test_a_sweep_gives_its_table_and_is_swept_again_with_nothing_lost(old):
    assert_a_sweep_keeps_its_table(old)


def test_bundles_on_their_own_tables_resume_to_the_unbroken_runs_end(old):
    names = ["server", "north", "alice", "bob"]
    with Rehearsal(old.home, {}) as federation:
        edge = federation.plan["edges"]["north"] | {"validation": "own.csv"}
        edge["clients"] = {"alice": {"data": "own.csv"}, "bob": {"data": "own.csv"}}
        plan = {
            # A batch holds all of a site's rows, so the order in which it draws them is free.
            "experiment": COMMON
            | {
                "data": {"label": "outcome", "drop": ["hospital"]},
                "edge": "accuracy-filter",
                "training": {"epochs": 2, "batch_size": 256, "lr": 0.02},
            },
            "server": federation.plan["server"] | {"test": "test.csv", "validation": "own.csv"},
            "edges": {"north": edge},
        }
        (old.home / "federation.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
        old.run("deploy", "init", "federation.yaml", "--out", "bundles")
        bundles = [federation.bundle(name).path for name in names]
        for seed, bundle in enumerate(bundles, start=3):
            admissions(200, seed).to_csv(bundle / "own.csv", index=False)
        admissions(100, seed=9).to_csv(bundles[0] / "test.csv", index=False)

        unbroken = shutil.copytree(old.home / "bundles", old.home / "unbroken")
        old.run_together([["deploy", "start", unbroken / name] for name in names])
        starts = [["deploy", "start", bundle] for bundle in bundles]
        old.kill_in_mid_run(starts, federation.run, after_round=4)
        finished, result = RunFolder(unbroken / "server/run"), RunFolder(unbroken / "alice/result")
        personal, new_files = ("--client", "alice"), [old.home / "new.csv"]
        models = [(finished, ()), (federation.run, ()), (result, ()), (result, personal)]
        stored = Stored(finished, federation.run, new_files, predicted_by(old, models, new_files))

        with unharmed(finished.path, result.path, federation.run.path):
            for folder in (finished, result, federation.run):
                stored.assert_predicts_as_it_did(folder)
            assert f"{finished.summary()['accuracy_last5']:.1%}" in today("report", finished.path)
        with continued(federation.run):
            federation.start(*names)
            federation.finish()
        stored.assert_ends_as_the_unbroken_run(federation.run)
        printed = today("predict", federation.bundle("alice").result, *new_files, *personal)
        assert_same_predictions(printed, stored.printed[result, personal])
