"""However a table is saved, reading it gives its own rows or a refusal, and never other rows."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from clients.data.options import ReadOptions
from clients.errors import DataError
from clients.tables.folders import table_files
from clients.tables.reader import read_tables

NOTES = ["ok", "feels dizzy", 'scar of 2"', "a, b; c", "two\nlines", "l'été", "x|y"]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"]
SEEDS = range(120)


def random_table(rng):
    count = rng.integers(8, 60) if rng.random() < 0.95 else 1_200
    return pd.DataFrame(
        {
            "amount": (rng.normal(size=count) * 10.0 ** rng.integers(0, 6)).round(2),
            "count": np.where(rng.random(count) < 0.1, np.nan, rng.integers(0, 90, count) * 500),
            "day": pd.to_datetime(rng.integers(18_000, 20_000, count), unit="D"),
            "note": np.resize(rng.permutation(NOTES)[:3], count),
            "label": np.resize(["ill", "well"], count),
        }
    ).sample(frac=1, axis=1, random_state=rng)


def written_cells(table, rng):
    """As text, by one person's conventions."""
    marks = str.maketrans(",.", ".,") if rng.random() < 0.5 else {}
    grouping, missing = rng.choice([",", ""]), rng.choice(["", "NA", "?"])

    def number(form):
        return lambda x: missing if np.isnan(x) else format(x, grouping + form).translate(marks)

    return table.assign(
        amount=table["amount"].map(number(".2f")),
        count=table["count"].map(number(".0f")),
        day=table["day"].dt.strftime(str(rng.choice(DATES))),
    )


def saved_as_csv(table, rng, is_damaged):
    separator, rows = str(rng.choice(list(",;\t|"))), written_cells(table, rng).to_numpy().tolist()
    rows = [list(table), *rows]
    if rng.random() < 0.3:  # a saved index
        rows = [[f"{n * 3}" if n else "index", *row] for n, row in enumerate(rows)]
    if rng.random() < 0.2:
        rows = [[*row, ""] for row in rows]
    if rng.random() < 0.3:
        rows.insert(rng.integers(2, len(rows)), rows[0] if rng.random() < 0.5 else [])
    if rng.random() < 0.3:
        rows.insert(0, [rng.choice(["Export", "Clinic\nMarch"]), ""])
    lines, quoting = [], rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    for row in rows:
        csv.writer(line := io.StringIO(), delimiter=separator, quoting=int(quoting)).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n"))
    for n in rng.choice(range(3, len(lines)), 2 if is_damaged else 0, replace=False):
        start, _, rest = lines[n].partition(separator)
        damaged = [rest, f'{start}{separator}"{rest}', f"{start}{separator}7{separator}{rest}"]
        lines[n] = rng.choice(damaged) if rest else lines[n]
    text = rng.choice(["\n", "\r\n"]).join([*lines, ""])
    return text.encode(rng.choice(["utf-8", "utf-8-sig"]))


def assert_same_rows(file, table):
    data = read_tables(table_files(file), ReadOptions())
    rows = data.train.inputs
    assert [data.classes[n] for n in data.train.labels] == table["label"].tolist()
    np.testing.assert_array_equal(rows["amount"], table["amount"])
    np.testing.assert_array_equal(rows["count"], table["count"])
    np.testing.assert_array_equal(rows["day"], (table["day"] - pd.Timestamp(0)).dt.days)
    assert rows["note"].tolist() == [" ".join(note.split()) for note in table["note"]]


@pytest.mark.parametrize(("is_damaged", "most_refused"), [(False, 0.1), (True, 1)])
def test_a_csv_file_gives_its_rows_or_a_refusal(tmp_path, is_damaged, most_refused):
    refused = 0
    for seed in SEEDS:
        table = random_table(rng := np.random.default_rng(seed))
        (file := tmp_path / f"{seed}.csv").write_bytes(saved_as_csv(table, rng, is_damaged))
        try:
            assert_same_rows(file, table)
        except DataError:
            refused += 1
    assert refused <= most_refused * len(SEEDS)


@pytest.mark.parametrize("seed", range(5))
def test_a_workbook_and_a_parquet_file_give_their_rows(tmp_path, seed):
    table = random_table(np.random.default_rng(seed))
    table.to_excel(tmp_path / "a.xlsx", index=seed % 2, startrow=seed, startcol=seed // 2)
    table.to_parquet(tmp_path / "a.parquet")
    assert_same_rows(tmp_path / "a.xlsx", table)
    assert_same_rows(tmp_path / "a.parquet", table)
