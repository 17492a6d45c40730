"""A participant's folder: what it must know, its own secrets, and what it keeps."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from fl_app.config.schema import Config
from fl_app.errors import InputError
from fl_app.experiment.topology import Layout
from fl_app.runs.files import read_json
from fl_app.runs.migration import current_settings
from strategies.plugins import provide_sources


class Known(BaseModel):
    name: str
    key: str


class Hosting(BaseModel):
    """A participant's part as a Flower server."""

    address: str
    deadline: float
    quorum: int
    cap: int
    members: dict[int, Known]


class Participant(BaseModel):
    format: Literal[1, 2] = 2
    role: Literal["server", "edge", "client"]
    name: str
    number: int | None = None
    """The logical id of an edge or a client."""
    above: str | None = None
    """The address of its server."""
    hosting: Hosting | None = None
    paths: dict[str, str] = {}
    """Its own `data`, `validation` and `test` images. What is missing comes from the experiment."""
    layout: Layout
    experiment: dict[str, Any]
    code: dict[str, str]


class Bundle:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.description = self.path / "participant.json"
        self.node_key = self.path / "node.key"
        self.authority_above = self.path / "above-ca.pem"
        self.authority = self.path / "ca.pem"
        self.certificate = self.path / "server.pem"
        self.certificate_key = self.path / "server.key"
        self.run = self.path / "run"
        self.history = self.path / "history"

    def open(self) -> tuple[Participant, Config]:
        if not self.description.is_file():
            raise InputError(f"{self.path} is not a bundle: it has no participant.json")
        try:
            participant = Participant.model_validate(read_json(self.description))
            settings = current_settings(participant.experiment, bool(participant.paths))
            config = Config.model_validate(settings)
        except ValidationError as error:
            raise InputError(f"{self.description} is damaged, or from a newer Hedgerow") from error
        provide_sources(participant.code)
        needed = [self.node_key, self.authority_above] if participant.above else []
        if participant.hosting:
            needed += [self.authority, self.certificate, self.certificate_key]
        if missing := [file for file in needed if not file.is_file()]:
            raise InputError(f"{missing[0]} is missing. Copy the whole bundle")
        return participant, config
