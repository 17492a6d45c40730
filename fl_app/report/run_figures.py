"""Figures of single runs: who was dropped, and the circuit."""

from collections.abc import Iterator
from dataclasses import fields
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from clients.quantum.circuit import Circuit
from fl_app.report.study import Run, Study
from fl_app.report.style import (
    ATTACKER,
    DROPPED,
    INK,
    KEPT,
    WIDTH,
    Exhibit,
    count_rounds,
    shortened,
)

_MOST_ROWS, _MOST_MAPS, _LARGEST_CIRCUIT = 60, 3, 120
ROW_HEIGHT = 0.17


def dropped_clients(study: Study) -> Iterator[Exhibit]:
    headline = study.headline
    cells = [c for c in study.under(headline.condition) if c is not headline and not c.is_reference]
    cells = [cell for cell in (headline, *cells) if cell.first.rounds["dropped"].any()]
    for number, cell in enumerate(cells[:_MOST_MAPS], start=1):
        run, shown = cell.first, shown_clients(cell.first)
        kept = np.full((len(shown), len(run.rounds)), np.nan)
        for row, client in enumerate(shown):
            for round_, reason in run.drop_reasons.get(client, {}).items():
                kept[row, round_ - 1] = reason is None
        figure = Figure((WIDTH, 1.1 + ROW_HEIGHT * max(6, len(shown))))
        axes, extent = figure.subplots(), (0.5, len(run.rounds) + 0.5, len(shown) - 0.5, -0.5)
        shades = ListedColormap([DROPPED, KEPT])
        axes.imshow(
            kept, shades, vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="none"
        )
        count_rounds(axes, len(run.rounds))
        name_rows(axes, run, shown)
        keys = [Patch(color=KEPT), Patch(color=DROPPED)]
        figure.legend(keys, ["kept", "dropped"], loc="outside upper center", ncols=2)
        caption = (
            f"One row a client{sample_note(run)}, with {cell.condition} and seed "
            f"{run.config.seed}. White is not asked, or no reply."
        )
        title = "Who was dropped, and when"
        if len(study.methods) > 1:
            title += f": {cell.method}"
        yield Exhibit("dropped" if number == 1 else f"dropped-{number}", title, caption, figure)


def circuit_diagram(study: Study) -> Iterator[Exhibit]:
    models = [m for run in study.runs if (m := run.config.model) and m.name == "quantum"]
    settings = [m.options for m in models if m.options["kind"] != "twin" and not m.options["qnode"]]
    if not settings:
        return
    import matplotlib.pyplot as plt

    from clients.quantum.pennylane_circuit import draw

    circuit = Circuit(**{field.name: settings[0][field.name] for field in fields(Circuit)})
    figure = draw(circuit, layers=max(1, _LARGEST_CIRCUIT // circuit.qubits**2))
    plt.close(figure)
    figure.set_layout_engine("none")
    caption = (
        f"{circuit.qubits} qubits, {circuit.embedding} embedding and {circuit.layers} "
        f"{circuit.entangler} entangling layers, of which a wide circuit shows the first."
    )
    yield Exhibit("circuit", "The circuit", caption, figure)


def shown_clients(run: Run) -> list[int]:
    """The clients in order of their edges. Too many are sampled evenly, by rounds dropped."""
    ranked = run.clients.sort_values("rounds_dropped", ascending=False, kind="stable")
    shown = ranked.iloc[
        np.linspace(0, len(ranked) - 1, min(len(ranked), _MOST_ROWS)).round().astype(int)
    ]
    return shown.sort_values(["edge", "rounds_dropped", "client"])["client"].tolist()


def sample_note(run: Run) -> str:
    count = len(run.clients)
    return f" (an even sample of {_MOST_ROWS} in {count:,})" if count > _MOST_ROWS else ""


def name_rows(axes: Axes, run: Run, shown: list[int]) -> None:
    clients = run.clients.loc[shown]
    attacks = [run.manifest["clients"][client]["malicious"] for client in shown]
    names = [
        f"{shortened(name)} (attacker)" if is_attacker else shortened(name)
        for name, is_attacker in zip(clients["name"], attacks, strict=True)
    ]
    axes.set_yticks(range(len(shown)), names, fontsize=8.5)
    for text, is_attacker in zip(axes.get_yticklabels(), attacks, strict=True):
        text.set_color(ATTACKER if is_attacker else INK)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    if not run.config.topology.edges:
        return
    start, margin = 0, axes.get_yaxis_transform()
    for edge, members in groupby(clients["edge"].astype("string").fillna("")):
        size = len(list(members))
        name = edge or "revoked"
        if edge and not run.manifest.get("edges"):  # then edges have only numbers
            name = f"edge {edge}"
        axes.text(
            1.01,
            start + (size - 1) / 2,
            shortened(name),
            va="center",
            transform=margin,
            fontsize=8.5,
        )
        if start:
            axes.axhline(start - 0.5, color=INK, lw=0.7)
        start += size
