"""Each setting's worst untargeted attack, beside the oracle, no clients and the best rival.

All of it takes many hours. `python -m benchmarks.robustness --help` runs a part.
"""

import argparse
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.printing import print_table
from fl_app.config.loading import read_document
from fl_app.config.schema import Data
from fl_app.errors import RunError
from fl_app.experiment.configs import load_config
from fl_app.runs.folder import RunFolder
from fl_app.simulation.in_process import InProcessWorkers, simulate_in_process

Settings = dict[str, Any]

_DIGITS = {
    "data.name": "digits",
    "data.validation": 0.2,
    "topology.clients": 20,
    "training": {"epochs": 3, "batch_size": 16, "lr": 0.05},
}
_WISDM = Path(Data().dir) / "tables/wisdm.csv"
SETTINGS: dict[str, Settings] = {
    "digits": _DIGITS,
    "digits2": _DIGITS | {"data.partition": {"name": "classes", "per_client": 2}, "rounds": 30},
    "wisdm": {
        "data": {"name": str(_WISDM), "label": "activity", "client": "user", "local_test": 0},
        "data.drop": ["UNIQUE_ID"],
    },
    "pneumonia": {"data.name": "pneumoniamnist", "data.size": 14},
}
_AS_THEY_COME = (
    *("label-flip", "sign-flip", "scaling", "noise", "free-rider", "ipm", "min-max"),
    *("blind-spot", "spurious", "inflate", "cloak", "adaptive"),
)
ATTACKS: list[Settings] = [
    *({"name": name} for name in _AS_THEY_COME),
    {"name": "alie", "z": 3},
    {"name": "somersault", "start": 8, "prepare": 6},
]
_TOLD = {"true_attacker_count": True}
RIVALS: dict[str, Settings] = {
    "median": {},
    "flame": {},
    "fltrust": {},
    "centred-clipping": {"momentum": 0.9},
    "multikrum": _TOLD,
    "nnm": _TOLD,
    "boba": _TOLD,
}
SHARES, FIRST_SEED = (0.1, 0.4, 0.6), 30
_NO_CLIENTS = {"topology.edges": 0, "server": {"name": "validation-only", "augment": False}}


def measure(scratch: Path, repeats: int) -> None:
    compare(list(SETTINGS), SHARES, range(FIRST_SEED, FIRST_SEED + repeats), list(RIVALS))


def compare(
    names: Sequence[str], shares: Sequence[float], seeds: Sequence[int], rivals: Sequence[str]
) -> None:
    rows = []
    for name in names:
        if name == "wisdm" and not _WISDM.exists():
            print(f"Leaving out wisdm, since {_WISDM} is missing")
            continue
        setting = SETTINGS[name]
        alone = _accuracy(setting | _NO_CLIENTS, seeds)
        for share in shares:
            title, attack = f"{name}, {share:.0%}", {"name": "label-flip", "clients": share}
            oracle = {"edge": "oracle", "server": "class-audit", "attack": attack}
            row = [title, _text(*_worst(title, setting, share, seeds))]
            row += [f"{_accuracy(setting | oracle, seeds):.1f}", f"{alone:.1f}"]
            # Rivals run flat, where the honest are a majority whenever they are one overall.
            found = []
            for rival in rivals:
                flat = {"topology.edges": 0, "server": {"name": rival} | RIVALS[rival]}
                found.append((_worst(f"{title}, {rival}", setting | flat, share, seeds)[0], rival))
            rows.append([*row, _text(*max(found)) if found else ""])
    print_table(["Setting, attackers", "Worst case", "Oracle", "No clients", "Best rival"], rows)


def _worst(title: str, setting: Settings, share: float, seeds: Sequence[int]) -> tuple[float, str]:
    found = []
    for attack in ATTACKS:
        accuracy = _accuracy(setting | {"attack": attack | {"clients": share}}, seeds)
        print(f"{title}, {attack['name']}: {accuracy:.1f}", flush=True)
        found.append((accuracy, attack["name"]))
    return min(found)


def _accuracy(settings: Settings, seeds: Sequence[int]) -> float:
    """In %, over the last five rounds and the seeds."""
    found = []
    for seed in seeds:
        config = load_config(
            read_document(None), settings | {"seed": seed, "threads": 1, "device": "cpu"}
        )
        with tempfile.TemporaryDirectory(prefix="robustness-") as scratch:
            folder = RunFolder.create(Path(scratch) / "run", config)
            try:
                simulate_in_process(folder, InProcessWorkers())
            except RunError:
                # A defence that keeps nobody ends the run, which then has its first model's score.
                if folder.summary()["status"] != "failed":
                    raise
            found.append(100 * folder.summary()["accuracy_last5"])
    return fmean(found)


def _text(accuracy: float, name: str) -> str:
    return f"{accuracy:.1f} (`{name}`)"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--shares", nargs="+", type=float, default=SHARES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[FIRST_SEED])
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=[])
    arguments = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    compare(arguments.settings, arguments.shares, arguments.seeds, arguments.rivals)
