"""A run on a table publishes nobody's cells, loses no row or category, and names what differs."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgerow
from clients.tables.frames import copies_folder, stored_frame
from fl_app.config.loading import read_document
from fl_app.deploy.issuing import issue
from fl_app.errors import InputError
from fl_app.experiment.configs import load_config
from fl_app.experiment.data import federate
from fl_app.experiment.overview import overview_of
from fl_app.experiment.sources import read_options
from fl_app.interface import api
from fl_app.runs.folder import RunFolder
from tests.support import patients, run_here, run_until

pytestmark = pytest.mark.filterwarnings("ignore:age has no value")


def config_for(file, data=(), **settings):
    data = {"name": file, "label": "outcome", **dict(data)}
    return load_config(read_document({"data": data, "threads": 1, "rounds": 3} | settings), {})


@pytest.fixture
def save(tmp_path):
    def write(frame, name="table.csv", **options):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(file, index=False, **options)
        return file

    return write


@pytest.fixture
def run(tmp_path):
    def start(file, data=(), **settings):
        path = tmp_path / f"run-{len(list(tmp_path.glob('run-*')))}"
        return run_here(RunFolder.create(path, config_for(file, data, **settings)))

    return start


def personal_columns(rng, count):
    """Names and numbers of which each belongs to one person, who may have many rows."""
    people = rng.integers(15, count)
    person = rng.choice(people, count, p=rng.dirichlet([rng.choice([0.5, 50])] * people))
    return {
        "holder": np.array([f"Person{rng.integers(10**8)}" for _ in range(people)])[person],
        "card": rng.integers(10**6, 2 * 10**7, people)[person],
        "salary": rng.lognormal(11, 0.5, people).round(2)[person],
    }


def assert_holds_none(columns, texts):
    for name, cells in columns.items():
        # A number as a file might hold it: whole, or cut to what float32 keeps.
        forms = {str(cell).lower() for cell in cells}
        if cells.dtype.kind == "f":
            forms |= {str(float(np.float32(cell))) for cell in cells}
        forms = {form for form in forms if not form.endswith((".0", "000"))}
        for place, text in texts.items():
            assert not [form for form in forms if form in text], f"{name} in {place}"


@pytest.mark.parametrize("seed", range(12))
def test_no_cell_of_a_many_valued_column_is_in_the_encoding(save, seed):
    rng = np.random.default_rng(seed)
    columns = personal_columns(rng, count := rng.integers(100, 700))
    data = {"validation": rng.choice([0.03, 0.1, 0.5]).item(), "categorical": ["holder"]}
    spec = federate(config_for(save(patients(count).assign(**columns)), data)).task.spec
    assert {"holder", "card", "salary"} <= {column.name for column in spec.columns}
    assert_holds_none(columns, {"the encoding": spec.model_dump_json().lower()})


def test_no_such_cell_is_in_a_run_an_export_a_bundle_or_a_report(save, run, tmp_path):
    columns = personal_columns(np.random.default_rng(0), 500)
    columns["doctor"] = np.resize([f"Doctor {name}" for name in ("Ash", "Elm", "Oak")], 500)
    file = save(patients(500).assign(**columns))
    folder = run(file, {"client": "site", "categorical": ["holder"]})
    hedgerow.report(folder.path)
    for name in ("model.onnx", "model.pt2"):
        hedgerow.export(folder.path, folder.path / name)
    plan = {
        "experiment": {"data": {"label": "outcome"}, "model": {"weights": str(folder.path)}},
        "server": {"address": "127.0.0.1:9", "test": str(file), "validation": str(file)},
        "clients": {"north": {"data": str(file)}},
    }
    (tmp_path / "federation.yaml").write_text(json.dumps(plan))
    issue(tmp_path / "federation.yaml", folder.path / "bundles")
    files = [path for path in folder.path.rglob("*") if path.is_file()]
    assert {".onnx", ".pt2", ".html", ".safetensors", ".yaml"} <= {path.suffix for path in files}
    del columns["salary"]  # whose few digits a plot's coordinates have by chance
    assert_holds_none(columns, {p: p.read_bytes().decode("latin-1").lower() for p in files})


def test_a_category_that_only_clients_hold_is_learnt_and_not_listed(save, run, tmp_path):
    def table(count, states):
        state = np.resize(states, count)
        outcome = np.where(state % 2, "ill", "well")
        return patients(count).assign(state=[f"state {n}" for n in state], outcome=outcome)

    save(table(60, range(6)), "splits/val.csv")
    save(table(720, range(36)), "splits/train.csv")
    folder = run(tmp_path / "splits", rounds=30)
    assert folder.summary()["accuracy"] > 0.95
    assert b"state 1" not in folder.model_file.read_bytes()


def test_the_dropped_columns_of_a_dataframe_are_never_written(monkeypatch):
    monkeypatch.setattr(api, "run_job", lambda *_: [])
    cache = Path(os.environ["XDG_CACHE_HOME"]) / "hedgerow/frames"
    frame = patients(50).assign(secret="swordfish", patient_id=[f"p{n // 2}" for n in range(50)])
    data = {"name": frame, "label": "outcome"}
    before = set(cache.rglob("*.parquet"))
    with pytest.raises(InputError, match="has no 'secrte'"):
        hedgerow.sweep({"data": data | {"drop": "secrte"}, "sweep": {"grid": {"seed": [0]}}})
    api._launch(
        "run", None, True, source={"data": data}, overrides={"data.drop": ["Secret", "patient_id"]}
    )
    [file] = set(cache.rglob("*.parquet")) - before
    stored = pd.read_parquet(file)
    assert stored["secret"].isna().all() and stored["patient_id"].tolist()[:3] == ["0", "0", "1"]
    assert stored["cost"].tolist() == frame["cost"].tolist()


@pytest.mark.parametrize("group", [None, "patient_id"])
def test_a_dataframes_copy_lacks_what_is_left_out_and_reads_as_its_file(save, run, group):
    people = np.arange(300) // 3
    frame = patients(300).assign(
        patient_id=[f"secret-{n}" for n in people],
        card=4_111_000_000_000_000 + people,
        ward=[f"ward {n}" for n in range(300)],
    )
    frame.index = pd.Index([f"Secret Person {n}" for n in range(300)], name="who")
    frame["name"] = [f"Secret Name {n}" for n in people]
    if group:
        frame["chart"] = 411_100_001 + people * 37
    data = {"group": group, "categorical": ["ward"]}
    config = config_for(save(frame.reset_index()), data)
    copy = stored_frame(frame, [read_options(config.data)])
    text = pd.read_parquet(copy).to_csv().lower()
    assert "secret" not in text and "4111000" not in text and "ward 299" in text
    from_file, from_copy = federate(config), federate(config_for(copy, data))
    assert from_copy.source.remarks == from_file.source.remarks
    assert from_copy.source.checksum == from_file.source.checksum
    if group is None:
        earlier = run(config.data.name, {"categorical": ["ward", "card"]})
        with pytest.raises(InputError, match="reads card, which would be left out"):
            run(copy, data, model={"weights": str(earlier.path)})


def test_a_refused_dataframe_leaves_no_copy_and_an_accepted_one_says_where(monkeypatch, capsys):
    def read_only(command, arguments, *_):
        load_config(read_document(arguments["source"]), {})
        return []

    def launch(**data):
        data = {"name": patients(71), "label": "outcome"} | data
        api._launch("run", None, False, source={"data": data}, overrides={})

    monkeypatch.setattr(api, "run_job", read_only)
    before = set(copies_folder().glob("*"))
    with pytest.raises(InputError, match="the DataFrame has no column 'clinic'"):
        launch(client="clinic")
    assert set(copies_folder().glob("*")) == before and not capsys.readouterr().out
    launch()
    with pytest.raises(InputError):
        launch(client="clinic")  # which must leave the copy that the accepted run needs
    [copy] = set(copies_folder().glob("*")) - before
    assert capsys.readouterr().out.count(str(copy)) == 1


def test_predict_names_smaller_units_and_advises_no_setting(save, run):
    frame = patients(300).assign(glucose=np.random.default_rng(0).normal(120, 25, 300).round(1))
    folder = run(save(frame))
    in_mmol = frame.assign(glucose=frame["glucose"] / 18)
    with pytest.warns(UserWarning, match="glucose has far smaller numbers"):
        hedgerow.predict(folder.path, in_mmol)
    with pytest.warns(UserWarning, match="glucose has a value unlike any known"):
        hedgerow.predict(folder.path, in_mmol[:1])
    with pytest.raises(InputError, match=r"'<40'.*for a missing value$"):
        hedgerow.predict(folder.path, frame.assign(glucose="<40"))


def test_predict_gives_one_answer_for_each_row(save, run, tmp_path):
    folder, rows = run(save(patients(300))), patients(6)
    expected = hedgerow.predict(folder.path, rows)
    repeated = hedgerow.predict(hedgerow.load(folder.path).runs[0], rows.set_axis([0, 1] * 3))
    assert repeated.index.tolist() == [0, 1] * 3
    assert repeated.to_numpy().tolist() == expected.to_numpy().tolist()
    header, *lines = save(rows, "new.csv").read_text().splitlines()
    lines[2:2] = [",,,,,", "", header]
    lines += ["Total,300,,,,", "Source: the registry"]
    (file := tmp_path / "new.csv").write_text("\n".join(['"Clinic\nMarch",,', header, *lines]))
    with pytest.warns(UserWarning, match=r"Skipped 1 row \(row 5\) with a repeated header"):
        answers = hedgerow.predict(folder.path, file)
    assert answers["row"].tolist() == list(range(1, 12))
    skipped = answers["class"][answers["probability"].isna()].str.removeprefix("skipped: ")
    few = "too few inputs"
    assert skipped.tolist() == [few, few, "a repeated header", "totals", few]
    assert answers["probability"].dropna().tolist() == pytest.approx(
        expected["probability"].tolist()
    )


def test_predict_reads_a_file_as_the_run_did(save, run, tmp_path):
    frame = patients(300).drop(columns="age")
    frame["day"] = pd.to_datetime(19_000 + np.arange(300) * 3, unit="D")
    frame["ward"] = np.resize(["007", "12", "3b"], 300)
    german = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "encoding": "cp1252"}
    folder = run(save(frame, **german), {"encoding": "cp1252"})
    row = frame[:1].assign(cost=1.234, day=pd.Timestamp("2023-02-01"), town="Köln")
    expected = hedgerow.predict(folder.path, row)["probability"].tolist()
    for options in (german, {"encoding": "cp1252"}):
        answers = hedgerow.predict(folder.path, save(row, "new.csv", **options))
        assert answers["probability"].tolist() == expected


def test_a_workbook_and_its_csv_agree_and_predict_takes_the_runs_sheet(save, run, tmp_path):
    frame = patients(300).assign(stenosis=np.arange(300) % 100 / 100)
    with pd.ExcelWriter(book := tmp_path / "years.xlsx") as writer:
        frame[:20].to_excel(writer, sheet_name="2023", index=False)
        frame.to_excel(writer, sheet_name="2024", index=False)
    folder = run(book, {"subset": 2024})
    as_text = save(frame.assign(stenosis=frame["stenosis"].map("{:.0%}".format)))
    from_book, from_text = (hedgerow.predict(folder.path, file) for file in (book, as_text))
    assert from_book["probability"].tolist() == pytest.approx(from_text["probability"].tolist())


def rows_of_each_split(federation):
    """By their `cost`, which is each row's own."""
    source, splits = federation.source, federation.splits
    encoded = federation.task.spec.encode(source.train).inputs
    number = {row.tobytes(): n for n, row in enumerate(encoded)}
    parts = [splits.test, splits.scoring, *federation.shares, *federation.local_tests.values()]
    return [[number[row.tobytes()] for row in part.inputs] for part in parts]


@pytest.mark.parametrize("client", [None, "site"])
def test_a_group_stays_in_one_split(save, client):
    frame = patients(600).assign(person=np.arange(600) // 6, cost=np.arange(600) + 0.5)
    frame["site"] = np.where(frame.index % 30 == 0, "north", frame["site"][frame["person"]])
    data = {"group": "person", "client": client, "local_test": 0.2}
    federation = federate(config_for(save(frame), data))
    test, validation, *others = (
        set(frame["person"][rows]) for rows in rows_of_each_split(federation)
    )
    count = len(federation.shares)
    parts = [test, validation, set().union(*others[:count]), *others[count:]]
    assert all(parts) and sum(map(len, parts)) == 100
    assert "person" not in federation.source.reading.kinds
    scoring, people = federation.splits.scoring, frame["person"][rows_of_each_split(federation)[1]]
    assert scoring.groups.tolist() == people.tolist()
    assert scoring.shared()[3:9].groups.tolist() == people[3:9].tolist()
    assert federate(config_for(save(frame))).splits.scoring.groups is None


def test_a_group_in_two_of_the_datas_own_splits_is_refused(save, tmp_path):
    frame = patients(100).assign(person=np.arange(100) // 6)
    save(frame[:80], "splits/train.csv")
    save(frame[80:], "splits/test.csv")
    with pytest.raises(InputError, match="1 values of 'person' have rows in more than one"):
        config_for(tmp_path / "splits", {"group": "person"})


def test_the_latest_rows_are_tested_on_at_each_site_too(save):
    days = np.random.default_rng(0).integers(19_000, 19_200, 600)
    frame = patients(600).assign(seen=pd.to_datetime(days, unit="D"), cost=np.arange(600) + 0.5)
    federation = federate(config_for(save(frame), {"time": "seen", "client": "site"}))
    test, *others = (days[rows] for rows in rows_of_each_split(federation))
    assert len(test) == pytest.approx(120, abs=5) and test.min() > max(map(max, others))
    assert all(own.max() < held.min() for own, held in zip(others[1:4], others[4:], strict=True))


@pytest.mark.parametrize("has_own_validation", [True, False])
def test_other_spellings_and_units_are_named_before_round_1(
    save, run, tmp_path, has_own_validation
):
    frame = patients(900).assign(weight=np.random.default_rng(0).normal(80, 12, 900).round(1))
    frame["smokes"] = frame["smokes"].map({True: "smoker", False: "never"})
    save(frame[:100], "sites/val.csv") if has_own_validation else None
    for site, rows in frame[100:].groupby("site"):
        if site == "north":  # which has the labels the wrong way round too
            rows = rows.assign(weight=rows["weight"] * 2.2, smokes=rows["smokes"].str[0])
            rows["outcome"] = rows["outcome"].map({"ill": "well", "well": "ill"})
        save(rows.drop(columns="site"), f"sites/clients/{site}.csv")
    config = config_for(tmp_path / "sites")
    [remark] = [r for r in overview_of(config, federate(config)).remarks if "unlike" in r]
    assert "north" in remark and "smokes has other categories" in remark
    assert "weight has far larger numbers" in remark
    folder = run(tmp_path / "sites", rounds=10, training={"epochs": 3})
    clients = hedgerow.load(folder.path).clients.set_index("name")
    if has_own_validation:  # else its own rows are among the trusted ones, and it is kept
        assert "smokes has other categories" in clients["reason"]["north"]
    assert "mislabelled" not in clients["reason"]["north"]


def test_a_warm_start_refuses_a_column_that_it_could_not_use(save, run):
    first = run(save(patients(300)))
    wider = save(patients(300).assign(troponin=np.linspace(0, 1, 300)), "wider.csv")
    with pytest.raises(InputError, match="does not read troponin"):
        run(wider, model={"weights": str(first.path)})
    assert run(wider, {"drop": "troponin"}, model={"weights": str(first.path)}).completed_rounds()


def test_a_run_does_not_resume_once_its_columns_have_swapped_names(save, tmp_path):
    from fl_app.experiment.sources import forget_data

    frame = patients(300)
    run_until(folder := RunFolder.create(tmp_path / "run", config_for(save(frame))), 3)
    save(frame.rename(columns={"age": "cost", "cost": "age"}))
    forget_data()
    with pytest.raises(InputError, match="the data has changed"):
        run_here(folder)
