"""A site's state after each recent round, so that a round that is asked twice counts once."""

import re
from pathlib import Path

from fl_app.errors import RunError
from fl_app.runs.files import write_atomically

_ROUNDS_KEPT = 3
"""A restarted global server goes back to its checkpoint, at most two rounds."""


def check_run_id(run: str) -> None:
    """It comes from another machine, and is to name a folder."""
    if not re.fullmatch("[0-9a-f]{32}", run):
        raise RunError(f"the server above sent {run!r:.50} as the run's id")


class History:
    def __init__(self, home: Path, run: str, entries_a_round: int = 1) -> None:
        check_run_id(run)
        self.folder, self.kept = home / run, _ROUNDS_KEPT * entries_a_round

    def before(self, number: int) -> bytes:
        """The last state saved under a lower number."""
        earlier = self._earlier(number)
        return self._saved()[earlier[-1]].read_bytes() if earlier else b""

    def save(self, number: int, state: bytes) -> None:
        """Also deletes old states, and later ones, which a repeated round has undone."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self.folder / f"{number}.safetensors", state, mode=0o600)
        saved = self._saved()
        for stale in saved.keys() - {number, *self._earlier(number)[-self.kept :]}:
            saved[stale].unlink()

    def _saved(self) -> dict[int, Path]:
        return {int(file.stem): file for file in self.folder.glob("[0-9]*.safetensors")}

    def _earlier(self, number: int) -> list[int]:
        return sorted(saved for saved in self._saved() if saved < number)
