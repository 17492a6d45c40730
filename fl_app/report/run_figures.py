"""Figures of single runs: who was dropped, who held what, and the circuit."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from clients.quantum.circuit import Circuit
from edge.round import NO_REPLY
from fl_app.report.study import Run, Study
from fl_app.report.style import ATTACKER, DROPPED, INK, KEPT, WIDTH, Exhibit, wrapped

_MOST_CLIENTS, _MOST_MAPS, _LARGEST_CIRCUIT = 200, 3, 120
_NO_EDGE = -1


def dropped_clients(study: Study) -> Iterator[Exhibit]:
    headline = study.headline
    others = [
        c for c in study.under(headline.condition) if c is not headline and not c.is_reference
    ]
    cells = [
        cell for cell in (*others[:_MOST_MAPS], headline) if cell.first.rounds["dropped"].any()
    ]
    if not (cells or headline.first.decisions["malicious"].any()):
        return
    cells = cells[-_MOST_MAPS:] or [headline]
    figure = Figure((WIDTH, 1.6 + min(5.0, 0.09 * len(_seating(headline.first)) + 0.6)))
    for axes, cell in zip(figure.subplots(1, len(cells), squeeze=False)[0], cells, strict=True):
        run, seats = cell.first, _seating(cell.first)
        rows = run.decisions.dropna(subset=["client"]).astype({"kept": float})
        rows = rows[rows["reason"].fillna("") != NO_REPLY]
        kept = rows.groupby(["client", "round"])["kept"].min().unstack()
        kept = kept.reindex(index=seats, columns=run.rounds["round"])
        extent = (0.5, len(run.rounds) + 0.5, len(seats) - 0.5, -0.5)
        shades = ListedColormap([DROPPED, KEPT])
        axes.imshow(
            kept.to_numpy(float),
            cmap=shades,
            vmin=0,
            vmax=1,
            aspect="auto",
            extent=extent,
            interpolation="nearest",
        )
        axes.set(title=wrapped(cell.method), xlabel="Round")
        axes.locator_params(axis="x", integer=True)
        _mark_clients(axes, run, seats)
    keys = [
        Patch(color=KEPT),
        Patch(color=DROPPED),
        Line2D([], [], ls="", marker=">", color=ATTACKER),
    ]
    figure.legend(keys, ["kept", "dropped", "true attacker"], loc="outside upper center", ncols=3)
    caption = (
        f"One row a client{_sample_note(headline.first)}, with {headline.condition} and seed "
        f"{headline.first.config.seed}. White is not asked, no reply, or unknown."
    )
    yield Exhibit("dropped", "Who was dropped, and when", caption, figure)


def client_classes(study: Study) -> Iterator[Exhibit]:
    run = study.headline.first
    seats, clients, classes = _seating(run), run.manifest["clients"], run.manifest["classes"]
    if "classes" not in clients[0]:  # deployed clients keep this to themselves
        return
    figure = Figure((WIDTH, 1.4 + min(5.0, 0.07 * len(seats) + 0.6)))
    axes = figure.subplots()
    counts = np.array([clients[client]["classes"] for client in seats])
    image = axes.imshow(counts, cmap="Blues", vmin=0, aspect="auto", interpolation="nearest")
    figure.colorbar(image, label="Examples")
    if len(classes) <= 20:
        names = [wrapped(name, 16) for name in classes]
        axes.set_xticks(
            range(len(classes)), names, rotation=90 * (max(map(len, classes)) * len(classes) > 100)
        )
    _mark_clients(axes, run, seats)
    caption = f"True labels, one row a client{_sample_note(run)}, for seed {run.config.seed}."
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
    """Clients by edge, and within an edge the attackers last."""
    clients: list[dict[str, Any]] = run.manifest["clients"]
    order = sorted(range(len(clients)), key=lambda c: _edge_of(clients[c]))[:_MOST_CLIENTS]
    return sorted(order, key=lambda c: (_edge_of(clients[c]), clients[c]["malicious"]))


def _edge_of(client: dict[str, Any]) -> int:
    return _NO_EDGE if client["edge"] is None else client["edge"]


def _sample_note(run: Run) -> str:
    return f" (the first {_MOST_CLIENTS})" if len(run.manifest["clients"]) > _MOST_CLIENTS else ""


def _mark_clients(axes: Axes, run: Run, seats: list[int]) -> None:
    clients = [run.manifest["clients"][client] for client in seats]
    attackers = [row for row, client in enumerate(clients) if client["malicious"]]
    margin = axes.get_yaxis_transform()
    axes.plot(
        [-0.012] * len(attackers),
        attackers,
        ">",
        color=ATTACKER,
        ms=4,
        transform=margin,
        clip_on=False,
    )
    axes.tick_params(axis="y", length=0, pad=12)
    axes.spines["left"].set_visible(False)
    if not run.config.topology.edges:
        axes.set_yticks([], [])
        axes.set_ylabel("Clients", labelpad=12)
        return
    seated = list(map(_edge_of, clients))
    edges, starts, sizes = np.unique(seated, return_index=True, return_counts=True)
    for start in starts[1:]:
        axes.axhline(start - 0.5, color=INK, lw=0.7)
    names = ["revoked" if edge == _NO_EDGE else f"edge {edge}" for edge in edges]
    every = -(-len(edges) // 20)
    axes.set_yticks((starts + (sizes - 1) / 2)[::every], names[::every])
