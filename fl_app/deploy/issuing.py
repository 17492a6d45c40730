"""`hedgerow deploy init`: a bundle for each participant. Called again, it keeps every key."""

from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fl_app.config.names import own_code
from fl_app.config.schema import Config, Data, Section
from fl_app.deploy import keys
from fl_app.deploy.bundle import Bundle, Hosting, Known, Participant
from fl_app.deploy.plan import (
    SERVER,
    HostPlan,
    Plan,
    experiment_of,
    host_and_port,
    paths_of,
    read_plan,
)
from fl_app.errors import InputError
from fl_app.experiment.topology import Layout, lay_out
from fl_app.runs.files import read_json, write_atomically
from fl_app.runs.folder import refuse_if_used


class Roster(BaseModel):
    """Logical ids by name. None is used twice, so a newcomer cannot inherit a history."""

    edges: dict[str, int] = {}
    clients: dict[str, int] = {}
    keys: dict[str, str] = {}
    """The public key of each present member, which outlasts a bundle that was moved away."""


@dataclass(frozen=True)
class Issued:
    bundles: list[Path]
    revoked: list[str]


def issue(file: Path, out: Path) -> Issued:
    plan, out = read_plan(file), out.expanduser().absolute()
    if not (record := out / "roster.json").exists():
        refuse_if_used(out)
    roster = Roster.model_validate(read_json(record)) if record.exists() else Roster()
    groups = plan.groups()
    clients = {name: client for group in groups.values() for name, client in group.items()}
    members = [*plan.edges, *clients]
    kept = [SERVER, *(name for name in members if name in roster.keys)] if record.exists() else []
    if gone := [name for name in kept if not Bundle(out / name).description.exists()]:
        raise InputError(
            f"{out / gone[0]} is missing. Put that bundle back, or its keys would change"
        )

    edges_ever = len(roster.edges | plan.edges) if plan.edges else 0
    config = experiment_of(plan, file, len(roster.clients | clients), edges_ever)
    deadline = plan.server_deadline(config.topology.edge_rounds)
    layout = _seat(plan, config, roster)
    revoked = sorted(roster.keys.keys() - set(members))

    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    hosts: dict[str, HostPlan] = {SERVER: plan.server, **plan.edges}
    bundles = {name: Bundle(out / name) for name in (SERVER, *members)}
    for name, bundle in bundles.items():
        _give_keys(bundle, hosts.get(name), is_new=name != SERVER and name not in roster.keys)
    roster.keys = {name: keys.public_half(bundles[name].node_key.read_bytes()) for name in members}

    def hosting(name: str, seconds: float) -> Hosting:
        below = groups.get(name, plan.edges)
        ids = roster.clients if name in groups else roster.edges
        return Hosting(
            address=hosts[name].address,
            deadline=seconds,
            quorum=hosts[name].quorum,
            cap=round(plan.max_message_mb * 1e6),
            members={ids[member]: Known(name=member, key=roster.keys[member]) for member in below},
        )

    def describe(name: str, settings: Section, above: str | None, **facts: Any) -> None:
        if above:
            _write_private(bundles[name].authority_above, bundles[above].authority.read_bytes())
        participant = Participant(
            name=name,
            above=above and hosts[above].address,
            paths=paths_of(settings),
            layout=layout,
            experiment=_portable(config),
            code=own_code(config),
            **facts,
        )
        _write_private(bundles[name].description, participant.model_dump_json(indent=1).encode())

    describe(SERVER, plan.server, None, role="server", hosting=hosting(SERVER, deadline))
    for name, edge in plan.edges.items():
        below = hosting(name, plan.edge_deadline(edge))
        describe(name, edge, SERVER, role="edge", number=roster.edges[name], hosting=below)
    for host, group in groups.items():
        for name, client in group.items():
            describe(name, client, host, role="client", number=roster.clients[name])
    _write_private(record, roster.model_dump_json(indent=1).encode())
    return Issued([bundle.path for bundle in bundles.values()], revoked)


def _seat(plan: Plan, config: Config, roster: Roster) -> Layout:
    """Give newcomers their ids: at first the simulation's, so that a rehearsal can equal it."""
    simulated, groups = lay_out(config, [], 0), list(plan.groups().values())
    fits = not roster.clients and list(map(len, simulated.edges)) == list(map(len, groups))
    ids = chain(*simulated.edges) if fits else count(len(roster.clients))
    for name in (name for group in groups for name in group if name not in roster.clients):
        roster.clients[name] = next(ids)
    for name in plan.edges:
        roster.edges.setdefault(name, len(roster.edges))
    present = {name: sorted(roster.clients[c] for c in e.clients) for name, e in plan.edges.items()}
    edges = [present.get(name, []) for name in roster.edges] if plan.edges else []
    return simulated.model_copy(update={"edges": edges})


def _give_keys(bundle: Bundle, host: HostPlan | None, is_new: bool) -> None:
    bundle.path.mkdir(mode=0o700, exist_ok=True)
    if is_new:  # also where a revoked name comes back: its old key must stay dead
        _write_private(bundle.node_key, keys.new_node_key())
    if host:
        name, _ = host_and_port(host.address)
        if not (bundle.certificate.exists() and keys.covers(bundle.certificate.read_bytes(), name)):
            files = (bundle.authority, bundle.certificate, bundle.certificate_key)
            for file, content in zip(files, keys.new_certificate(name), strict=True):
                _write_private(file, content)


def _portable(config: Config) -> dict[str, Any]:
    """Without this machine's default data folder, so that each machine takes its own."""
    is_default = config.data.dir == Data().dir
    return config.model_dump(mode="json", exclude={"data": {"dir"}} if is_default else None)


def _write_private(file: Path, content: bytes) -> None:
    write_atomically(file, content, mode=0o600)
