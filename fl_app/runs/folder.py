"""A run's folder. The checkpoint is the commit: records past it are dropped on resuming."""

import csv
import fcntl
import io
import json
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from fl_app.config.names import task_kind
from fl_app.config.options import validate
from fl_app.config.reader import read_yaml
from fl_app.config.schema import Config
from fl_app.errors import InputError
from fl_app.runs.files import (
    append,
    csv_text,
    make_writable_folder,
    read_json,
    write_atomically,
    write_json,
)
from fl_app.runs.migration import current_settings, drop_code
from strategies.arrays import Weights

FORMAT = 3
BIAS = "/bias"
"""The key under which a personal model's calibration travels among its arrays."""
SWEEP_FILE = "sweep.json"
DECISION_COLUMNS = (
    *("round", "tier", "edge", "client", "score"),
    *("threshold", "kept", "weight", "reason", "malicious", "name", "code"),
)
_LOCK_WAIT_SECONDS = 3


@dataclass(frozen=True)
class Checkpoint:
    round: int
    model: Weights
    states: dict[str, bytes]
    """Each strategy's state: the server's and, in simulation, the edges'."""
    average: Weights = field(default_factory=dict)
    """Under `weight_averaging`, the moving average of the models."""
    stand_in: Weights = field(default_factory=dict)
    """What the floor has chosen to publish in place of those, if anything."""

    @property
    def published(self) -> Weights:
        return self.stand_in or self.average or self.model


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.config_file = self.path / "config.yaml"
        self.rounds_file = self.path / "rounds.jsonl"
        self.decisions_file = self.path / "decisions.csv"
        self.summary_file = self.path / "summary.json"
        self.model_file = self.path / "model.safetensors"
        self.best_file = self.path / "best.safetensors"
        self.clients_file = self.path / "clients.csv"
        self.id_file = self.path / "run-id"
        """Only a deployed run has this file."""
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.federation_file = self.path / "federation.json"
        self._holds_lock = False

    @classmethod
    def create(cls, path: Path, config: Config) -> "RunFolder":
        folder = cls(path)
        refuse_if_used(folder.path)
        make_writable_folder(folder.path)
        with lock(folder.path):
            refuse_if_used(folder.path)
            folder.write_config(config)
            folder.write_summary(folder.summary())
        return folder

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        folder = cls(path)
        if (folder.path / SWEEP_FILE).exists():
            raise InputError(
                f"{path} holds a sweep, which `hedgerow sweep` continues. For one run, name its "
                f"folder in {path / 'runs'}. The end of the sweep's report says which is which"
            )
        if not folder.path.exists():
            raise InputError(f"{path} is not a run's folder: it does not exist")
        if not folder.config_file.is_file():
            raise InputError(f"{path} is not a run's folder: it has no config.yaml")
        if (found := folder.summary().get("format", FORMAT)) not in range(1, FORMAT + 1):
            raise InputError(f"{path} has format {found}, from a newer Hedgerow. Please upgrade")
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands out. Nested uses of this object share the outermost one's lock."""
        if self._holds_lock:
            yield
            return
        with lock(self.path):
            self._holds_lock = True
            try:
                yield
            finally:
                self._holds_lock = False

    @cached_property
    def config(self) -> Config:
        return validate(Config, current_settings(read_yaml(self.config_file)))

    def write_config(self, config: Config) -> None:
        write_atomically(self.config_file, dump_yaml(config.model_dump(mode="json")))
        self.config = config

    def extend(self, config: Config) -> None:
        """Take on a config with more rounds. The status goes first, in case of a kill between."""
        self.write_summary(self.summary() | {"status": "interrupted"})
        self.write_config(config)

    def personal_file(self, client: int) -> Path:
        return self.path / "personal" / f"{client}.safetensors"

    def keep_personal(self, client: int, model: bytes, notes: dict[str, Any]) -> None:
        """Save a client's personal model. `notes` are those of the published model."""
        self.personal_file(client).parent.mkdir(exist_ok=True)
        arrays = load(model)
        validation = task_kind(self.config).metrics.validation
        own = {"bias": arrays.pop(BIAS).tolist(), validation: None}
        write_tensors(self.personal_file(client), arrays, notes | own)

    def summary(self) -> dict[str, Any]:
        if not self.summary_file.exists():
            return {"format": FORMAT, "status": "interrupted", "rounds": 0}
        summary = read_json(self.summary_file)
        was_killed = summary.get("status") == "running" and not is_locked(self.path)
        return summary | {"status": "interrupted"} if was_killed else summary

    def rounds(self) -> list[dict[str, Any]]:
        """The committed rounds."""
        try:
            return [json.loads(line) for line in self.committed(self.rounds_file).splitlines()]
        except ValueError as error:
            raise InputError(f"{self.rounds_file} is damaged ({error})") from error

    def decisions(self) -> list[dict[str, str]]:
        """The committed rows, as text."""
        rows = csv.DictReader(io.StringIO(self.committed(self.decisions_file).decode()))
        return [row if "code" in row else row | {"code": drop_code(row["reason"])} for row in rows]

    def committed(self, file: Path) -> bytes:
        length = self._commit_record().get(file.name, 0)
        content = file.read_bytes()[:length] if length and file.exists() else b""
        if len(content) < length:
            raise InputError(f"{file} is cut off: the checkpoint has seen {length} bytes of it")
        return content

    def completed_rounds(self) -> int:
        return self._commit_record().get("round", 0)

    def rewind(self) -> Checkpoint | None:
        """Return the checkpoint, and cut the records back to it."""
        checkpoint = None
        if self.checkpoint_file.exists():
            arrays, _ = read_tensors(self.checkpoint_file)
            states = {name: state.tobytes() for name, state in _under("state/", arrays).items()}
            model, average = _under("model/", arrays), _under("average/", arrays)
            checkpoint = Checkpoint(
                self.completed_rounds(), model, states, average, _under("stand-in/", arrays)
            )
        header = csv_text([DECISION_COLUMNS]).encode()
        write_atomically(self.rounds_file, self.committed(self.rounds_file))
        write_atomically(self.decisions_file, self.committed(self.decisions_file) or header)
        return checkpoint

    def commit(
        self, checkpoint: Checkpoint, record: dict[str, Any], decisions: Sequence[Sequence[Any]]
    ) -> None:
        with self.decisions_file.open("rb") as stream:  # earlier releases had fewer columns
            width = stream.readline().count(b",") + 1
        decisions = [row[:width] for row in decisions]
        progress = {
            "round": checkpoint.round,
            self.rounds_file.name: append(self.rounds_file, json.dumps(record) + "\n"),
            self.decisions_file.name: append(self.decisions_file, csv_text(decisions)),
        }
        arrays = {f"model/{name}": values for name, values in checkpoint.model.items()}
        arrays |= {f"average/{name}": values for name, values in checkpoint.average.items()}
        arrays |= {f"stand-in/{name}": values for name, values in checkpoint.stand_in.items()}
        arrays |= {f"state/{k}": np.frombuffer(v, np.uint8) for k, v in checkpoint.states.items()}
        write_tensors(self.checkpoint_file, arrays, progress)

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_json(self.summary_file, {"format": FORMAT} | summary | {"format": FORMAT})

    def _commit_record(self) -> dict[str, int]:
        if not self.checkpoint_file.exists():
            return {}
        return read_tensors(self.checkpoint_file, arrays=False)[1]


def _under(prefix: str, arrays: Weights) -> Weights:
    return {name.removeprefix(prefix): v for name, v in arrays.items() if name.startswith(prefix)}


@contextmanager
def lock(folder: Path) -> Iterator[None]:
    """Keep a second process out. The system releases it however the first one ends."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise InputError(f"{folder} is in use by another Hedgerow process") from None
                time.sleep(0.1)
        yield
    finally:
        os.close(handle)


def is_locked(folder: Path) -> bool:
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(handle)
    return False


def write_tensors(file: Path, arrays: Weights, notes: dict[str, Any]) -> None:
    contiguous = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    write_atomically(file, save(contiguous, {"hedgerow": json.dumps(notes)}))


def read_tensors(file: Path, arrays: bool = True) -> tuple[Weights, dict[str, Any]]:
    try:
        with safe_open(file, "numpy") as stored:
            names = stored.keys() if arrays else []
            notes = json.loads((stored.metadata() or {})["hedgerow"])
            return {name: stored.get_tensor(name) for name in names}, notes
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"{file} is missing, damaged or cut off ({error})") from error


def dump_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def refuse_if_used(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.glob("[!.]*"))):
        resuming = f"Continue it with `hedgerow resume {shlex.quote(str(path))}`, or choose"
        cure = resuming if (path / "config.yaml").exists() else "Choose"
        raise InputError(f"{path} is not an empty folder. {cure} another --out")


def fresh_path(name: str) -> Path:
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path(f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(path for path in paths if not path.exists())
