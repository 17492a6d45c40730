"""What 0.1.0 stored, written by its own code from the repository's history, opens today."""

import csv
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml
from PIL import Image

from fl_app.runs.folder import RunFolder
from tests.end_to_end.releases import (
    Release,
    assert_a_sweep_keeps_its_table,
    continued,
    today,
    unharmed,
)
from tests.manual import blocks, write_examples
from tests.processes import hedgerow, sets
from tests.rehearsal import NAMES, Rehearsal
from tests.support import SMALL, assert_close, new_run, run_here, weights_of, write_pictures

pytestmark = pytest.mark.slow

STATEFUL = (
    f"{SMALL} rounds=40 edge=accuracy-filter server=fedadam model.batch_norm=true data.size=6"
)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return Release("d352351", "fl_app.cli", tmp_path_factory.mktemp("release"))


def test_a_finished_run_on_16_bit_files_reports_and_predicts_as_it_did(old):
    files = sorted(write_pictures(old.home / "scans", count=40).glob("*/*.png"))
    for file in files:
        Image.fromarray(np.asarray(Image.open(file))[..., 0].astype(np.uint16) * 99).save(file)
    old.run("run", *sets(f"{SMALL} data.name=scans"), "--out", "finished")
    folder, files = RunFolder(old.home / "finished"), files[::9]
    with unharmed(folder.path):
        assert today("predict", folder.path, *files) == old.run("predict", folder.path, *files)
        assert "complete already" in hedgerow("resume", folder.path)
        assert f"{folder.summary()['accuracy_last5']:.1%}" in today("report", folder.path)


def test_a_killed_run_resumes_to_the_weights_that_its_release_reaches(old):
    folder = RunFolder(old.home / "killed")
    old.kill_in_mid_run([["run", *sets(STATEFUL), "--out", folder.path]], folder, after_round=25)
    assert "interrupted after" in today("report", folder.path)
    twin = RunFolder(shutil.copytree(folder.path, old.home / "twin"))
    old.run("resume", twin.path)
    with continued(folder):
        hedgerow("resume", folder.path)
    # Another matrix library rounds otherwise.
    assert_close(weights_of(folder), weights_of(twin), 1e-3)
    for key in ("status", "rounds", "accuracy_last5", "honest_kept"):
        assert folder.summary()[key] == twin.summary()[key]
    hedgerow("resume", folder.path, "--rounds", 41)
    today("export", folder.path, "--best", "--out", old.home / "model.pt2")
    assert {len(row) for row in csv.reader(folder.decisions_file.open())} == {10}
    assert len(folder.clients_file.read_text().splitlines()) == 9


def test_a_sweep_gives_its_table_and_is_swept_again_with_nothing_lost(old):
    assert_a_sweep_keeps_its_table(old)


def test_every_example_in_its_manual_still_runs(old):
    pages = ("own-data", "own-model", "own-strategy", "quantum")
    text = "\n".join((old.home / f"source/docs/{page}.md").read_text() for page in pages)
    home = write_examples(old.home / "manual", text)
    write_pictures(home / "pictures", ["cats", "dogs"], count=60)
    (home / "pictures/dogs/0.png").rename(home / "new.png")
    lines = [line for kind, block in blocks(text) if kind == "sh" for line in block.splitlines()]
    assert "new.png,dogs," in [hedgerow(*shlex.split(line)[1:], cwd=home) for line in lines][1]
    assert b"dogs" in subprocess.check_output([sys.executable, "explore.py"], cwd=home)
    quantum = "model=quantum model.qubits=2 model.qnode={0}/circuit.py:own model.weight_shape=[2]"
    for setting in ("attack.name={0}/invert.py:Invert", quantum):
        folder = run_here(
            new_run(home, setting.format(home), "rounds=1 data.limit=32 data.scoring=20")
        )
        assert folder.rounds()[0]["usable_replies"] == 8


def test_bundles_start_and_resume_their_run_to_the_simulations_weights(old):
    (old.home / "own.py").write_text("from hedgerow import FedAvg\n")
    with Rehearsal(
        old.home, {"rounds": 3, "edge": "accuracy-filter", "server": "own.py:FedAvg"}
    ) as federation:
        (old.home / "federation.yaml").write_text(yaml.safe_dump(federation.plan, sort_keys=False))
        old.run("deploy", "init", "federation.yaml", "--out", "bundles")
        starts = [["deploy", "start", federation.bundle(name).path] for name in NAMES]
        old.kill_in_mid_run(starts, federation.run, after_round=1)
        with continued(federation.run):
            federation.start(*NAMES)
            federation.finish()
        simulated = run_here(RunFolder.create(old.home / "simulated", federation.run.config))
        # Its first rounds had another matrix library.
        assert_close(weights_of(federation.run), weights_of(simulated), 1e-3)
        real, expected = (
            [r["kept"] for r in run.decisions()] for run in (federation.run, simulated)
        )
        assert real == expected
        assert "alice" in federation.run.clients_file.read_text()
