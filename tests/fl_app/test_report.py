import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hedgerow
from fl_app.report.labels import label
from fl_app.report.run_figures import dropped_clients
from fl_app.report.study import Study
from fl_app.report.tables import latex, markdown
from fl_app.runs.files import csv_text, read_json, write_json
from tests.support import configured, new_run, run_here, run_until, write_pictures

HOSTILE = "=<img src=x onerror=alert(1)> $\\bad{$ | é"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    home = tmp_path_factory.mktemp("study")
    settings = [f"edge={edge} seed={seed}" for edge in ("fedavg", "oracle") for seed in range(3)]
    return [run_here(new_run(home, setting)) for setting in settings]


def test_differences_are_paired_by_seed(study):
    table = hedgerow.load(*(folder.path for folder in study[:3] + study[:2:-1])).table
    plain, oracle = np.reshape([folder.summary()["accuracy_last5"] for folder in study], (2, 3))
    row = table.iloc[1]
    assert (row.method, row.seeds) == ("oracle", 3)
    assert (row.accuracy, row.spread) == pytest.approx((oracle.mean(), oracle.std(ddof=1)))
    interval = stats.ttest_rel(oracle, plain).confidence_interval()
    assert (row.difference - row.margin, row.difference + row.margin) == pytest.approx(interval)


def test_the_page_stands_alone_and_names_what_it_left_out(study, tmp_path):
    unfinished = new_run(tmp_path, "seed=9")
    page = hedgerow.report(
        *(f.path for f in [*study, unfinished]), out=tmp_path / "x/page.html"
    ).read_text()
    assert re.search(
        r"<h1>With 40% label-flip, oracle reached .* above fedavg \(95% interval", page
    )
    assert f"{unfinished.path.name} is left out" in page
    assert re.search(rf"oracle</td><td>seed 2</td>\s*<td>{study[5].path.name}<", page)
    assert {link[:10] for link in re.findall(r'(?:src|href)="([^#"][^"]*)', page)} == {"data:image"}
    figures = ("accuracy", "dropped", "kept", "cost", "recall", "confusion", "classes")
    expected = {f"{name}.{kind}" for name in figures for kind in ("pdf", "png", "svg")}
    expected |= {"results.csv", "results.md", "results.tex"}
    assert {file.name for file in (tmp_path / "x/page-files").iterdir()} == expected


def test_runs_with_one_label_and_seed_are_both_shown(study, tmp_path):
    twin = run_here(new_run(tmp_path, "edge=fedavg"))
    table = hedgerow.load(study[0].path, twin.path, study[0].path).table
    assert table.method.tolist() == ["fedavg", "fedavg #2"]


def test_the_circuit_is_drawn(simulate):
    page = hedgerow.report(simulate("model=quantum rounds=1 topology.edges=0").path)
    assert (page.parent / "report-files/circuit.pdf").exists()


def test_own_pictures_from_training_to_prediction_with_names_that_stay_text(simulate, tmp_path):
    pictures = write_pictures(tmp_path / f"{HOSTILE} set", [HOSTILE, "light"], count=40)
    folder = simulate(
        f"'data.name={pictures}' data.size=4 attack=none data.partition=iid",
        "rounds=12 training.epochs=3",
    )
    page = hedgerow.report(folder.path).read_text()
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
    assert "held out" in page
    new = write_pictures(tmp_path / "new", count=1, size=(30, 17))
    predicted = hedgerow.predict(folder.path, [new / "dark/0.png", new / "light/0.png"])
    assert predicted["class"].tolist() == [HOSTILE, "light"]


def test_prediction_applies_the_calibration(simulate, tmp_path):
    from PIL import Image

    from fl_app.experiment.data import federate

    folder = simulate("data.partition=classes")
    test = federate(folder.config).splits.test
    for n, image in enumerate(test.images):
        Image.fromarray(image[..., 0]).save(tmp_path / f"{n}.png")
    predicted = hedgerow.predict(folder.path, [tmp_path / f"{n}.png" for n in range(len(test))])
    accuracy = np.mean(pd.to_numeric(predicted["class"]) == test.labels)
    assert accuracy == folder.summary()["accuracy"] != folder.summary()["uncalibrated_accuracy"]


def test_names_stay_text_in_tables():
    rows = [["a", "b", "c"], ["60% a_b|<i>", "\\input{x}", "1 ± 2"]]
    assert r"| 60% a\_b\|\<i\> | \\input{x} |" in markdown(rows)
    assert r"60\% a\_b\textbar{}\textless{}i\textgreater{} & \textbackslash{}input\{x\}" in latex(
        rows
    )
    assert csv_text([["=1+1", -1.5, "@x", "-1", "-1+1"]]) == "'=1+1,-1.5,'@x,-1,'-1+1\n"


def test_labels_name_only_what_differs():
    settings = [
        "attack.clients=0",
        "edge=accuracy-filter",
        "edge=accuracy-filter edge.top_n=1 seed=4",
        "attack.name=noise attack.rounds_off=2",
    ]
    assert label([configured(setting) for setting in settings]).names == [
        ("no attackers", "class-audit"),
        ("40% label-flip", "accuracy-filter (top_n=3)"),
        ("40% label-flip", "accuracy-filter (top_n=1)"),
        ("40% noise (rounds_off=2)", "class-audit"),
    ]


def test_labels_say_which_run_is_flat():
    settings = ["topology.edges=0 server=class-audit", "", "topology.edge_rounds=2 rounds=9"]
    assert [method for _, method in label(list(map(configured, settings))).names] == [
        "class-audit (flat)",
        "class-audit (tiered, 1 edge round)",
        "class-audit (tiered, 2 edge rounds)",
    ]


def test_only_a_method_that_is_ahead_is_marked(simulate):
    good, bad = (simulate(f"attack=none edge=fedavg training.lr={lr}") for lr in (0.1, 0.001))
    for order in ([good, bad], [bad, good]):
        assert [cell.first.path for cell in Study(order).winners] == [good.path]
    assert not Study([good, simulate("edge=fedavg training.lr=0.1")]).winners


def test_a_swept_option_is_named_with_its_strategy():
    labels = label([configured(f"edge.history={rounds}") for rounds in (1, 2)])
    assert labels.names[0] == ("40% label-flip", "class-audit (history=1)")


def test_a_setting_that_only_follows_another_is_listed_apart():
    labels = label([configured("edge=fedavg"), configured("edge=median training.lr=1")])
    assert [method for _, method in labels.names] == ["fedavg", "median"]
    assert labels.unnamed == ["training.lr"]


def test_a_revoked_client_under_no_edge_is_still_drawn(tmp_path):
    folder = run_here(new_run(tmp_path, "rounds=1"))
    manifest = read_json(folder.federation_file)
    manifest["clients"][0]["edge"] = None
    write_json(folder.federation_file, manifest)
    [exhibit] = dropped_clients(Study([folder]))
    names = [text.get_text() for text in exhibit.figure.axes[0].texts]
    assert names == ["edge 0", "edge 1", "revoked"]


def test_a_killed_run_is_reported_as_far_as_it_got(tmp_path):
    run_until(folder := new_run(tmp_path), 3)
    [run] = hedgerow.load(folder.path).runs
    assert (run.summary["status"], run.summary["rounds"]) == ("interrupted", 2)
    assert run.summary["accuracy"] == folder.rounds()[1]["accuracy"]
