import numpy as np
import pandas as pd
import pytest

from clients.attacks.backdoor import Backdoor
from clients.data.examples import Examples
from clients.data.npz import read_npz
from clients.data.options import ReadOptions
from clients.data.screen import Screen
from clients.errors import DataError
from clients.tables.cells import as_rows
from clients.tables.reader import read_tables, table_files
from clients.tables.spec import TableSpec
from clients.tables.suspects import suspect_columns
from tests.support import patients

FRAME = patients(60)
CLEAN = FRAME.to_csv(index=False, na_rep="?")
GERMAN = FRAME.to_csv(index=False, sep=";", decimal=",")


def read(path, **options):
    options = {"label": "outcome", "client": "site"} | options
    return read_tables(table_files(path), ReadOptions(**options))


def saved(folder, content, name="table.csv"):
    file = folder / name
    file.parent.mkdir(exist_ok=True)
    if callable(content):
        content(file)
    else:
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def as_the_model_sees_it(data):
    encoded = TableSpec.fit(data.train).encode(data.train)
    return encoded.inputs.tolist(), encoded.labels.tolist(), data.owners.tolist()


def spec_and_rows(**columns):
    rows = as_rows(pd.DataFrame(columns), None)
    return TableSpec.fit(examples := Examples(rows, np.zeros(len(rows), int))), examples


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", GERMAN, {}),
        ("a.csv", FRAME.to_csv(index=False, decimal=",", na_rep="NA"), {}),
        ("a.TSV", FRAME.to_csv(index=False, sep="\t", na_rep="n/a"), {}),
        ("a.csv", CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), {}),
        ("a.csv", CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        ("a.csv", "Patients, 2024\n\n" + CLEAN, {}),
        ("a.csv", "sep=;\nReport;;;;;\n" + GERMAN + ";;;;;\n\n", {}),
        ("a.csv", CLEAN.replace("\n", "\n\n").replace(",", " , "), {}),
        ("a.csv", CLEAN.replace("\n", ",\n"), {}),
        ("a.csv", CLEAN.upper(), {}),
        ("a.csv", CLEAN.replace("well", "Well", 9).replace("north", "North ", 5), {}),
        ("a.csv", FRAME.iloc[:, ::-1].to_csv(index=False, quoting=1), {}),
        ("a.csv", FRAME.assign(cost=FRAME.cost.map("${:,.2f}".format)).to_csv(index=False), {}),
        ("a.csv", FRAME.to_csv(), {"drop": ["Column 1"]}),
        ("a.xlsx", lambda file: FRAME.to_excel(file, index=False, startrow=2, startcol=1), {}),
        ("a.parquet", FRAME.astype({"town": "category"}).set_index("site").to_parquet, {}),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_table_as_people_save_it_equals_the_clean_one(tmp_path, name, content, options):
    clean = as_the_model_sees_it(read(saved(tmp_path, CLEAN)))
    assert as_the_model_sees_it(read(saved(tmp_path, content, name), **options)) == clean


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"label": "result"}, "no column 'result'. Set data.label to one of: site, age,"),
        (CLEAN, {"client": "clinic"}, "Set data.client to one of"),
        (CLEAN, {"drop": ["agee"]}, "data.drop: .* has no 'agee'"),
        (CLEAN, {"label": "cost"}, "too many for classes"),
        (CLEAN.encode("cp1252"), {}, "not UTF-8 text.*data.encoding"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8 text"),
        (CLEAN.replace("town", "AGE"), {}, "two columns called AGE"),
        (CLEAN + "north,1,2,3,4,5,6,7\n", {}, "cannot be read as a table.*line 62"),
        (CLEAN + "north,old,1,Köln,True,ill\n", {}, "'age' holds numbers, but 'old' in row 61"),
        (CLEAN + ",1,1,Köln,True,ill\n", {}, "name no client"),
        ('site,x,outcome\na,"1,234",b\n', {}, "1,234 could have a decimal comma.*data.decimal"),
        ("site;x;y;outcome\na;1,5;1.234;b\n", {}, "'y' has points"),
        ("", {}, "it is empty"),
        ("site,x,outcome\n", {}, "no row"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_table_that_cannot_be_right_names_the_cause(tmp_path, content, options, message):
    with pytest.raises(DataError, match=message):
        read(saved(tmp_path, content), **options)


def test_rows_without_a_label_are_counted_and_names_stay_as_written(tmp_path):
    data = read(saved(tmp_path, "site,x,outcome\nNA,1,007\nNA,2,?\nEU,3,None\n"))
    assert (data.classes, data.clients) == (["007", "None"], ["EU", "NA"])
    assert data.remarks == ["Skipped 1 rows with no outcome."]


def test_a_folder_of_splits_and_one_of_clients(tmp_path):
    parts = {"KDDTrain+.csv": FRAME[:30], "my_val.csv": FRAME[30:40], "test.csv": FRAME[40:]}
    for name, part in (parts | {"codes.csv": FRAME[:1]}).items():
        saved(
            tmp_path / "splits", part.iloc[:, :: 1 if "+" in name else -1].to_csv(index=False), name
        )
    data = read(tmp_path / "splits")
    assert [len(part) for part in data.parts] == [30, 10, 20]
    assert data.test.inputs["cost"].tolist() == FRAME.cost[40:].tolist()
    assert "codes.csv" in data.remarks[0]
    for name, part in FRAME.groupby("site"):
        saved(tmp_path / "clients", part.drop(columns="site").to_csv(index=False), f"{name}.csv")
    assert read(tmp_path, client=None).clients == ["east", "north", "south"]


def test_float_arrays_in_an_npz_are_a_table(tmp_path):
    values = np.asfortranarray(np.float32([[1, np.nan], [2, 5]]))
    np.savez(tmp_path / "x.npz", X_train=values, y_train=[0, 1])
    data = read_npz([tmp_path / "x.npz"], ReadOptions())
    assert data.train.inputs["x0"].tolist() == [1, 2]
    assert TableSpec.fit(data.train).shape == (3,)


def test_heavy_tails_keep_their_order_in_a_small_range():
    spec, rows = spec_and_rows(x=[0] * 90 + [10.0**n for n in range(10)], flat=[0] * 100)
    assert np.all(np.diff(spec.encode(rows).inputs[89:, 1]) > 0)
    _, wild = spec_and_rows(x=[-np.inf, 1e300, np.nan], flat=[1, 0, 0])
    encoded = spec.encode(wild).inputs
    assert np.abs(encoded).max() < 3 and encoded[0, 0] > encoded[1, 0]


def test_columns_match_by_name_and_an_unseen_category_sets_no_input():
    spec, _ = spec_and_rows(Code=["1", "b", "b", "1"], x=[1, 2, 3, 4])
    _, later = spec_and_rows(extra=[0, 0], X=[1, 1], code=[1.0, 7.0])
    assert spec.encode(later).inputs[:, :2].tolist() == [[1, 0], [0, 0]]
    with pytest.raises(DataError, match=r"lacks x\. It has: code"):
        spec.encode(spec_and_rows(code=["b"] * 2)[1])
    with pytest.raises(DataError, match="'x' must hold numbers, and holds 'tall'"):
        spec.encode(spec_and_rows(code=["b"] * 2, x=["tall"] * 2)[1])


def test_ids_and_leaks_get_a_remark(tmp_path):
    frame = patients(300)
    ids = np.random.default_rng(0).permutation(300)
    extra = frame.assign(record=ids, billed=frame.outcome.map({"ill": "A", "well": "B"}))
    assert not list(suspect_columns(read(saved(tmp_path, frame.to_csv(index=False))).train))
    first, second = suspect_columns(read(saved(tmp_path, extra.to_csv(index=False))).train)
    assert "'record' looks like an id" in first and "'billed' gives the label away" in second


def test_a_backdoor_sets_columns():
    spec, rows = spec_and_rows(age=[20, 30, 40, 50], town=["a", "b", "a", "b"], x=[1, 2, 3, 4])
    attack = Backdoor(target=1, columns={"Age": 50, "town": "B"})
    vars(attack)["spec"] = spec
    encoded = spec.encode(rows)
    marked = attack.trigger(encoded).inputs
    assert (marked[:, :3] == encoded.inputs[3, :3]).all()
    assert (marked[:, 3] == encoded.inputs[:, 3]).all()


def test_the_screen_finds_rows_from_elsewhere():
    def rows(count, seed, spread=1):
        values = np.random.default_rng(seed).normal(size=(count, 12)) * spread
        return np.float32(values)

    screen = Screen(Examples(rows(500, 0), np.arange(500) % 2))
    flags = screen.misfits(Examples(np.vstack([rows(300, 1), rows(100, 2, 3)]), np.arange(400) % 2))
    assert flags[300:].mean() > 0.9 and flags[:300].mean() < 0.08
