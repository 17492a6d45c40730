"""What a run says about each client, what its links cost, and which of its models it keeps."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import hedgerow
from edge.messages import Drop
from fl_app.errors import InputError
from fl_app.experiment.data import federate
from fl_app.interface.commands import _lengthened
from fl_app.report.page import write_report
from fl_app.runs.decisions import drop_reasons_of
from fl_app.runs.files import read_json, write_json
from fl_app.runs.folder import RunFolder, read_tensors
from fl_app.runs.resuming import refuse_other_experiment
from tests.support import SMALL, configured, new_run, patients, run_here, weights_of

SITES = ["서울 병원", "=east", "NA", "<b>swapped"]


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    home, frame = tmp_path_factory.mktemp("consortium"), patients(1600)
    frame["site"] = np.resize(SITES, len(frame))
    wrong = frame.site == SITES[3]
    frame.loc[wrong, "outcome"] = frame.outcome[wrong].map({"ill": "well", "well": "ill"})
    frame[:1200].to_csv(home / "train.csv", index=False)
    for name, rows in (("val", frame[1200:1400]), ("test", frame[1400:])):
        rows[rows.site != SITES[3]].to_csv(home / f"{name}.csv", index=False)
    settings = f"data={home} data.label=outcome data.client=site rounds=12 threads=1"
    settings += " data.categorical=site"
    folder = RunFolder.create(tmp_path_factory.mktemp("run"), configured(settings, preset=None))
    return run_here(folder)


def test_the_site_at_fault_is_named_first_and_nobody_is_called_honest(consortium):
    console = Console(file=io.StringIO(), markup=False, soft_wrap=True)
    page = write_report([consortium], consortium.path / "report.html", console).read_text()
    said = console.file.getvalue().strip()
    assert re.match(
        r"Client “<b>swapped” was excluded in 1\d of 12 rounds. Reason: mislabelled", said
    )
    assert page.index("&lt;b&gt;swapped” was excluded") < page.index("<h1>")
    assert "<b>" not in page
    assert re.search(r"<text[^>]*>서울 병원</text>", page)
    assert not re.search("no attackers|honest", said + page.partition("<h2>Runs")[0], re.IGNORECASE)


def test_each_client_has_a_row_with_its_own_figures(consortium):
    [run] = hedgerow.load(consortium.path).runs
    stored = pd.read_csv(consortium.clients_file)
    assert list(stored) == list(run.clients)
    assert ",".join(stored) == (
        "client,name,edge,examples,rounds_kept,rounds_dropped,reason,"
        "accuracy,personal_accuracy,alone_accuracy"
    )
    pd.testing.assert_frame_equal(stored.iloc[:, -3:], run.clients.iloc[:, -3:])
    assert "'=east" in set(stored.name)
    assert set(run.decisions.name) == {*SITES, "edge 0", "edge 1"}
    clients = run.clients.set_index("name")
    assert set(clients.examples) == {240}
    assert (clients.rounds_kept + clients.rounds_dropped == 12).all()
    assert clients.accuracy[SITES[3]] < 0.25 < 0.75 < clients.accuracy[SITES[:3]].min()
    assert clients[["personal_accuracy", "alone_accuracy"]].min(axis=None) > 0.75


def test_the_figures_are_those_of_the_kept_models_on_examples_that_nobody_trained_on(consortium):
    import torch

    federation = federate(consortium.config)
    for row in hedgerow.load(consortium.path).runs[0].clients.itertuples():
        test, share = federation.local_tests[row.client], federation.shares[row.client]
        assert len(test) == 60
        assert not {*map(bytes, test.inputs)} & {*map(bytes, share.inputs)}
        for client, figure in ((None, row.accuracy), (row.name, row.personal_accuracy)):
            chances = hedgerow.load_model(consortium.path, client=client).answer(
                torch.tensor(test.inputs)
            )
            assert np.mean(chances.argmax(1).numpy() == test.labels) == figure
    with pytest.raises(InputError, match=r"no client is called 'west'.*=east"):
        hedgerow.load_model(consortium.path, client="west")


@pytest.mark.parametrize(
    "setting",
    [
        "topology.edges=0",
        "topology.dropout=0.5 topology.participation=0.5",
        "client=hedgerow:Client",
    ],
)
def test_every_client_is_tested_alike_on_any_number_of_workers(tmp_path, setting):
    few, many = (
        run_here(new_run(tmp_path, "data.local_test=25% rounds=4", setting), workers=n)
        for n in (1, 3)
    )
    assert few.clients_file.read_bytes() == many.clients_file.read_bytes()
    assert pd.read_csv(few.clients_file).iloc[:, -3:].notna().all(axis=None)


def test_fine_tuning_that_goes_wrong_leaves_the_published_model(simulate):
    warm = simulate("attack=none edge=fedavg training.epochs=3")
    settings = "attack=none rounds=1 edge=validation-only edge.lr_factor=1e-4"
    folder = simulate(settings, f"model.weights={warm.path} data.local_test=0.3 training.lr=3")
    clients = hedgerow.load(folder.path).clients
    assert (clients.personal_accuracy >= clients.accuracy - 0.1).all()
    assert clients.personal_accuracy.mean() > clients.alone_accuracy.mean() + 0.2


def test_a_client_goes_with_its_edge_and_is_kept_by_any_one_reply():
    rows = [
        *[(1, 0, 7, 1, ""), (1, 0, 7, 0, "bad"), (1, 0, "", 1, "")],
        *[(2, 0, 7, 1, ""), (2, 0, "", 0, "huge"), (3, 0, 7, 0, "no-reply"), (4, 0, 7, 0, "bad")],
    ]
    keys = ("round", "edge", "client", "kept", "code")
    rows = [dict(zip(keys, map(str, row), strict=True)) for row in rows]
    drop_reasons = drop_reasons_of(row | {"tier": "edge", "reason": row["code"]} for row in rows)
    with_edge = Drop("edge-dropped", "its edge was dropped (huge)", Drop("huge", "huge"))
    assert drop_reasons == {7: {1: None, 2: with_edge, 4: Drop("bad", "bad")}}


def test_simulated_seconds_follow_the_formula(simulate):
    links = "network={client: {mbps: 2, latency_ms: 40}, edge: {mbps: 5}, server: {mbps: 4}}"
    flat, tiered = (
        simulate(f"rounds=1 attack=none '{links}'", setting)
        for setting in ("topology.edges=0", "edge=fedavg topology.edge_rounds=3")
    )
    size = 8e-6 * sum(values.nbytes for values in weights_of(flat).values())
    assert flat.rounds()[0]["simulated_seconds"] == pytest.approx(0.08 + size / 2 + 8 * size / 4)
    below, above = 0.08 + size / 2 + 4 * size / 5, 0.01 + size / 4 + 2 * size / 4
    assert tiered.rounds()[0]["simulated_seconds"] == pytest.approx(3 * below + above)


def test_a_setting_that_came_after_a_run_is_no_edit(simulate):
    manifest = read_json((folder := simulate("rounds=1")).federation_file)
    del manifest["settings"]["network.client.mbps"]
    write_json(folder.federation_file, manifest)
    refuse_other_experiment(folder)
    folder.write_config(configured(SMALL, "network.client.mbps=1"))
    with pytest.raises(InputError, match=r"mbps was 20\.0 and is 1\.0"):
        refuse_other_experiment(folder)


def test_the_best_round_is_kept(simulate):
    folder = simulate("rounds=8 edge=fedavg training.lr=0.5")
    best = 1 + np.argmax([record["validation_accuracy"] for record in folder.rounds()])
    assert folder.summary()["best_round"] == best < 8
    stopped = weights_of(simulate(f"rounds={best} edge=fedavg training.lr=0.5"))
    kept = read_tensors(folder.best_file)[0]
    assert all(np.array_equal(kept[name], stopped[name]) for name in stopped)


@pytest.mark.parametrize("schedule", ["constant", "cosine"])
def test_an_extended_run_equals_one_that_was_long_from_the_start(simulate, schedule):
    folder = simulate(f"training.schedule={schedule} data.local_test=0.2")
    with pytest.raises(InputError, match="more than the 3"):
        _lengthened(folder, 2)
    folder.write_config(_lengthened(folder, 5))
    refuse_other_experiment(folder)
    whole = simulate(
        f"training.schedule={schedule} training.schedule.rounds=3 rounds=5 data.local_test=0.2"
    )
    assert run_here(folder).summary()["weights_sha256"] == whole.summary()["weights_sha256"]
    assert folder.clients_file.read_bytes() == whole.clients_file.read_bytes()
