"""Figures that set methods and conditions side by side."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fl_app.report.study import Study
from fl_app.report.style import (
    ATTACKER,
    INK,
    WIDTH,
    Exhibit,
    colour,
    count_rounds,
    legend,
    make_room,
    wrapped,
)
from fl_app.report.tables import who_is_kept

_MOST_PANELS = 24


def curves_by_round(study: Study) -> Iterator[Exhibit]:
    metric, caption = study.metrics.main, ""
    if any(len(cell.runs) > 1 for cell in study.cells):
        caption = "Lines are means over seeds. Bands run from the lowest seed to the highest."
    if metric.key in study.table:
        figure = _curves(study, metric.key, metric.with_unit(f"Test {metric.name}"), metric.scale)
        yield Exhibit(metric.key, f"{metric.title} by round", caption, figure)
    for number, name in enumerate(study.client_metrics, start=1):
        figure = _curves(study, name, f"{name}, mean over clients", scale=1)
        yield Exhibit(f"metric-{number}", f"{name} by round", caption, figure)


def _curves(study: Study, key: str, label: str, scale: float) -> Figure:
    conditions = study.conditions[:_MOST_PANELS]
    columns = {1: 1, 2: 2, 4: 2}.get(len(conditions), 3)
    rows = math.ceil(len(conditions) / columns)
    figure = Figure((WIDTH, 1.0 + (3.0 if rows == 1 else 2.2) * rows))
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, condition in zip(panels.flat, conditions, strict=False):
        for cell in study.under(condition):
            curves = [
                run.rounds.set_index("round").reindex(columns=[key]) for run in cell.runs.values()
            ]
            seeds = scale * pd.concat(curves, axis=1).astype(float).dropna(how="all")
            tint = colour(study.methods.index(cell.method))
            marker = "o" if len(seeds) < 3 else None
            axes.plot(seeds.mean(axis=1), color=tint, lw=1.6, marker=marker)
            axes.fill_between(
                seeds.index, seeds.min(axis=1), seeds.max(axis=1), color=tint, alpha=0.16, lw=0
            )
        if len(conditions) > 1:
            axes.set_title(wrapped(condition, 110 // columns))
        count_rounds(axes, max(len(cell.first.rounds) for cell in study.under(condition)))
        axes.grid(axis="y", alpha=0.25)
    for axes in panels[:, 0]:
        axes.set_ylabel(label)
    for axes in panels.flat[len(conditions) :]:
        axes.remove()
    legend(figure, study.methods)
    return figure


def score_by_condition(study: Study) -> Iterator[Exhibit]:
    table, metric = study.table, study.metrics.main
    if len(study.conditions) < 3 or metric.key not in table:
        return
    title, label = f"{metric.title} by condition", metric.with_unit(f"Test {metric.name}")
    if len(study.methods) >= 3:
        grid = table.pivot(index="method", columns="condition", values=metric.key)
        values = metric.scale * grid.loc[study.methods, study.conditions].to_numpy()
        figure = Figure((WIDTH, 2.2 + 0.32 * len(study.methods)))
        heat_map(figure.subplots(), values, study.methods, study.conditions, f".{metric.digits}f")
        yield Exhibit("heat-map", title, f"{label}, over the last five rounds.", figure)
        return
    figure = Figure((WIDTH, 1.4 + 0.36 * len(study.conditions)))
    axes, heights = figure.subplots(), table["condition"].map(study.conditions.index)
    for position, method in enumerate(study.methods):
        own = table["method"] == method
        spread = metric.scale * table["spread"][own].fillna(0) if "spread" in table else None
        shift = 0.25 * (position - (len(study.methods) - 1) / 2)
        axes.errorbar(
            metric.scale * table[metric.key][own],
            heights[own] + shift,
            xerr=spread,
            fmt="o",
            color=colour(position),
        )
    caption = "Dots are means of the last five rounds, and bars one standard deviation over seeds."
    if "paper_accuracy" in table:
        axes.plot(metric.scale * table["paper_accuracy"], heights, "x", color=INK)
        caption += " Crosses are the paper's figures, at the paper's own setting."
    axes.set_yticks(range(len(study.conditions)), [wrapped(c, 50) for c in study.conditions])
    axes.set(xlabel=label, ylim=(len(study.conditions) - 0.5, -0.5))
    axes.grid(alpha=0.25)
    legend(figure, study.methods, with_paper="paper_accuracy" in table)
    yield Exhibit("conditions", title, caption, figure)


def clients_kept(study: Study) -> Iterator[Exhibit]:
    cells = study.under(study.headline.condition)
    cells = [cell for cell in cells if not cell.values("honest_kept").empty]
    has_attackers = any(not cell.values("malicious_kept").empty for cell in cells)
    if len(cells) < 2 or not (has_attackers or any(cell.mean("honest_kept") < 1 for cell in cells)):
        return
    kinds = [("honest_kept", f"{who_is_kept(study)} kept, %", "#2f7d52")]
    if has_attackers:
        kinds.append(("malicious_kept", "Attackers kept, %", ATTACKER))
    figure = Figure((WIDTH, 1.2 + 0.32 * len(cells)))
    [panels] = figure.subplots(1, len(kinds), sharey=True, squeeze=False)
    for axes, (key, title, tint) in zip(panels, kinds, strict=True):
        bars = axes.barh(range(len(cells)), [100 * cell.mean(key) for cell in cells], color=tint)
        axes.bar_label(bars, fmt="%.0f", padding=3)
        axes.set(title=title, xlim=(0, 108), ylim=(len(cells) - 0.5, -0.5))
    panels[0].set_yticks(range(len(cells)), [wrapped(cell.method) for cell in cells])
    caption = f"Shares of all replies over the whole run, with {study.headline.condition}."
    yield Exhibit("kept", "Who was kept", caption, figure)


def heat_map(
    axes: Axes,
    values: NDArray[np.float64],
    rows: Sequence[str],
    columns: Sequence[str],
    number_format: str,
    limits: tuple[float | None, float | None] = (None, None),
    shown: NDArray[np.int64] | None = None,
) -> None:
    image = axes.imshow(
        values, cmap="YlGnBu", aspect="auto", interpolation="none", vmin=limits[0], vmax=limits[1]
    )
    axes.set_yticks(range(len(rows)), [wrapped(row, 44) for row in rows])
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if not columns:
        axes.figure.colorbar(image)
        return
    slanted = max(map(len, columns)) * len(columns) > 80
    names = [wrapped(column, 28) for column in columns]
    make_room(axes, names if slanted else [])
    axes.set_xticks(
        range(len(columns)),
        names,
        rotation=40 if slanted else 0,
        ha="right" if slanted else "center",
        rotation_mode="anchor",
    )
    depths = np.asarray(image.norm(values))
    for (row, column), value in np.ndenumerate(values if shown is None else shown):
        if not np.isnan(value):
            tint = "white" if depths[row, column] > 0.55 else INK
            axes.text(column, row, f"{value:{number_format}}", ha="center", va="center", color=tint)
