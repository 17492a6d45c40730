"""Writes the report: the page, and a folder beside it with its figures and tables."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from jinja2 import Environment
from rich.console import Console

from clients.data.names import listed
from fl_app.experiment.overview import Overview, combined
from fl_app.report import comparisons, run_figures
from fl_app.report.labels import short
from fl_app.report.study import Study
from fl_app.report.style import RC, Exhibit
from fl_app.report.tables import TEXT_COLUMNS, display_rows, sentence, write_tables
from fl_app.report.template import PAGE
from fl_app.runs.files import make_writable_folder, write_atomically
from fl_app.runs.folder import RunFolder, dump_yaml
from fl_app.runs.manifest import edited_settings

_MOST_WARNINGS = 20
_FIGURES = (
    comparisons.curves_by_round,
    comparisons.accuracy_by_condition,
    run_figures.dropped_clients,
    comparisons.clients_kept,
    comparisons.recall_by_class,
    comparisons.confusion_matrix,
    run_figures.client_classes,
    run_figures.circuit_diagram,
)


def write_report(folders: Sequence[RunFolder], page: Path, console: Console | None = None) -> Path:
    study = Study(folders)
    beside = page.with_name(f"{page.stem}-files")
    make_writable_folder(beside)
    write_tables(study, beside)
    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|constrained_layout")
        exhibits = [(e, _save(e, beside)) for figure in _FIGURES for e in figure(study)]
    run, rows = study.headline.first, display_rows(study)
    settings = run.config.model_dump(mode="json", exclude={"data": {"dir"}})
    html = (
        Environment(autoescape=True)
        .from_string(PAGE)
        .render(
            subject=_subject(study),
            sentence=sentence(study),
            warnings=_warnings(study),
            rows=rows,
            headline=study.cells.index(study.headline),
            baseline="each condition's first method" if len(study.methods) > 1 else "the first row",
            remarks=_remarks(study),
            overview=_overview(study),
            exhibits=exhibits,
            cells=study.cells,
            run_name=f"{study.headline.method}, {study.headline.condition}",
            settings=dump_yaml(settings),
            versions=", ".join(f"{k} {v}" for k, v in run.summary["versions"].items()),
        )
    )
    write_atomically(page, html)
    if console:
        lines = _aligned([row[:4] for row in rows]) if len(study.cells) > 1 else []
        alarms = [f"Warning: {warning}" for warning in _warnings(study)]
        for line in ("", *lines, sentence(study), *_remarks(study), *alarms, f"Report: {page}"):
            console.print(line)
    return page


def _save(exhibit: Exhibit, folder: Path) -> str:
    """Write the figure as PDF and PNG, and return the PNG for the page."""
    for kind in ("pdf", "png"):
        content = io.BytesIO()
        exhibit.figure.savefig(content, format=kind, dpi=1400 / exhibit.figure.get_figwidth())
        exhibit.figure.set_layout_engine("none")  # laid out once is enough, and it is slow
        write_atomically(folder / f"{exhibit.name}.{kind}", content.getvalue())
    return base64.b64encode(content.getvalue()).decode()


def _subject(study: Study) -> str:
    config = study.headline.first.config
    topology, name = config.topology, config.data.name or getattr(config.client, "name", "")
    tiers = f"under {topology.edges} edges" if topology.edges else "with no edges"
    return f"{short(name)}, {topology.clients} clients {tiers}, {config.rounds} rounds"


def _warnings(study: Study) -> list[str]:
    found = []
    for run in study.unfinished:
        summary = run.summary
        fate = "is shown as far as it got" if run in study.runs else "is left out"
        cause = f": {summary['error'].rstrip('.')}" if summary.get("error") else ""
        found.append(
            f"{run.path.name} {fate} ({summary['status']} after {summary['rounds']} rounds{cause})."
        )
    for cell in study.cells:
        for seed, run in cell.runs.items():
            name = f"{cell.method}, {cell.condition}, seed {seed}: " * (len(study.runs) > 1)
            problems = [text for text in run.summary["warnings"] if text != run.summary["error"]]
            if edits := edited_settings(run.folder):
                problems.append(f"config.yaml was edited after the run: {listed(edits, 3)}.")
            found += [name + text for text in problems]
    rest = len(found) - _MOST_WARNINGS
    return found[:_MOST_WARNINGS] + [f"{rest} more are in the runs' summary.json."] * (rest > 0)


def _overview(study: Study) -> Overview:
    overviews = []
    for run in study.runs:
        overview = Overview(facts=run.manifest.get("overview", {}), remarks=run.manifest["remarks"])
        overviews.append(overview.on(device) if (device := run.summary["device"]) else overview)
    return combined(overviews)


def _remarks(study: Study) -> list[str]:
    found = []
    if unnamed := study.labels.unnamed:
        found.append(f"These settings also differ between rows: {', '.join(unnamed)}.")
    if study.has_twins:
        found.append("Runs whose names and seeds do not tell them apart are numbered, as in #2.")
    return [*found, *_screen_remarks(study)]


def _screen_remarks(study: Study) -> list[str]:
    found = []
    for cell in study.cells:
        clients = [client for run in cell.runs.values() for client in run.manifest["clients"]]
        if "clean_set_aside" not in clients[0]:
            continue
        own = sum(c["clean_set_aside"] for c in clients) / sum(sum(c["classes"]) for c in clients)
        text = f"With {cell.condition}, the screen set aside {own:.1%} of the clients' own images"
        if injected := sum(client["outliers"] for client in clients):
            caught = sum(client["outliers_set_aside"] for client in clients)
            text += f" and {caught / injected:.1%} of the outliers"
        found.append(f"{text} (see set_aside.csv).")
    return found


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust] * TEXT_COLUMNS + [str.rjust] * len(widths)
    lines = [
        "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=False))
        for row in rows
    ]
    return [*lines, ""]
