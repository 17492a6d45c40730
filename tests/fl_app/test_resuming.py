"""`resume` beside a kill or a second command, with no Flower engine under it."""

import io
from types import SimpleNamespace

import pytest

from fl_app.errors import InputError
from fl_app.experiment import data
from fl_app.interface.commands import Commands
from fl_app.interface.terminal import terminal
from fl_app.report import page
from fl_app.runs.folder import RunFolder
from fl_app.simulation.in_process import InProcessWorkers


def commands(home):
    engine = SimpleNamespace(home=home, start=lambda: None, workers=lambda _: InProcessWorkers(1))
    return Commands(engine, terminal(file=io.StringIO()))


def files_in(folder):
    return {file: file.read_bytes() for file in folder.path.rglob("*") if file.is_file()}


def test_a_report_that_a_kill_left_outdated_is_written_again(simulate, tmp_path, monkeypatch):
    def die(*arguments):
        raise KeyboardInterrupt

    folder = simulate()
    report = page.write_report([folder], folder.path / "report.html")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(page, "write_report", die)
        commands(tmp_path).resume(str(folder.path), 6)
    assert folder.summary()["status"] == "completed"
    commands(tmp_path).resume(str(folder.path), None)
    assert "6 rounds" in report.read_text()


def test_a_run_and_its_extension_each_federate_the_data_once(tmp_path, monkeypatch):
    calls, split_data = [], data.split_data

    def counted(*arguments):
        calls.append(arguments)
        return split_data(*arguments)

    monkeypatch.setattr(data, "split_data", counted)
    monkeypatch.setattr(page, "write_report", lambda *arguments: None)
    [folder] = commands(tmp_path).run("quickstart", {"rounds": 1}, str(tmp_path / "run"))
    assert (folder.completed_rounds(), len(calls)) == (1, 1)
    commands(tmp_path).resume(str(folder.path), 2)
    assert (folder.completed_rounds(), len(calls)) == (2, 2)


def test_a_second_command_is_refused_at_every_stage_and_writes_nothing(
    simulate, tmp_path, monkeypatch
):
    monkeypatch.setattr("fl_app.runs.folder._LOCK_WAIT_SECONDS", 0)
    folder, first, stages = simulate(), commands(tmp_path), []

    def after_a_second_command(stage, function):
        def call(*arguments):
            before = files_in(folder)
            with pytest.raises(InputError, match="in use"):
                commands(tmp_path).resume(str(folder.path), 9)
            assert files_in(folder) == before
            stages.append(stage)
            return function(*arguments)

        return call

    first.engine.start = after_a_second_command("checks", first.engine.start)
    first.engine.workers = after_a_second_command("rounds", first.engine.workers)
    monkeypatch.setattr(page, "write_report", after_a_second_command("report", page.write_report))
    first.resume(str(folder.path), 6)
    assert stages == ["checks", "rounds", "report"]
    assert (RunFolder(folder.path).config.rounds, folder.completed_rounds()) == (6, 6)
