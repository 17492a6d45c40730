"""Figures with a row or a column for each class. A run without classes has none of them."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fl_app.report.comparisons import heat_map
from fl_app.report.run_figures import ROW_HEIGHT, name_rows, sample_note, shown_clients
from fl_app.report.study import Study
from fl_app.report.style import WIDTH, Exhibit, make_room, wrapped

_MOST_LABELLED_CLASSES = 20


def recall_by_class(study: Study) -> Iterator[Exhibit]:
    if "recall" not in study.headline.first.rounds:
        return
    classes = study.headline.first.manifest["classes"]
    cells = study.cells if len(study.cells) <= 12 else study.under(study.headline.condition)
    cells = [cell for cell in cells if cell.first.manifest["classes"] == classes]
    recalls = [
        [run.rounds["recall"].dropna().iloc[-1] for run in cell.runs.values()] for cell in cells
    ]
    values = 100 * np.array([np.array(seeds, dtype=float).mean(axis=0) for seeds in recalls])
    has_conditions = len({cell.condition for cell in cells}) > 1
    names = [
        f"{cell.method}, {cell.condition}" if has_conditions else cell.method for cell in cells
    ]
    figure = Figure((WIDTH, 1.2 + 0.36 * len(cells)))
    labelled = len(classes) <= _MOST_LABELLED_CLASSES
    heat_map(figure.subplots(), values, names, classes if labelled else [], ".0f", (0, 100))
    caption = "The share of each class's test examples that the last model gets right, in %."
    if not has_conditions:
        caption += f" With {cells[0].condition}."
    yield Exhibit("recall", "Recall by class", caption, figure)


def confusion_matrix(study: Study) -> Iterator[Exhibit]:
    cell = study.headline
    if "confusion" not in cell.first.rounds:
        return
    counts = np.array(cell.first.rounds["confusion"].dropna().iloc[-1])
    classes = cell.first.manifest["classes"]
    labelled = len(classes) <= _MOST_LABELLED_CLASSES
    figure = Figure((WIDTH, 1.4 + 0.36 * min(len(classes), _MOST_LABELLED_CLASSES)))
    axes, names = figure.subplots(), classes if labelled else []
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    heat_map(axes, shares, names, names, ",", (0, 1), shown=counts)
    axes.set(xlabel="Predicted class", ylabel="True class")
    caption = (
        f"Test examples under the last model of {cell.method}, with {cell.condition} and seed "
        f"{cell.first.config.seed}. The shade is their share of the row."
    )
    yield Exhibit("confusion", "Confusion matrix", caption, figure)


def client_classes(study: Study) -> Iterator[Exhibit]:
    run = study.headline.first
    shown, clients, classes = shown_clients(run), run.manifest["clients"], run.manifest["classes"]
    if "classes" not in clients[0]:  # deployed clients keep this to themselves
        return
    figure = Figure((WIDTH, 1.2 + ROW_HEIGHT * max(6, len(shown))))
    axes = figure.subplots()
    counts = np.array([clients[client]["classes"] for client in shown])
    image = axes.imshow(counts, cmap="Blues", vmin=0, aspect="auto", interpolation="none")
    figure.colorbar(image, label="Examples", aspect=40, ticks=MaxNLocator(5, integer=True))
    if len(classes) <= _MOST_LABELLED_CLASSES:
        names = [wrapped(name, 16) for name in classes]
        is_turned = max(map(len, classes)) * len(classes) > 80
        axes.set_xticks(range(len(classes)), names, rotation=90 if is_turned else 0)
        make_room(axes, names if is_turned else [])
    name_rows(axes, run, shown)
    caption = f"Training examples, one row a client{sample_note(run)}, for seed {run.config.seed}."
    yield Exhibit("classes", "Each client's classes", caption, figure)
