"""Whole runs on a table."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, f1_score

import hedgerow
from clients.data.options import ReadOptions
from clients.tables.frames import stored_frame
from fl_app.config.loading import read_document
from fl_app.config.names import ATTACKS
from fl_app.errors import InputError
from fl_app.experiment.configs import load_config
from fl_app.experiment.data import federate
from fl_app.experiment.runtime import Runtime
from fl_app.runs.folder import RunFolder
from strategies.registry import STRATEGIES
from tests.support import configured, patients, run_here


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    home, frame = tmp_path_factory.mktemp("tables"), patients(900)
    frame[:700].to_csv(home / "train.csv", index=False)
    frame[700:].to_csv(home / "test.csv", index=False)
    return home


@pytest.fixture
def on_table(simulate, tables):
    data = f"data={tables} data.label=outcome data.drop=site model=mlp"
    return lambda *assignments: simulate(data, *assignments)


@pytest.mark.filterwarnings("ignore:age has no value")
def test_the_defaults_and_predictions_that_agree_with_the_figures(tables, tmp_path):
    settings = {"data": {"name": tables, "label": "outcome", "client": "site"}, "threads": 1}
    config = load_config(read_document(settings), {})
    assert (config.model.name, config.topology.clients, config.attack) == ("mlp", 3, None)
    federation = federate(config)
    assert Runtime(config, federation.task, federation.splits.scoring).trainer.path.stack_size > 1
    folder = run_here(RunFolder.create(tmp_path / "run", config))
    test = pd.read_csv(tables / "test.csv", keep_default_na=False)
    from_file = hedgerow.predict(folder.path, tables / "test.csv")
    shuffled = test.drop(columns="outcome").iloc[::-1, ::-1].rename(columns=str.upper)
    assert hedgerow.predict(folder.path, shuffled)["class"].sort_index().equals(from_file["class"])
    last, pairs = folder.rounds()[-1], (test.outcome, from_file["class"])
    assert last["accuracy"] == np.mean(pairs[0] == pairs[1]) > 0.85
    assert last["macro_f1"] == pytest.approx(f1_score(*pairs, average="macro"))
    assert last["confusion"] == confusion_matrix(*pairs).tolist()
    assert "Confusion matrix" in hedgerow.report(folder.path).read_text()
    with pytest.raises(InputError, match="lacks age"):
        hedgerow.predict(folder.path, test.drop(columns="age"))


def test_a_dataframe_gives_the_files_federation(tables):
    def inputs(name):
        config = load_config(read_document({"data": {"name": name, "label": "outcome"}}), {})
        return federate(config).shares[0].inputs.tolist()

    frame = pd.read_csv(tables / "train.csv", keep_default_na=False)
    assert inputs(stored_frame(frame, [ReadOptions(label="outcome")])) == inputs(
        tables / "train.csv"
    )


def test_predict_names_what_is_missing_or_unheard_of_and_reads_any_spelling(on_table, tmp_path):
    folder, rows = on_table().path, patients(60).dropna().assign(cost=400.0)
    with warnings.catch_warnings(action="error", category=UserWarning):
        usual = hedgerow.predict(folder, rows)["probability"].tolist()
    assert hedgerow.predict(folder, rows.astype({"smokes": int}))["probability"].tolist() == usual
    rows.to_csv(file := tmp_path / "new.csv", index=False, encoding="cp1252")
    assert hedgerow.predict(folder, file, encoding="cp1252")["probability"].tolist() == usual
    with pytest.raises(InputError, match="--encoding"):
        hedgerow.predict(folder, file)
    for column, value in (("cost", np.nan), ("age", 5000), ("town", "Atlantis")):
        with pytest.warns(UserWarning, match=f"^{column} has .* in {len(rows)} of"):
            hedgerow.predict(folder, rows.assign(**{column: value}))


@pytest.mark.parametrize("name", [n for n in STRATEGIES.built_in if not n.startswith("dp-")])
def test_every_strategy_runs_on_a_table(on_table, name):
    assert on_table(f"topology.edges=0 server={name} rounds=1").rounds()[0]["updated"]


@pytest.mark.parametrize("name", ATTACKS.built_in)
def test_every_attack_runs_on_a_table(on_table, name):
    attack = f"attack.name={name} attack.clients=0.6 model.batch_norm={name == 'buffers'}"
    summary = on_table(attack, "edge=fedavg rounds=5").summary()
    assert summary["malicious_kept"] == 1
    assert name != "backdoor" or summary["backdoor_success"] > 0.9


@pytest.mark.parametrize("kind", ["hybrid", "twin", "pure"])
def test_the_quantum_models_sit_on_a_table(on_table, kind):
    rounds = on_table(f"model=quantum model.kind={kind} attack=none edge=fedavg").rounds()
    assert rounds[-1]["train_loss"] < rounds[0]["train_loss"]


def test_a_warm_start_keeps_the_earlier_encoding(on_table):
    first = on_table("attack=none rounds=6")
    second = on_table(f"attack=none seed=1 rounds=1 training.lr=1e-4 model.weights={first.path}")
    assert federate(second.config).task.spec == federate(first.config).task.spec
    assert second.summary()["accuracy"] == pytest.approx(first.summary()["accuracy"], abs=0.03)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("training.augment=true", "training.augment: is for images"),
        ("data.validation=0 calibrate=false edge=fedavg", "fitted on validation rows"),
    ],
)
def test_what_cannot_work_on_a_table_is_refused(on_table, setting, message):
    with pytest.raises(InputError, match=message):
        on_table(setting)


def test_the_intrusion_preset_says_where_to_get_its_data(tmp_path):
    with pytest.raises(InputError, match=r"NSL-KDD is not at .*unb\.ca"):
        federate(configured(f"data.dir={tmp_path}", preset="intrusion"))


def test_real_nsl_kdd(real_data):
    federation = federate(configured(f"data.dir={real_data('tables')}", preset="intrusion"))
    assert federation.source.classes == ["dos", "normal", "probe", "r2l", "u2r"]
    assert len(federation.splits.test) == 22_544
