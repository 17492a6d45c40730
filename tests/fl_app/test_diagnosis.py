import pandas as pd
import pytest
from rich.console import Console

from fl_app.interface.progress import Watcher
from fl_app.report.sites import excluded, exclusions
from fl_app.report.study import Run
from fl_app.runs.folder import DECISION_COLUMNS
from fl_app.runs.summary import summarise
from strategies.codes import WORDING
from tests.support import new_run, run_here, run_until

FAILING = """
import hedgerow

class Failing(hedgerow.Client):
    def train(self, model):
        if self.context.client == 3 or (self.context.client, self.context.round) == (5, 2):
            raise OSError("no disk")
        return super().train(model)
"""


def test_a_sweep_names_a_client_that_fails_in_every_round(simulate, tmp_path):
    (tmp_path / "own.py").write_text(FAILING)
    folder = simulate(f"client={tmp_path}/own.py:Failing attack=none")
    console = Console(record=True, width=500)
    Watcher(console, [folder, folder]).finished(folder, None)
    said = console.export_text()
    assert "nothing from client 3, which failed in every round" in said and "no disk" in said


TROUBLE = """
import hedgerow

class Trouble(hedgerow.Client):
    def train(self, model):
        if self.context.client == 0:
            raise OSError("no disk")
        if self.context.client in (1, 2, 4, 5, 6) and self.context.round > 1:
            next(model.parameters()).data.fill_(float("nan"))
            return {}
        return super().train(model)

class Silent(hedgerow.Aggregator):
    def aggregate(self, model, updates):
        kept = [hedgerow.Verdict(kept=n == 0) for n in range(len(updates))]
        return hedgerow.Outcome(updates[0].weights, kept)
"""


@pytest.fixture
def troubled(tmp_path):
    """A new run in which clients fail, overflow and stay away, and an edge abstains."""
    (tmp_path / "own.py").write_text(TROUBLE)
    settings = f"client={tmp_path}/own.py:Trouble attack=none rounds=4 topology.dropout=0.1"
    return lambda: new_run(tmp_path, settings, "edge=fedavg topology.edges=3")


def findings(folder):
    run = Run(folder)
    return {
        "codes": run.decisions["code"].fillna("").tolist(),
        "counts": run.clients[["rounds_kept", "rounds_dropped"]].to_numpy().tolist(),
        "kept": run.summary["honest_kept"],
        "excluded": excluded(run)["client"].tolist(),
        "warnings": run.summary["warning_codes"],
        "cures": ["may have diverged" in warning for warning in run.summary["warnings"]],
    }


def test_other_wording_changes_no_count_cure_or_exclusion(troubled, monkeypatch):
    before = findings(run_here(troubled()))
    assert {"no-reply", "failed", "non-finite", "abstained"} <= set(before["codes"])
    assert {"mostly-dropped", "always-failed"} <= set(before["warnings"])
    assert before["excluded"] and any(before["cures"])
    for number, code in enumerate(WORDING):
        monkeypatch.setitem(WORDING, code, f"Grund {number}")
    folder = run_here(troubled())
    assert {row["reason"][:5] for row in folder.decisions()} == {"", "Grund"}
    assert findings(folder) == before


def test_a_run_that_was_stored_without_codes_resumes_and_reports_alike(troubled, monkeypatch):
    whole, old = run_here(troubled()), troubled()
    with monkeypatch.context() as patch:
        patch.setattr("fl_app.runs.folder.DECISION_COLUMNS", DECISION_COLUMNS[:-1])
        run_until(old, 3)
    summary = summarise(run_here(old), "completed")
    del summary["warning_codes"]
    old.write_summary(summary)
    assert "code" not in pd.read_csv(old.decisions_file)
    assert findings(old) == findings(whole)
    assert exclusions(Run(old)) == exclusions(Run(whole))


def test_a_warning_says_so_when_the_strategy_gave_no_reason(simulate, tmp_path):
    (tmp_path / "own.py").write_text(TROUBLE)
    folder = simulate(f"edge={tmp_path}/own.py:Silent attack=none rounds=1")
    assert "of all. The strategy gave no reason. If" in " ".join(folder.summary()["warnings"])
