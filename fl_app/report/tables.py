"""The study in words and in a table, for the page, the terminal, Markdown, LaTeX and CSV."""

import re
from pathlib import Path

import pandas as pd

from fl_app.report.study import Study
from fl_app.runs.files import csv_text, write_atomically

Rows = list[list[str]]
"""The header, then the body."""

TEXT_COLUMNS = 2

_PERCENTAGES = {
    "validation_accuracy": "Validation",
    "instability": "Instability",
    "balanced_accuracy": "Balanced",
    "macro_f1": "Macro-F1",
    "majority_accuracy": "Largest class",
    "paper_accuracy": "Paper",
    "honest_kept": "Honest kept",
    "malicious_kept": "Attackers kept",
    "backdoor_success": "Backdoor success",
}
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
    cell, said = study.headline, _on_accuracy(study)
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


def _on_accuracy(study: Study) -> str:
    cell = study.headline
    if pd.isna(cell.mean()):
        last = study.table.iloc[study.cells.index(cell)]
        figures = ", ".join(f"{name} {last[name]:.4g}" for name in study.client_metrics)
        ending = f"ended with {figures}, as its clients report" if figures else "has no test set"
        return f"With {cell.condition}, {cell.method} {ending}."
    baseline, reached = study.baseline(cell), f"{cell.mean():.1%} test accuracy"
    if (last := min(5, int(cell.values("rounds").min()))) > 1:
        reached += f" (the mean of the last {last} rounds)"
    opening = f"With {cell.condition}, {cell.method} reached {reached}"
    if (difference := cell.minus(baseline)) is None:
        return f"{opening}; the largest class alone gives {cell.mean('majority_accuracy'):.1%}."
    side = "above" if difference.mean >= 0 else "below"
    other = baseline.method if len(study.methods) > 1 else f"its result with {baseline.condition}"
    evidence = "one seed"
    if difference.margin is not None:
        low, high = (100 * (difference.mean + sign * difference.margin) for sign in (-1, 1))
        evidence = f"95% interval {low:+.1f} to {high:+.1f}, {difference.seeds} paired seeds"
    return f"{opening}, {abs(difference.mean) * 100:.1f} points {side} {other} ({evidence})."


def display_rows(study: Study) -> Rows:
    table = study.table
    absent = pd.Series(float("nan"), table.index)
    columns = {
        "Condition": table["condition"],
        "Method": table["method"],
    }
    if "accuracy" in table:
        spread = _numbers(table.get("spread", absent), " ± ")
        columns["Accuracy, %"] = _numbers(table["accuracy"]) + spread
    columns |= {name: _numbers(table[name] / 100, form=".4g") for name in study.client_metrics}
    if "difference" in table:
        gap, margin = table["difference"], table.get("margin", absent)
        interval = _numbers(gap - margin, " [", "+.1f") + _numbers(gap + margin, ", ", "+.1f", "]")
        columns["Difference"] = _numbers(gap, form="+z.1f") + interval
    columns["Seeds"] = table["seeds"].astype(str)
    if "auc" in table:
        columns["AUC"] = _numbers(table["auc"] / 100, form=".3f")
    if _costs_differ(study):
        columns |= {
            t: _numbers(table[k] / 100, form=",.1f") for k, t in _COSTS.items() if k in table
        }
    titles = _PERCENTAGES | {"honest_kept": f"{who_is_kept(study)} kept"}
    columns |= {title: _numbers(table[key]) for key, title in titles.items() if key in table}
    if "parameters" in table:
        columns["Parameters"] = _numbers(table["parameters"] / 100, form=",.0f")
    return [list(columns), *pd.DataFrame(columns).to_numpy().tolist()]


def who_is_kept(study: Study) -> str:
    """The clients that do not run a simulated attack."""
    if not study.is_real:
        return "Honest"
    return "Others" if "malicious_kept" in study.table else "Replies"


def _numbers(values: pd.Series, before: str = "", form: str = ".1f", after: str = "") -> pd.Series:
    return values.map(lambda x: "" if pd.isna(x) else f"{before}{100 * x:{form}}{after}")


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
