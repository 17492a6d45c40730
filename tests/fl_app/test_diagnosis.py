from rich.console import Console

from fl_app.interface.progress import Watcher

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
