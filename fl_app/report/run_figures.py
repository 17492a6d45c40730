"""Figures of single runs: who was dropped, who held what, and the circuit."""

from collections.abc import Iterator
from dataclasses import fields
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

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
    make_room,
    shortened,
    wrapped,
)

_MOST_ROWS, _MOST_MAPS, _LARGEST_CIRCUIT = 60, 3, 120
_ROW_HEIGHT = 0.17


def dropped_clients(study: Study) -> Iterator[Exhibit]:
    headline = study.headline
    cells = [c for c in study.under(headline.condition) if c is not headline and not c.is_reference]
    cells = [cell for cell in (headline, *cells) if cell.first.rounds["dropped"].any()]
    for number, cell in enumerate(cells[:_MOST_MAPS], start=1):
        run, seats = cell.first, _seating(cell.first)
        kept = np.full((len(seats), len(run.rounds)), np.nan)
        for row, client in enumerate(seats):
            for round_, reason in run.drop_reasons.get(client, {}).items():
                kept[row, round_ - 1] = reason is None
        figure = Figure((WIDTH, 1.1 + _ROW_HEIGHT * max(6, len(seats))))
        axes, extent = figure.subplots(), (0.5, len(run.rounds) + 0.5, len(seats) - 0.5, -0.5)
        shades = ListedColormap([DROPPED, KEPT])
        axes.imshow(
            kept, shades, vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="none"
        )
        count_rounds(axes, len(run.rounds))
        _name_rows(axes, run, seats)
        keys = [Patch(color=KEPT), Patch(color=DROPPED)]
        figure.legend(keys, ["kept", "dropped"], loc="outside upper center", ncols=2)
        caption = (
            f"One row a client{_sample_note(run)}, with {cell.condition} and seed "
            f"{run.config.seed}. White is not asked, or no reply."
        )
        title = "Who was dropped, and when" + f": {cell.method}" * (len(study.methods) > 1)
        yield Exhibit("dropped" + f"-{number}" * (number > 1), title, caption, figure)


def client_classes(study: Study) -> Iterator[Exhibit]:
    run = study.headline.first
    seats, clients, classes = _seating(run), run.manifest["clients"], run.manifest["classes"]
    if "classes" not in clients[0]:  # deployed clients keep this to themselves
        return
    figure = Figure((WIDTH, 1.2 + _ROW_HEIGHT * max(6, len(seats))))
    axes = figure.subplots()
    counts = np.array([clients[client]["classes"] for client in seats])
    image = axes.imshow(counts, cmap="Blues", vmin=0, aspect="auto", interpolation="none")
    figure.colorbar(image, label="Examples", aspect=40, ticks=MaxNLocator(5, integer=True))
    if len(classes) <= 20:
        names = [wrapped(name, 16) for name in classes]
        is_turned = max(map(len, classes)) * len(classes) > 80
        axes.set_xticks(range(len(classes)), names, rotation=90 * is_turned)
        make_room(axes, names if is_turned else [])
    _name_rows(axes, run, seats)
    caption = f"Training examples, one row a client{_sample_note(run)}, for seed {run.config.seed}."
    yield Exhibit("classes", "Each client's classes", caption, figure)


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


def _seating(run: Run) -> list[int]:
    """By edge. Of many clients, a sample that keeps the share of those that were dropped."""
    ranked = run.clients.sort_values("rounds_dropped", ascending=False, kind="stable")
    shown = ranked.iloc[
        np.linspace(0, len(ranked) - 1, min(len(ranked), _MOST_ROWS)).round().astype(int)
    ]
    return shown.sort_values(["edge", "rounds_dropped", "client"])["client"].tolist()


def _sample_note(run: Run) -> str:
    count = len(run.clients)
    return f" (an even sample of {_MOST_ROWS} in {count:,})" if count > _MOST_ROWS else ""


def _name_rows(axes: Axes, run: Run, seats: list[int]) -> None:
    clients = run.clients.loc[seats]
    attacks = [run.manifest["clients"][client]["malicious"] for client in seats]
    names = [
        shortened(name) + " (attacker)" * is_attacker
        for name, is_attacker in zip(clients["name"], attacks, strict=True)
    ]
    axes.set_yticks(range(len(seats)), names, fontsize=8.5)
    for text, is_attacker in zip(axes.get_yticklabels(), attacks, strict=True):
        text.set_color(ATTACKER if is_attacker else INK)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    if not run.config.topology.edges:
        return
    start, margin = 0, axes.get_yaxis_transform()
    for edge, members in groupby(clients["edge"].astype("string").fillna("")):
        size = len(list(members))
        name = f"edge {edge}" if edge and not run.manifest.get("edges") else edge or "revoked"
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
