"""Writes the report: the page, and a folder beside it with its figures and tables."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment
from rich.cells import cell_len
from rich.console import Console

from clients.data.names import listed
from fl_app.report import classes, comparisons, costs, run_figures, sites
from fl_app.report.drawing import fonts_for, save
from fl_app.report.labels import counted, short
from fl_app.report.study import Study
from fl_app.report.style import RC
from fl_app.report.tables import TEXT_COLUMNS, display_rows, sentence, write_tables
from fl_app.report.template import PAGE
from fl_app.runs.files import make_writable_folder, write_atomically
from fl_app.runs.folder import RunFolder, dump_yaml
from fl_app.runs.overview import Overview, combined, tiers_of
from fl_app.runs.resuming import edited_settings

_MOST_WARNINGS, _MOST_SITES = 20, 20
_FIGURES = (
    comparisons.curves_by_round,
    comparisons.score_by_condition,
    run_figures.dropped_clients,
    comparisons.clients_kept,
    costs.score_by_cost,
    classes.recall_by_class,
    classes.confusion_matrix,
    classes.client_classes,
    run_figures.circuit_diagram,
)


def write_report(folders: Sequence[RunFolder], page: Path, console: Console | None = None) -> Path:
    study = Study(folders)
    beside = page.with_name(f"{page.stem}-files")
    make_writable_folder(beside)
    write_tables(study, beside)
    run, rows = study.headline.first, display_rows(study)
    names = [*run.manifest["classes"], *run.clients["name"], *run.manifest.get("edges", ())]
    fonts: dict[Any, Any] = {"font.family": fonts_for([*names, *study.methods, *study.conditions])}
    with matplotlib.rc_context(RC | fonts), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        exhibits = [(e, save(e, beside)) for figure in _FIGURES for e in figure(study)]
    settings = run.config.model_dump(mode="json", exclude={"data": {"dir"}})
    run_name = f"{study.headline.method}, {study.headline.condition}, seed {run.config.seed}"
    # Among simulated runs, the comparison comes first, and one run's clients are a detail.
    excluded = []
    if len(study.runs) == 1:
        excluded = sites.exclusions(run)
    elif study.is_real:
        excluded = [f"In the run of {run_name}: {line}" for line in sites.exclusions(run)]
    headline, problems, remarks = sentence(study), _warnings(study), _remarks(study)
    findings, site_rows = sites.local_results(run), sites.site_rows(run)
    html = (
        Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        .from_string(PAGE)
        .render(
            subject=_subject(study),
            excluded=excluded,
            sentence=headline,
            warnings=problems,
            metrics=study.metrics,
            # With one condition its column is left out, since the headline names it.
            rows=rows if len(study.conditions) > 1 else [row[1:] for row in rows],
            has_drops=run.clients["rounds_dropped"].any(),
            winners=[study.cells.index(cell) for cell in study.winners],
            baseline="each condition's first method" if len(study.methods) > 1 else "the first row",
            remarks=remarks,
            findings=findings,
            sites=site_rows,
            most_sites=_MOST_SITES,
            excluded_count=len(sites.excluded(run)),
            overview=_overview(study),
            exhibits=exhibits,
            cells=study.cells,
            run_count=len(study.runs),
            run_name=run_name,
            settings=dump_yaml(settings),
            versions=", ".join(f"{k} {v}" for k, v in run.summary["versions"].items()),
        )
    )
    write_atomically(page, html)
    if console:
        lines = ["", *excluded, ""] if excluded else [""]
        if len(study.cells) > 1:
            lines += _aligned([row[:4] for row in rows])
        if len(study.runs) > 1:
            findings = []
        if findings and len(site_rows) <= _MOST_SITES + 1:
            shown = [n for n, title in enumerate(site_rows[0]) if title != "Reason"]
            lines += _aligned([[row[n] for n in shown] for row in site_rows], text_columns=1)
        lines += [headline, *findings, *remarks, *(f"Warning: {text}" for text in problems)]
        for line in (*lines, f"Report: {page}"):
            console.print(line)
    return page


def _subject(study: Study) -> str:
    """What all the runs have in common."""
    facts = [
        (
            short(run.data_name),
            f"{len(run.clients):,} clients",
            tiers_of(run.config.topology.edges),
            counted(run.config.rounds, "round"),
        )
        for run in study.runs
    ]
    shared = [each[0] for each in zip(*facts, strict=True) if len(set(each)) == 1]
    return ", ".join(shared) or f"{len(study.runs)} runs"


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
            name = f"{cell.method}, {cell.condition}, seed {seed}: " if len(study.runs) > 1 else ""
            problems = [text for text in run.summary["warnings"] if text != run.summary["error"]]
            if edits := edited_settings(run.folder):
                problems.append(f"config.yaml was edited after the run: {listed(edits, 3)}.")
            found += [name + text for text in problems]
    if (rest := len(found) - _MOST_WARNINGS) > 0:
        return [*found[:_MOST_WARNINGS], f"{rest} more are in the runs' summary.json."]
    return found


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


def _aligned(rows: list[list[str]], text_columns: int = TEXT_COLUMNS) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, column: int) -> str:
        room = " " * (widths[column] - cell_len(cell))
        return cell + room if column < text_columns else room + cell

    return [*("  ".join(map(padded, row, range(len(row)))) for row in rows), ""]
