from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from clients.attacks.backdoor import Backdoor
from clients.data.examples import Examples
from clients.data.npz import read_npz
from clients.data.options import ReadOptions
from clients.data.reading import Reading
from clients.data.screen import Screen
from clients.data.splits import hold_out_local_test
from clients.errors import DataError
from clients.tables.files import table_of
from clients.tables.folders import table_files
from clients.tables.mismatches import mismatches_by_client, odd_cells
from clients.tables.reader import read_tables
from clients.tables.rows import Columns
from clients.tables.skipping import rows_without_an_answer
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
    encoded = TableSpec.fit(data.train.inputs, data.train.inputs).encode(data.train)
    return encoded.inputs.tolist(), encoded.labels.tolist(), data.owners.tolist()


def spec_and_rows(**columns):
    frame = pd.DataFrame(columns)
    kinds = {name: "numbers" if frame[name].dtype.kind in "if" else "categories" for name in frame}
    rows, _ = Columns([table_of(frame, "test")]).rows(Reading(kinds=kinds), None)
    return TableSpec.fit(rows, rows), Examples(rows, np.zeros(len(rows), int))


def with_line(number, change, text=CLEAN):
    lines = text.splitlines()
    lines[number - 1] = change(lines[number - 1])
    return "\n".join(lines) + "\n"


def with_column(values, **options):
    return FRAME.assign(x=np.resize(np.array(values, object), len(FRAME))).to_csv(
        index=False, **options
    )


def with_labels(values):
    return FRAME.assign(outcome=np.resize(values, len(FRAME))).to_csv(index=False)


def workbook(change, frame=FRAME):
    def write(file):
        with pd.ExcelWriter(file) as writer:
            frame.to_excel(writer, sheet_name="Data", index=False)
            change(writer.book)

    return write


def hide_an_old_sheet_in_front(book):
    old = book.create_sheet("Old", 0)
    old.append(list(FRAME))
    old.sheet_state, book.active = "hidden", 1


NOTED = FRAME.assign(note="ok").to_csv(index=False)
NOTED_WITH_TABS = NOTED.replace(",", "\t")
ZERO_ONE = FRAME.assign(outcome=(FRAME.outcome == "well") * 1).to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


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
        ("a.csv", FRAME.to_csv(), {}),
        ("a.csv", FRAME.to_csv(index_label=False), {}),  # as R writes row names
        ("a.csv", HEADER + "\n" + BODY.replace("\n", ",\n"), {}),
        ("a.csv", '"Clinic export\nMarch",,,,,\n' + CLEAN, {}),
        ("a.csv", "Predict:,outcome,,,,\n" + CLEAN, {}),
        ("a.csv", CLEAN.replace("cost", '"cost\n(EUR)"'), {}),
        ("a.csv", CLEAN + "Source: the registry\n", {}),
        ("a.csv", with_line(30, lambda line: f"{line}\n{HEADER}"), {}),
        ("a.csv", ZERO_ONE + "Total,1,2,,3,33\n", {}),
        ("a.csv", ZERO_ONE + "Total,1,2,,3,33\n\nSource: the registry\n", {}),
        ("a.csv", ZERO_ONE + f"all,,{FRAME.cost.sum()},,,{sum(FRAME.outcome == 'well')}\n", {}),
        ("a.csv", FRAME.assign(cost=FRAME.cost.map("₹{}".format)).to_csv(index=False), {}),
        ("a.data", CLEAN, {}),
        ("a.txt", CLEAN, {}),
        ("a.xlsx", workbook(hide_an_old_sheet_in_front), {}),
        ("a.parquet", FRAME.assign(tags=[["a"], ["b", "c"]] * 30).to_parquet, {"drop": ["tags"]}),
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
        (CLEAN, {"categorical": ["twon"]}, "data.categorical: .* has no 'twon'"),
        (CLEAN + "north,1,2,3,4,5,6,7\n", {}, "line 62 has 8 cells where 6"),
        (with_line(9, lambda line: line.split(",", 1)[1]), {}, "line 9 has 5 cells where 6"),
        (NOTED.replace(",ok", ',"', 2), {}, "line 2 opens a quote .* up to line 3"),
        (with_line(5, lambda line: line[:-2] + '"dizzy', NOTED_WITH_TABS), {}, "line 5 opens a"),
        (CLEAN + "north,old,1,Köln,True,ill\n", {}, "'age' holds numbers, but 'old' in .*line 62"),
        (CLEAN + ",1,1,Köln,True,ill\n", {}, "name no client"),
        (CLEAN + "N/A,1,1,Köln,True,ill\n", {}, "name no client.*line 62"),
        (FRAME.assign(site="").to_csv(index=False), {}, "60 rows name no client"),
        (
            with_column(["1,234", "5,678"]),
            {"drop": ["cost", "age"]},
            "'1,234' .* thousands separator. Set data.decimal",
        ),
        (
            with_column(["45.000", "900"], sep=";").replace(";?", ";"),
            {"drop": ["cost", "age"]},
            "data.decimal",
        ),
        (with_column(["1,5", "0.25"]), {}, "Use one decimal mark"),
        (with_column([f"{n} kg" for n in range(60)]), {}, "'x' has numbers with units"),
        (with_column([*range(20), "V10"]), {}, "'V10' .* data.categorical"),
        (with_column([f"{90 + n}/80" for n in range(60)]), {}, "in several parts.*'90/80'.*drop"),
        (with_column([f"14:{n:02}" for n in range(20)]), {}, "in several parts.*'14:00'"),
        (with_column(["01/17/47", "03/04/1999"]), {}, "years of two digits.*'01/17/47'.*drop"),
        (with_column(["17-Jan-47", "Feb 3, 51"]), {}, "years of two digits"),
        (with_column(["17.01.47 08:30", "18.01.47"]), {}, "years of two digits"),
        (
            with_column(["$1", "€2"]) + "north,old,1,Köln,True,ill,$1\n",
            {},
            "'age' holds numbers.*data.drop.*\n.*'x' mixes",
        ),
        (with_column(["$1", "€2"]), {}, "'x' mixes"),
        (with_column(["5%", "7"]), {}, "'x' holds percentages, but '7'"),
        (with_column(["01/02/2024", "03/04/2024"]), {}, "day could be its month"),
        (with_column(["13/02/2024", "03/14/2024"]), {}, "Write dates as"),
        (with_labels(["NA", "EU", "AS"]), {}, "'NA' .* data.categorical"),
        (with_labels(["AA", "Aa", "aa"]), {}, "AA, Aa, aa. .* data.categorical"),
        (CLEAN, {"time": "age"}, "name no time"),
        ("", {}, "it is empty"),
        ("site,x,outcome\n", {}, "no row"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_table_that_cannot_be_right_names_the_cause(tmp_path, content, options, message):
    with pytest.raises(DataError, match=message):
        read(saved(tmp_path, content), **options)


def test_rows_without_a_label_are_named_and_names_stay_as_written(tmp_path):
    text = "site,x,outcome\nNA,1,007\nNA,2,?\nEU,3,None\n"
    data = read(saved(tmp_path, text), categorical=["site"])
    assert (data.classes, data.clients) == (["007", "None"], ["EU", "NA"])
    assert data.remarks == ["Skipped 1 row (line 3) with no outcome."]


@pytest.mark.parametrize("classes", [["AS", "EU", "NA"], ["AA", "Aa", "aa"], ["1.1", "1.10", "2"]])
def test_a_categorical_label_is_taken_as_written(tmp_path, classes):
    data = read(saved(tmp_path, with_labels(classes)), categorical=["outcome"])
    assert (data.classes, len(data.train)) == (classes, 60)


def test_the_sites_spellings_of_a_number_are_one_class(tmp_path):
    for name, labels in {"a": ["1", "0"], "b": ["1.00", "0.00"], "c": ["TRUE", "FALSE"]}.items():
        saved(tmp_path / "clients", with_labels(labels), f"{name}.csv")
    data = read(tmp_path, client=None)
    assert (data.classes, data.train.labels.tolist()) == (["0", "1"], [1, 0] * 90)


@pytest.mark.parametrize(
    ("labels", "is_quantity"),
    [
        (np.arange(900) % 30, False),
        (np.arange(900) % 70 + 20, True),
        (np.arange(900) % 30 / 2, True),
        (np.random.default_rng(0).poisson(12, 900), True),
    ],
)
def test_a_quantity_is_no_label(tmp_path, labels, is_quantity):
    file = saved(tmp_path, patients(900).assign(outcome=labels).to_csv(index=False))
    assert len(read(file, categorical=["outcome"]).classes) == len(set(labels))
    with pytest.raises(DataError, match="no regression") if is_quantity else nullcontext():
        read(file)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["45.000", "900"], {"decimal": ",", "drop": ["cost", "age"]}, [45_000, 900]),
        (["1.500", "2,5"], {"drop": ["cost", "age"]}, [1_500, 2.5]),
        (["45%", "0"], {}, [0.45, 0]),
        (["1970-01-11", "1970-02-01 12:00"], {}, [10, 31.5]),
        (["13/01/1970", "01/02/1970"], {}, [12, 31]),
        (["01/13/1970", "01/02/1970"], {}, [12, 1]),
        (["01.02.1970", "3 Feb 1970"], {}, [31, 33]),
        (["Feb 1970", "Jan 3, 1970"], {}, [31, 2]),
        (["007", "012"], {}, ["7", "12"]),
        (["250", "401"], {"categorical": ["X"]}, ["250", "401"]),
        (["1.1", "1.10"], {"categorical": ["x"]}, ["1.1", "1.10"]),
        (["Aa", "aa"], {}, ["Aa", "aa"]),
        (["Yes", "YES", "No", "NO"], {}, ["yes", "yes", "no", "no"]),
    ],
)
def test_a_column_means_what_it_says(tmp_path, cells, options, expected):
    data = read(saved(tmp_path, with_column(cells, sep=";")), **options)
    assert data.train.inputs["x"][: len(cells)].tolist() == pytest.approx(expected)


def test_parquet_keeps_its_categories_and_names_a_column_of_lists(tmp_path):
    coded = FRAME.assign(ward=pd.Categorical([310, 47] * 30))
    assert (
        read(saved(tmp_path, coded.to_parquet, "a.parquet")).reading.kinds["ward"] == "categories"
    )
    with pytest.raises(DataError, match="'tags' holds lists"):
        read(saved(tmp_path, FRAME.assign(tags=[["a"], []] * 30).to_parquet, "a.parquet"))


def test_merged_cells_fill_their_rows_and_uncomputed_formulas_are_named(tmp_path):
    merged = workbook(
        lambda book: book["Data"].merge_cells("G2:G41"), FRAME.assign(x=range(0, 300, 5))
    )
    assert read(saved(tmp_path, merged, "a.xlsx")).train.inputs["x"][38:41].tolist() == [0, 0, 200]
    with pytest.raises(DataError, match=r"'x' of .* is empty. If it holds formulas"):
        read(saved(tmp_path, workbook(id, FRAME.assign(x="=B2*2")), "a.xlsx"))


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
    assert TableSpec.fit(data.train.inputs, data.train.inputs).shape == (3,)


def test_heavy_tails_keep_their_order_in_a_small_range():
    spec, rows = spec_and_rows(x=[0] * 900 + [1.2**n for n in range(100)], flat=[0] * 1000)
    assert np.all(np.diff(spec.encode(rows).inputs[899::10, 1]) > 0.005)
    _, wild = spec_and_rows(x=[-np.inf, 1e300, np.nan], flat=[1, 0, 0])
    encoded = spec.encode(wild).inputs
    assert np.abs(encoded).max() < 3 and encoded[0, 0] > encoded[1, 0]


def test_columns_match_by_name_and_an_unseen_category_sets_no_input():
    spec, _ = spec_and_rows(Code=["1", "b"] * 5, x=range(10))
    _, later = spec_and_rows(extra=[0, 0], X=[1, 1], code=[1.0, 7.0])
    assert spec.encode(later).inputs[:, :2].tolist() == [[1, 0], [0, 0]]
    with pytest.raises(DataError, match=r"lacks x\. It has: code"):
        spec.encode(spec_and_rows(code=["b"] * 2)[1])
    with pytest.raises(DataError, match="'x' must hold numbers"):
        spec.encode(spec_and_rows(code=["b"] * 2, x=["tall"] * 2)[1])


def test_ids_and_row_numbers_are_left_out_and_named(tmp_path):
    order = np.random.default_rng(0).permutation(300)
    frame = patients(300).assign(
        record=order, visitID=order // 10, remark=[f"seen on day {n}" for n in order], unit="kg"
    )
    data = read(saved(tmp_path, frame.assign(mass_index=order // 9, pay=order * 997).to_csv()))
    assert list(data.reading.kinds) == ["age", "cost", "town", "smokes", "mass_index", "pay"]
    left_out, repeating = data.remarks
    assert all(name in left_out for name in ("column 1", "record", "visitID", "remark", "unit"))
    assert "data.group: visitID" in repeating
    assert "visitID" in read(tmp_path / "table.csv", categorical=["visitID"]).reading.kinds


@pytest.mark.parametrize(
    "form",
    ["41111111{:08}".format, "+49 171 {:07}".format, "(555) 010-{:04}".format, (4e15).__add__],
)
def test_card_and_phone_numbers_are_left_out_and_named(tmp_path, form):
    data = read(saved(tmp_path, with_column([form(n * 997) for n in range(8)])))
    assert "x" not in data.reading.kinds
    assert "'x' looks like card or phone numbers" in data.remarks[0]
    spec = TableSpec.fit(data.train.inputs, data.train.inputs)
    assert (
        "3 numeric columns (age, cost, smokes) and 1 categorical column (town)" in spec.describe()
    )


@pytest.mark.parametrize(
    ("cells", "remark"),
    [
        ([-1, 20, 45, 90], "'x' has -1 in 15 rows"),
        ([-99, -5, 12, 30], "'x' has -99 in 15 rows"),
        ([999, 1, 2, 3], "'x' has 999 in 15 rows"),
        ([f"ward {n}" for n in range(15)], "'x' has only a few rows for each value"),
        (["ward"] * 40 + [f"ward {n}" for n in range(15)], "many categories with no order: x"),
        ([-1, 0, 1], None),
        ([-3, -1, 2, 60, 99], None),
    ],
)
def test_a_column_that_may_be_misread_gets_a_remark(tmp_path, cells, remark):
    remarks = read(saved(tmp_path, with_column(cells))).remarks
    assert [remark in text for text in remarks] == ([True] if remark else [])


def test_sites_or_splits_that_spell_their_classes_differently_are_named(tmp_path):
    words = FRAME.assign(outcome=np.resize(["yes", "no"], 60))
    letters = words.assign(outcome=words.outcome.str[0].str.upper())
    mixed = words.mask(words.site == "north", letters)
    file = saved(tmp_path, mixed.to_csv(index=False))
    with pytest.raises(
        DataError, match=r"north has N, Y, but south has no, yes.*data\.categorical"
    ):
        read(file)
    assert len(read(file, categorical=["outcome"]).classes) == 4
    mixed.loc[mixed.groupby("site").head(1).index, "outcome"] = "unsure"
    [remark] = read(saved(tmp_path, mixed.to_csv(index=False))).remarks
    assert "Only north has the class N, Y, and only it lacks no, yes" in remark
    saved(tmp_path / "splits", words.to_csv(index=False), "train.csv")
    saved(tmp_path / "splits", letters.to_csv(index=False), "test.csv")
    with pytest.raises(DataError, match="test has N, Y, but train has no, yes"):
        read(tmp_path / "splits")
    one_class_each = saved(tmp_path, FRAME.assign(outcome=FRAME.site).to_csv(index=False))
    assert read(one_class_each).remarks == []


def test_ids_that_each_site_counts_from_1_are_refused_and_shared_people_shrink_no_test(tmp_path):
    frame = patients(300)
    frame["person"] = frame.groupby("site").cumcount() // 2
    with pytest.raises(DataError, match="'person' at east are at other clients too"):
        read(saved(tmp_path, frame.to_csv(index=False)), group="person")
    frame["person"] = frame.site.where(frame.person >= 20, "any") + frame.person.astype(str)
    data = read(saved(tmp_path, frame.to_csv(index=False)), group="person")
    assert data.remarks == ["20 values of 'person' are at several clients, so in no local test."]
    rows = np.flatnonzero(data.owners == 0)
    _, tested = hold_out_local_test(data, rows, 0.2, seed=0, client=0)
    assert len(tested) == pytest.approx(0.2 * len(rows), abs=1)
    assert not frame.person[tested].str.startswith("any").any()


@pytest.mark.parametrize(("group", "common"), [(None, 6), ("person", 0)])
def test_the_encoding_stores_no_text_and_no_hash_of_a_small_groups_category(
    tmp_path, group, common
):
    person = np.arange(60) // 10
    frame = FRAME.assign(site="north", person=person, kin=[f"Relative {n}" for n in person])
    file = saved(tmp_path, frame.to_csv(index=False))
    rows = read(file, group=group, categorical=["kin"]).train.inputs
    spec = TableSpec.fit(rows, rows)
    widths = {column.name: column.width for column in spec.columns}
    assert (widths["kin"], widths["town"]) == (common, 3)
    assert "relative" not in spec.model_dump_json().lower()


def test_two_categories_with_one_short_hash_stay_apart():
    spec, rows = spec_and_rows(code=["bodo", "cebi"] * 5)
    first, second = spec.encode(rows).inputs[:2]
    assert spec.columns[0].common == [] and (first != second).any()


def test_each_sites_own_doctors_are_no_difference_in_spelling(tmp_path):
    frame = patients(300)
    frame["doctor"] = frame.site + np.resize([" one", " two", " three"], 300)
    frame["town"] = frame.town.where(frame.site != "north", frame.town.str[:2])
    found = mismatches_by_client(read(saved(tmp_path, frame.to_csv(index=False))))
    assert {client: [each.column for each in found[client]] for client in found} == {1: ["town"]}


def test_a_column_that_gives_the_label_away_gets_a_remark(tmp_path):
    frame = patients(300).assign(outcome=np.resize(["ill", "well", "unsure"], 300))
    assert not list(suspect_columns(read(saved(tmp_path, frame.to_csv(index=False))).train))
    extra = frame.assign(billed=frame.outcome.str[0], dose=frame.cost.where(frame.outcome == "ill"))
    first, second = suspect_columns(read(saved(tmp_path, extra.to_csv(index=False))).train)
    assert "'billed' gives the label away" in first and "'dose' gives the label away" in second


@pytest.mark.parametrize("title", ["Subtotal", "{} Total", "Total for {}", "Average"])
@pytest.mark.parametrize("is_sparse", [True, False])
def test_subtotals_are_skipped_wherever_they_stand(tmp_path, title, is_sparse):
    frame = FRAME.assign(outcome=(FRAME.outcome == "well") * 1).drop(columns="smokes")
    parts = []
    for site, rows in frame.groupby("site"):
        totals = {"town": title.format(site), "outcome": rows.outcome.sum()}
        if not is_sparse:
            totals |= {"site": site, "age": rows.age.sum(), "cost": rows.cost.sum()}
        parts += [rows, pd.DataFrame([totals])]
    file = saved(tmp_path, pd.concat(parts).to_csv(index=False))
    data = read(file)
    assert (data.classes, len(data.train)) == (["0", "1"], 60)
    assert "Skipped 3 rows" in data.remarks[0]


def test_a_category_called_subtotal_is_no_row_of_totals(tmp_path):
    frame = FRAME.assign(resection=np.resize(["total", "subtotal", "total hip", "average"], 60))
    frame.loc[5, ["age", "cost", "town"]] = None
    assert len(read(saved(tmp_path, frame.to_csv(index=False))).train) == 60


@pytest.mark.parametrize(("group", "visits"), [(None, 6), ("person", 6), ("person", 30)])
def test_columns_that_name_people_are_left_out_and_real_categories_stay(tmp_path, group, visits):
    rows = np.arange(600)
    person = rows // visits
    people = {"name": [f"Name {n}" for n in person]}
    real = {
        "state": [f"state {n % 30}" for n in rows],
        "platelets": 150_001 + rows * 397,
        "price": 1_000_000 + rows * 5_000,
        "day": pd.to_datetime(rows, unit="D").strftime("%Y%m%d"),
    }
    frame = patients(600).assign(site="north", person=person, **people, **real)
    data = read(file := saved(tmp_path, frame.to_csv(index=False)), group=group)
    assert set(real) <= set(data.reading.kinds) and not set(people) & set(data.reading.kinds)
    assert "'name'" in data.remarks[0] and ("data.group" in data.remarks[0]) == (group is None)
    assert "name" in read(file, group=group, categorical=["name"]).reading.kinds


@pytest.mark.parametrize(("group", "visits"), [(None, 4), ("person", 4), ("person", 1)])
def test_whole_numbers_are_left_out_only_if_they_match_the_groups(tmp_path, group, visits):
    rng, person = np.random.default_rng(0), np.arange(160) // visits
    real = {
        "turnover": rng.integers(10**6, 10**7, 160),
        "assets": rng.integers(10**8, 10**11, 160),
        "height": rng.integers(150, 200, 160)[person],
        "born": pd.to_datetime(person * 90, unit="D").strftime("%Y%m%d"),
    }
    frame = patients(160).assign(site="north", person=person, chart=100_003 + person * 997, **real)
    data = read(saved(tmp_path, frame.to_csv(index=False)), group=group)
    assert {data.reading.kinds[name] for name in real} == {"numbers"}
    [remark] = [remark for remark in data.remarks if "chart" in remark]
    if group and visits > 1:
        assert "chart" not in data.reading.kinds and "turnover" not in str(data.remarks)
    else:
        assert "chart" in data.reading.kinds and "data.drop" in remark


@pytest.mark.parametrize("factor", [18, 1 / 12])
def test_predict_names_other_units_though_one_site_had_them(factor):
    usual = np.random.default_rng(0).normal(100, 15, 80)
    spec, _ = spec_and_rows(x=np.r_[usual[:60], usual[60:] * factor])

    def remarks(values):
        return str(list(odd_cells(spec, spec_and_rows(x=values)[1].inputs, np.arange(80))))

    assert "other units" in remarks(usual * factor) and remarks(usual) == "[]"


@pytest.mark.parametrize("seed", range(10))
def test_predict_finds_nothing_odd_in_counts_shares_and_flags(seed):
    rng = np.random.default_rng(seed)
    columns = {"count": rng.integers(0, 15, 300), "share": rng.random(300)}
    _, rows = spec_and_rows(**columns, flag=rng.integers(0, 2, 300))
    spec = TableSpec.fit(rows.inputs[:30], rows.inputs)
    flagged = np.sort(rows.inputs, order="flag")[-170:]
    assert not list(odd_cells(spec, flagged, np.arange(170)))


def test_predict_skips_untitled_sums_and_nearly_empty_rows_but_no_unlabelled_example():
    frame = pd.DataFrame(np.arange(1, 61).reshape(10, 6), columns=list("abcdef"))
    spec, _ = spec_and_rows(**frame)
    sums, count = frame[:5].sum().to_frame().T, pd.DataFrame({"b": [5], "c": "NA"})
    labelled = frame.assign(label=["x"] * 9 + [None])
    table = table_of(pd.concat([labelled[:5], sums, count, labelled[5:]]), "test")
    reasons = rows_without_an_answer(table, spec, "label")
    found = {reason: np.flatnonzero(rows).tolist() for reason, rows in reasons.items()}
    assert found == {"a repeated header": [], "totals": [5], "too few inputs": [6]}
    gaps = frame.where(np.eye(10, 6, dtype=bool))[1:6]  # a lone first cell is a footnote
    reasons = rows_without_an_answer(table_of(gaps, "test"), spec_and_rows(**gaps)[0], "label")
    assert not reasons["too few inputs"].any()


def test_a_run_of_format_2_keeps_the_totals_that_it_began_with(tmp_path):
    file = saved(tmp_path, ZERO_ONE + "north,1,2,Total,True,1\n")
    data = read(file)
    stored = data.reading.model_copy(update={"is_format_2": True})
    assert (len(data.train), len(read(file, reading=stored).train)) == (60, 61)


def test_measurements_are_not_sent_to_data_categorical(tmp_path):
    file = saved(tmp_path, with_column([*range(50, 70), "<40"]))
    with pytest.raises(DataError, match=r"'<40'.*data\.drop$"):
        read(file)
    [remark] = read(saved(tmp_path, CLEAN), categorical=["cost"]).remarks
    assert "60 different numbers of 'cost'" in remark


def test_one_sites_headers_do_not_name_the_columns(tmp_path):
    saved(tmp_path / "clients", FRAME.rename(columns=str.upper).to_csv(index=False), "a.csv")
    saved(tmp_path, CLEAN, "val.csv")
    assert set(read(tmp_path, client=None).reading.kinds) == set(FRAME) - {"outcome"}


def test_a_backdoor_sets_columns():
    spec, rows = spec_and_rows(age=[20, 30, 40, 50] * 3, town=["a", "b"] * 6, x=range(12))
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
