"""The main metric against what it cost: bytes at each tier, and simulated time on the links."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from fl_app.report.study import COSTS, Study
from fl_app.report.style import WIDTH, Exhibit, colour, legend

_AXES = {
    "server_megabytes": "MB through the global server",
    "edge_megabytes": "MB between clients and edges",
    "simulated_seconds": "Simulated seconds on the links",
}
_WIDE_RANGE = 8


def score_by_cost(study: Study) -> Iterator[Exhibit]:
    metric = study.metrics.main
    cells = study.under(study.headline.condition) if len(study.methods) > 1 else study.cells[:12]
    curves = [
        pd.concat([run.costs.assign(score=run.rounds[metric.key]) for run in cell.runs.values()])
        .astype(float)
        .groupby(level=0)
        .mean()
        .dropna(subset="score")
        for cell in cells
    ]
    keys = [key for key in COSTS if any(curve[key].any() for curve in curves)]
    if not keys:
        return
    figure = Figure((WIDTH, 3.6))
    [panels] = figure.subplots(1, len(keys), sharey=True, squeeze=False)
    for axes, key in zip(panels, keys, strict=True):
        ends = []
        for position, curve in enumerate(curves):
            if curve[key].any():
                marker = "o" if len(curve) < 3 else None
                axes.plot(
                    curve[key], metric.scale * curve["score"], color=colour(position), marker=marker
                )
                ends.append(curve[key].max())
        axes.set_xlabel(_AXES[key])
        if max(ends) > _WIDE_RANGE * min(ends):
            axes.set_xlabel(f"{_AXES[key]}, log scale")
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:,g}")
            axes.xaxis.set_minor_formatter("")
        axes.grid(alpha=0.25)
    panels[0].set_ylabel(metric.with_unit(f"Test {metric.name}"))
    legend(figure, [cell.method if len(study.methods) > 1 else cell.condition for cell in cells])
    links = study.headline.first.config.network
    caption = (
        "Running totals of the models sent, both ways, as means over seeds. Time leaves out "
        f"computing, and assumes {links.client.mbps:g} Mbit/s at each client, {links.edge.mbps:g} "
        f"at each edge and {links.server.mbps:g} at the global server."
    )
    yield Exhibit("cost", f"{metric.title} by cost", caption, figure)
