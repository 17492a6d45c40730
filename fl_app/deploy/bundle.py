"""A participant's folder: what it must know, its own secrets, and what it keeps."""

import time
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from fl_app.deploy import keys
from fl_app.errors import InputError
from fl_app.experiment.hierarchy import Hierarchy
from fl_app.runs.files import make_writable_folder, read_json, write_atomically


class MemberKey(BaseModel):
    """A member's name and its public key."""

    name: str
    key: str


class Hosting(BaseModel):
    """A participant's part as a Flower server."""

    address: str
    listen: str | None = None
    deadline: float
    edge_rounds: int | None = None
    """The number of edge rounds that the global server's deadline was set for."""
    quorum: int
    cap: int
    """The bytes that a reply may have."""
    members: dict[int, MemberKey]


class Participant(BaseModel):
    format: Literal[1, 2] = 2
    role: Literal["server", "edge", "client"]
    name: str
    number: int | None = None
    """The logical id of an edge or a client."""
    above: str | None = None
    """The address of its server."""
    key: str | None = None
    """The public key by which that server knows it."""
    hosting: Hosting | None = None
    paths: dict[str, str] = {}
    """Its own `data`, `validation` and `test` examples. With none, it only rehearses."""
    layout: Hierarchy | None = None
    """The edges and their clients. Only the global server's bundle has it."""
    experiment: dict[str, Any] | None = None
    """Only in format 1, where every bundle held the experiment, and its plug-ins in `code`."""
    code: dict[str, str] | None = None


class Bundle:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.description = self.path / "participant.json"
        self.experiment = self.path / "experiment.yaml"
        self.plug_ins = self.path / "plugins"
        self.plug_in_list = self.path / "plugins.txt"
        self.node_key = self.path / "node.key"
        self.public_half = self.path / "node.pub"
        self.authority_above = self.path / "above-ca.pem"
        self.authority = self.path / "ca.pem"
        self.certificate = self.path / "server.pem"
        self.certificate_key = self.path / "server.key"
        self.run = self.path / "run"
        self.result = self.path / "result"
        self.history = self.path / "history"
        self.status = self.path / "status.json"
        self.scratch = self.path / ".hedgerow-scratch"

    def participant(self) -> Participant:
        if not self.description.is_file():
            raise InputError(f"{self.path} is not a bundle: it has no participant.json")
        try:
            return Participant.model_validate(read_json(self.description))
        except ValidationError as error:
            raise InputError(f"{self.description} is damaged, or from a newer Hedgerow") from error

    def open(self) -> Participant:
        """The participant, after checking that the bundle has every file that it needs."""
        participant = self.participant()
        needed = [self.node_key, self.authority_above] if participant.above else []
        if participant.hosting:
            needed += [self.certificate, self.certificate_key]
        if missing := [file for file in needed if not file.is_file()]:
            raise InputError(
                f"{missing[0]} is missing. Copy the whole bundle and, if this site made its own "
                "keys, put it in one folder with those"
            )
        if participant.key and participant.key != keys.public_half(self.node_key.read_bytes()):
            raise InputError(
                f"{self.node_key} is not the key that {participant.name} was listed with"
            )
        for kind, path in participant.paths.items():
            if not self.own(path).exists():
                raise InputError(f"{kind}: {self.own(path)} does not exist")
        return participant

    def own(self, path: str) -> Path:
        """A relative path starts at the bundle."""
        return self.path / Path(path).expanduser()

    def write(self, file: Path, content: bytes | str) -> None:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, content, mode=0o600)

    def make_certificate(self, host: str) -> None:
        files = (self.authority, self.certificate, self.certificate_key)
        for file, content in zip(files, keys.new_certificate(host), strict=True):
            self.write(file, content)

    def make_own_keys(self) -> None:
        """For any role, since a site may be a node, a server or both."""
        if found := [file for file in (self.node_key, self.certificate_key) if file.exists()]:
            raise InputError(f"{found[0]} exists already, and would be lost. Choose another --out")
        make_writable_folder(self.path)
        key = keys.new_node_key()
        self.write(self.node_key, key)
        self.make_certificate("localhost")
        write_atomically(self.public_half, keys.public_half(key) + self.authority.read_text())

    def set_aside(self, folder: Path) -> Path:
        """Move an earlier run's folder out of the way."""
        stem = time.strftime("%Y%m%d-%H%M%S")
        earlier = self.path / "earlier"
        earlier.mkdir(exist_ok=True)
        places = (earlier / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
        return folder.rename(next(place for place in places if not place.exists()))
