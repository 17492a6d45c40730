"""Earlier releases, run from the repository's history, and checks on what they stored."""

import io
import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest
from typer.testing import CliRunner

from fl_app.interface.cli import app
from tests.processes import assert_all_end, family, hedgerow, sets, wait_for
from tests.support import ROOT, SMALL

# Several commands share a process, since importing PyTorch takes longer than most of them.
COMMANDS = """
import json, sys
import {cli} as cli
assert cli.__file__.startswith({source!r}), cli.__file__
for arguments in json.loads(sys.argv[1]):
    sys.argv[1:] = arguments
    try:
        cli.main()
    except SystemExit as ending:
        if ending.code:
            raise
    print(end="\\0")
"""


class Release:
    """The `hedgerow` command of one commit. It works in `home`, and `cli` names its module."""

    def __init__(self, commit, cli, home):
        self.home, self.source = home, home / "source"
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"this copy has no commit {commit}")
        self.source.mkdir()
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=self.source, check=True)
        self.script = COMMANDS.format(cli=cli, source=str(self.source))

    def run(self, *arguments):
        [output] = self.run_each([arguments])
        return output

    def run_each(self, commands):
        """One command after another. Returns what each printed."""
        with self._started([commands]) as [process]:
            return _output_of(process).split("\0")[:-1]

    def run_together(self, commands):
        with self._started([[command] for command in commands]) as processes:
            for process in processes:
                _output_of(process)

    def kill_in_mid_run(self, commands, folder, after_round):
        """Start the commands together, and kill them once the run in `folder` has got that far."""

        def is_time():
            for process in processes:
                assert process.poll() is None, process.stdout.read()
            return folder.completed_rounds() >= after_round

        with self._started([[command] for command in commands]) as processes:
            wait_for(is_time)
            children = [child for process in processes for child in family(process)]
        if children:
            assert_all_end(children)
        assert folder.completed_rounds() < folder.config.rounds

    @contextmanager
    def _started(self, commands_by_process):
        environment = os.environ | {"PYTHONPATH": str(self.source)}
        processes = []
        try:
            for commands in commands_by_process:
                words = json.dumps([[str(word) for word in command] for command in commands])
                process = subprocess.Popen(
                    [sys.executable, "-P", "-c", self.script, words],
                    cwd=self.home,
                    env=environment,
                    stdout=subprocess.PIPE,
                    text=True,
                )
                processes.append(process)
            yield processes
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.communicate()


def _output_of(process):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    return output


def today(*arguments):
    """What today's command prints, run in this process to save its imports."""
    done = CliRunner().invoke(app, [str(word) for word in arguments], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def predictions_in(printed):
    return pd.read_csv(io.StringIO(printed))


def assert_same_predictions(printed, expected):
    """To the last of the four digits that `predict` prints."""
    pd.testing.assert_frame_equal(
        predictions_in(printed), predictions_in(expected), rtol=0, atol=1.5e-4
    )


@contextmanager
def unharmed(*folders):
    """Every file that the folders hold now must stay as it is, except for their reports."""
    stored = {
        file: file.read_bytes()
        for folder in folders
        for file in folder.rglob("*")
        if file.is_file() and not file.relative_to(folder).parts[0].startswith("report")
    }
    assert stored
    yield
    assert [file for file in stored if file.read_bytes() != stored[file]] == []


@contextmanager
def continued(folder):
    """The run must end complete, and keep the records of the rounds that it has now."""
    records = {file: folder.committed(file) for file in (folder.rounds_file, folder.decisions_file)}
    yield
    for file, earlier in records.items():
        assert file.read_bytes().startswith(earlier), file
    assert folder.summary()["status"] == "completed"
    assert [record["round"] for record in folder.rounds()] == [*range(1, folder.config.rounds + 1)]


def assert_a_sweep_keeps_its_table(old):
    home = old.home / "sweep"
    arguments = ["sweep", "quickstart", *sets(f"{SMALL} seed=0"), "--out", home]
    table = {line for line in old.run(*arguments).splitlines() if line.startswith("40% label")}
    assert len(table) == 2
    runs = [home / run for run in json.loads((home / "sweep.json").read_text())["runs"]]
    with unharmed(*runs):
        assert table <= set(today("report", home).splitlines())
        output = hedgerow(*arguments)
        # A sweep reuses a run only while Hedgerow's own source is the same.
        assert "2 earlier runs" in output or "0 of 2 runs to do" in output
        page = old.home / "earlier.html"
        assert table <= set(today("report", *runs, "--out", page).splitlines())
