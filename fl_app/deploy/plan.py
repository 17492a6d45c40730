"""The federation file: the experiment, the hosts, the edges, their clients and each one's data."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from clients.data.names import listed
from clients.tables.files import is_table
from fl_app.config.loading import Document, presets, read_document
from fl_app.config.names import attack_class, flower_app
from fl_app.config.options import validate
from fl_app.config.overrides import apply, spell_out
from fl_app.config.reader import read_yaml
from fl_app.config.schema import Config, Count, Positive, Section
from fl_app.errors import InputError
from fl_app.experiment.configs import LOCAL_TEST, load_config

SERVER = "server"
_DEADLINE_SECONDS = 600.0
_MARGIN_SECONDS = 120
"""By default, the global server waits this much longer than its edges may take."""


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (
        re.fullmatch(r"[A-Za-z0-9.-]+|\[[0-9a-fA-F:.]+\]", host)
        and port.isdigit()
        and 0 < int(port) < 65536
    ):
        raise ValueError(f"must be HOST:PORT, not {address!r}")
    return host.strip("[]"), int(port)


def _address(address: str) -> str:
    host_and_port(address)
    return address


def _by_name(members: Any) -> Any:
    """`[alice, bob]` and `{alice: , bob: }` both name members with no settings."""
    if isinstance(members, list):
        if len(set(map(str, members))) < len(members):
            raise ValueError("names a client twice")
        members = dict.fromkeys(map(str, members))
    return {k: v or {} for k, v in members.items()} if isinstance(members, dict) else members


class SitePlan(Section):
    key: str | None = None
    validation: str | None = None


class ClientPlan(SitePlan):
    data: str | None = None


class HostPlan(SitePlan):
    address: Annotated[str, AfterValidator(_address)]
    listen: Annotated[str, AfterValidator(_address)] | None = None
    deadline: Positive | None = None
    quorum: Count = 1


Clients = Annotated[dict[str, ClientPlan], BeforeValidator(_by_name)]


class EdgePlan(HostPlan):
    clients: Annotated[Clients, Field(min_length=1)]


class ServerPlan(HostPlan):
    test: str | None = None


class Plan(Section):
    experiment: Any = {}  # noqa: RUF012
    set: dict[str, Any] = {}  # noqa: RUF012
    server: ServerPlan
    edges: dict[str, EdgePlan] = {}  # noqa: RUF012
    clients: Clients = {}  # noqa: RUF012
    max_message_mb: Annotated[Positive, Field(le=2000)] = 256

    def groups(self) -> dict[str, dict[str, ClientPlan]]:
        """The clients under each host that has any."""
        return {name: edge.clients for name, edge in self.edges.items()} or {SERVER: self.clients}

    def sites(self) -> dict[str, HostPlan | ClientPlan]:
        clients = {name: site for group in self.groups().values() for name, site in group.items()}
        return {SERVER: self.server, **self.edges, **clients}

    def edge_deadline(self, edge: EdgePlan) -> float:
        return edge.deadline or _DEADLINE_SECONDS

    def server_deadline(self, edge_rounds: int) -> float:
        below = edge_rounds * max(map(self.edge_deadline, self.edges.values()), default=0)
        if self.server.deadline and self.server.deadline <= below:
            raise InputError(f"server.deadline: must be longer than the edges' {below:g} seconds")
        return self.server.deadline or (below + _MARGIN_SECONDS if below else _DEADLINE_SECONDS)


def read_plan(file: Path) -> Plan:
    plan = validate(
        Plan,
        {key: value for key, value in read_yaml(file, ["clients"]).items() if value is not None},
    )
    if bool(plan.edges) == bool(plan.clients):
        raise InputError(f"{file} needs either edges: with their clients, or clients: alone")
    names = [SERVER, *plan.edges, *(name for group in plan.groups().values() for name in group)]
    for name in names:
        if not re.fullmatch(r"\w[\w.-]{0,62}", name):
            raise InputError(
                f"{name!r} names a folder, so it may hold only letters, digits and _.-"
            )
    if repeated := [name for name, n in Counter(map(str.casefold, names)).items() if n > 1]:
        raise InputError(f"two participants are called {repeated[0]!r}")
    hosts: dict[str, HostPlan] = {SERVER: plan.server, **plan.edges}
    if len({host.address for host in hosts.values()}) < len(hosts):
        raise InputError("two participants have the same address")
    for name, host in hosts.items():
        if host.quorum > (members := len(plan.groups().get(name, plan.edges))):
            raise InputError(
                f"{name}: a quorum of {host.quorum} is more than its {members} members"
            )
    return plan


def experiment_of(plan: Plan, file: Path, clients: int, edges: int) -> Config:
    """The experiment's config, with the topology that the federation file describes."""
    base, given = file.absolute().parent, plan.experiment
    if isinstance(given, dict):
        document = Document(file.stem, spell_out("", given, base), None, base)
    else:
        document = read_document(given if given in presets() else base / str(given))
    topology = {"topology.clients": clients, "topology.edges": edges}
    settings = apply(document.settings, spell_out("", plan.set, base) | topology)
    if plan.server.test:  # even beside a ClientApp, the server then has data to score on
        data = settings.setdefault("data", {})
        if is_table(Path(plan.server.test)) and isinstance(data, dict):
            data.setdefault("label", "label")
    config = load_config(Document(document.name, settings, None, base), {})
    has_paths = any(paths_of(site) for site in plan.sites().values())
    sets_local_test = (settings.get("data") or {}).get("local_test") is not None
    if has_paths and not sets_local_test and not flower_app(config.client):
        config = config.model_copy(
            update={"data": config.data.model_copy(update={"local_test": LOCAL_TEST})}
        )
    refuse_simulation_only(config, has_paths)
    if has_paths and config.data.name:
        _refuse_missing_paths(plan, config)
    written = [*plan.set, *(given if isinstance(given, dict) else ())]
    names_attack = any(key.partition(".")[0] == "attack" for key in written)
    is_real = has_paths or Path(config.data.name or "").is_absolute() or flower_app(config.client)
    if is_real and config.attack and config.attack.clients and not names_attack:
        raise InputError(
            f"experiment: {given} has {config.attack.clients:.0%} of the clients attack with "
            f"{config.attack.name}, which would poison your own data. Add `set: {{attack: none}}` "
            "or, for a drill, name the attack there"
        )
    return config


def refuse_simulation_only(config: Config, has_paths: bool) -> None:
    stages = [stage for tier in (config.edge, config.server) if tier for stage in tier.stages]
    simulated_only = {
        "oracle": any(stage.name == "oracle" for stage in stages),
        "true_attacker_count": any(stage.true_attacker_count for stage in stages),
        "topology.dropout": config.topology.dropout,
        "topology.assignment: by-class": config.topology.assignment == "by-class",
        "outliers.data, on own data,": has_paths and config.outliers and config.outliers.data,
        "attack.edges": config.attack and config.attack.edges,
        "an attack by colluders": config.attack and attack_class(config.attack.name).colludes,
    }
    for feature, is_used in simulated_only.items():
        if is_used:
            raise InputError(f"experiment: {feature} exists only in simulation")


def paths_of(site: Section) -> dict[str, str]:
    return site.model_dump(include={"data", "validation", "test"}, exclude_none=True)


def _refuse_missing_paths(plan: Plan, config: Config) -> None:
    screens = config.outliers and config.outliers.screen
    missing = []
    for name, site in plan.sites().items():
        is_client = isinstance(site, ClientPlan)
        needed = {
            "test": name == SERVER,
            "data": is_client and not flower_app(config.client),
            "validation": screens if is_client else config.data.validation,
        }
        missing += [f"`{k}` for {name}" for k in needed if needed[k] and k not in paths_of(site)]
    if missing:
        raise InputError(
            f"with any path given, all are required, or a site would use {config.data.name} in "
            f"place of its own data. Missing: {listed(missing, 10)}"
        )
