"""The study in words and in a table, for the page, the terminal, Markdown, LaTeX and CSV."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from clients.tasks.metrics import Metric
from fl_app.report.study import Study
from fl_app.runs.files import csv_text, write_atomically

Rows = list[list[str]]
"""The header, then the body."""

TEXT_COLUMNS = 2

_COSTS = {
    "server_megabytes": "Server MB",
    "edge_megabytes": "Edge MB",
    "simulated_seconds": "Simulated s",
}
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def sentence(study: Study) -> str:
    cell, said = study.headline, _main_result(study)
    if _costs_differ(study) and (baseline := study.baseline(cell)) is not cell:
        own, other = (
            study.table["server_megabytes"][study.cells.index(c)] for c in (cell, baseline)
        )
        said += f" Its global server moved {own:,.1f} MB, against {other:,.1f}."
    if pd.isna(success := cell.mean("backdoor_success")):
        return said
    return f"{said} The backdoor succeeds on {success:.1%} of the stamped test examples."


def _costs_differ(study: Study) -> bool:
    """Whether the study compares tiers or links."""
    configs = [run.config for run in study.runs]
    return len({(bool(c.topology.edges), c.topology.edge_rounds, c.network) for c in configs}) > 1


def _main_result(study: Study) -> str:
    cell, metric = study.headline, study.metrics.main
    if pd.isna(cell.score()):
        last = study.table.iloc[study.cells.index(cell)]
        figures = ", ".join(f"{name} {last[name]:.4g}" for name in study.client_metrics)
        ending = f"ended with {figures}, as its clients report" if figures else "has no test set"
        return f"With {cell.condition}, {cell.method} {ending}."
    baseline, reached = study.baseline(cell), f"{metric.text(cell.score())} test {metric.name}"
    if (last := min(5, int(cell.values("rounds").min()))) > 1:
        reached += f" (the mean of the last {last} rounds)"
    opening = f"With {cell.condition}, {cell.method} reached {reached}"
    if (difference := cell.minus(baseline)) is None:
        guess = study.metrics.baseline
        return f"{opening}; {guess.name} alone gives {guess.text(cell.mean(guess.key))}."
    side = "above" if difference.mean >= 0 else "below"
    other = baseline.method if len(study.methods) > 1 else f"its result with {baseline.condition}"
    evidence = "one seed"
    if difference.margin is not None:
        low = metric.number(difference.mean - difference.margin, "+")
        high = metric.number(difference.mean + difference.margin, "+")
        evidence = f"95% interval {low} to {high}, {difference.seeds} paired seeds"
    return f"{opening}, {metric.gap(abs(difference.mean))} {side} {other} ({evidence})."


def display_rows(study: Study) -> Rows:
    """A column is left out if no cell has a value for it."""
    table, metrics, main = study.table, study.metrics, study.metrics.main
    absent = pd.Series(float("nan"), table.index)
    columns = {"Condition": table["condition"], "Method": table["method"]}

    def add(title: str, key: str, show: Callable[[float], str]) -> None:
        if key in table:
            columns[title] = texts_of(table[key], show)

    if main.key in table:
        spread = texts_of(table.get("spread", absent), lambda value: f" ± {main.number(value)}")
        columns[main.with_unit(main.title)] = texts_of(table[main.key], main.number) + spread
    for name in study.client_metrics:
        add(name, name, "{:.4g}".format)
    if "difference" in table:
        pairs = zip(table["difference"], table.get("margin", absent), strict=True)
        columns["Difference"] = pd.Series([_difference(main, *pair) for pair in pairs])
    columns["Seeds"] = table["seeds"].astype(str)
    for metric in metrics.others:
        if not metric.is_share:  # the shares stand together, further right
            add(metric.title, metric.key, metric.number)
    if _costs_differ(study):
        for key, title in _COSTS.items():
            add(title, key, "{:,.1f}".format)
    add("Validation", metrics.validation, main.number)
    add("Instability", "instability", main.number)
    for metric in metrics.others:
        if metric.is_share:
            add(metric.title, metric.key, metric.number)
    add(metrics.baseline.title, metrics.baseline.key, main.number)
    add("Paper", "paper_accuracy", main.number)
    add(f"{who_is_kept(study)} kept", "honest_kept", _percentage)
    add("Attackers kept", "malicious_kept", _percentage)
    add("Backdoor success", "backdoor_success", _percentage)
    add("Parameters", "parameters", "{:,.0f}".format)
    return [list(columns), *pd.DataFrame(columns).to_numpy().tolist()]


def who_is_kept(study: Study) -> str:
    """What to call the clients that run no simulated attack."""
    if not study.is_real:
        return "Honest"
    return "Others" if "malicious_kept" in study.table else "Replies"


def texts_of(values: pd.Series, show: Callable[[Any], str]) -> pd.Series:
    """A missing value becomes an empty text."""
    return values.astype(object).map(lambda value: "" if pd.isna(value) else show(value))


def _percentage(share: float) -> str:
    return f"{100 * share:.1f}"


def _difference(metric: Metric, mean: float, margin: float) -> str:
    """As in `+1.2 [+0.4, +2.0]`."""
    if pd.isna(mean):
        return ""
    text = metric.number(mean, "+z")
    if pd.isna(margin):
        return text
    return f"{text} [{metric.number(mean - margin, '+')}, {metric.number(mean + margin, '+')}]"


def markdown(rows: Rows) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\|*_`<>\[\]&$~])", r"\\\1", " ".join(text.split()))

    header, *body = [[*map(escaped, row[:TEXT_COLUMNS]), *row[TEXT_COLUMNS:]] for row in rows]
    rule = ["---"] * TEXT_COLUMNS + ["---:"] * (len(header) - TEXT_COLUMNS)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *body))


def latex(rows: Rows) -> str:
    escapes = str.maketrans(_LATEX)
    header, *body = [" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in rows]
    alignment = "l" * TEXT_COLUMNS + "r" * (len(rows[0]) - TEXT_COLUMNS)
    lines = [r"% needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    return "\n".join([*lines, header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def write_tables(study: Study, folder: Path) -> None:
    rows, exact = display_rows(study), study.table.astype(object)
    body = exact.where(exact.notna(), None).to_numpy().tolist()
    write_atomically(folder / "results.csv", csv_text([list(exact), *body]))
    write_atomically(folder / "results.md", markdown(rows))
    write_atomically(folder / "results.tex", latex(rows))
