"""`hedgerow deploy init`: a bundle for each participant. Called again, it keeps every key."""

from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fl_app.config.schema import Config, Data
from fl_app.deploy import keys
from fl_app.deploy.bundle import Bundle, Hosting, Known, Participant
from fl_app.deploy.plan import (
    SERVER,
    HostPlan,
    Plan,
    ServerPlan,
    experiment_of,
    host_and_port,
    paths_of,
    read_plan,
)
from fl_app.deploy.plug_ins import copy_plug_ins, listing, own_files, renamed
from fl_app.deploy.setup import entries_for
from fl_app.errors import InputError, blaming
from fl_app.experiment.hierarchy import Hierarchy, build_hierarchy
from fl_app.runs.files import read_json, write_atomically
from fl_app.runs.folder import dump_yaml, refuse_if_used

Halves = dict[str, tuple[str, str | None]]
"""For each site that made its own keys: its public key and its authority."""


class Roster(BaseModel):
    """Logical ids by name. None is used twice, so a newcomer cannot inherit a history."""

    edges: dict[str, int] = {}
    clients: dict[str, int] = {}
    keys: dict[str, str] = {}
    """The public key of each present member."""
    own_keys: list[str] = []
    """The sites that made theirs themselves."""


@dataclass(frozen=True)
class Issued:
    bundles: list[Path]
    revoked: list[str]


def issue(file: Path, out: Path) -> Issued:
    plan, out = read_plan(file), out.expanduser().absolute()
    if not (record := out / "roster.json").exists():
        refuse_if_used(out)
    roster = Roster.model_validate(read_json(record)) if record.exists() else Roster()
    sites, halves = plan.sites(), _public_halves(plan, file.absolute().parent)
    bundles = {name: Bundle(out / name) for name in sites}
    known = [name for name in sites if record.exists() and name in (SERVER, *roster.keys)]
    kept = [name for name in known if name not in halves and name not in roster.own_keys]
    if gone := [name for name in kept if not bundles[name].description.exists()]:
        raise InputError(
            f"{out / gone[0]} is missing. Put that bundle back, or its keys would change"
        )

    clients = {name for group in plan.groups().values() for name in group}
    edges_ever = len(roster.edges | plan.edges) if plan.edges else 0
    config = experiment_of(plan, file, len(clients.union(roster.clients)), edges_ever)
    deadline = plan.server_deadline(config.topology.edge_rounds)
    hierarchy, revoked = _seat(plan, config, roster), sorted(roster.keys.keys() - sites.keys())
    with blaming("experiment"):
        files, places = copy_plug_ins(config)

    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    roster.keys, roster.own_keys, authorities = {}, list(halves), {}
    for name, site in sites.items():
        public, authorities[name] = halves.get(name) or _give_keys(
            bundles[name], site, name in kept
        )
        roster.keys |= {name: public} if name != SERVER else {}
    above = {name: host for host, group in plan.groups().items() for name in group}
    above |= dict.fromkeys(plan.edges, SERVER)
    moved = places | {file: places[word] for word, file in own_files(config).items()}
    has_own_data = bool(paths_of(plan.server))
    listed = listing(moved.get(entry, entry) for entry in entries_for(config, not has_own_data))
    for name, site in sites.items():
        bundle, facts = bundles[name], dict[str, Any](name=name, paths=paths_of(site))
        if isinstance(site, HostPlan):
            seconds = deadline if name == SERVER else plan.edge_deadline(plan.edges[name])
            facts["hosting"] = _hosting(plan, name, roster, seconds, config.topology.edge_rounds)
        for place, content in files.items():
            bundle.write(bundle.path / place, content)
        if name == SERVER:
            facts |= {"role": "server", "layout": hierarchy}
            bundle.write(
                bundle.experiment,
                dump_yaml(renamed(_portable(config, has_own_data), lambda w: places.get(w, w))),
            )
        else:
            host: Any = sites[above[name]]
            role, ids = ("edge", roster.edges) if name in plan.edges else ("client", roster.clients)
            facts |= {
                "role": role,
                "number": ids[name],
                "above": host.address,
                "key": roster.keys[name],
            }
            bundle.write(bundle.authority_above, authorities[above[name]] or "")
            bundle.write(bundle.plug_in_list, listed)
        bundle.write(
            bundle.description, Participant(**facts).model_dump_json(indent=1, exclude_none=True)
        )
        if name in halves and name in known and not bundle.public_half.exists():
            for stale in (
                bundle.node_key,
                bundle.certificate_key,
                bundle.certificate,
                bundle.authority,
            ):
                stale.unlink(missing_ok=True)  # copying it would overwrite the site's own
    write_atomically(record, roster.model_dump_json(indent=1), mode=0o600)
    return Issued([bundle.path for bundle in bundles.values()], revoked)


def _public_halves(plan: Plan, base: Path) -> Halves:
    halves: Halves = {}
    for name, site in plan.sites().items():
        if not site.key:
            continue
        try:
            is_inline = "-----BEGIN" in site.key
            text = (
                site.key
                if is_inline
                else (base / Path(site.key).expanduser()).read_text("utf-8-sig")
            )
            key, authority = keys.halves_in(text)
            if isinstance(site, HostPlan) and not authority:
                raise ValueError("has no certificate. Give the whole node.pub")
        except (OSError, ValueError) as error:
            raise InputError(f"{name}.key: {error}") from error
        if twins := [other for other, (theirs, _) in halves.items() if theirs == key]:
            raise InputError(f"{name} and {twins[0]} have the same key. Each site needs its own")
        halves[name] = key, authority
    return halves


def _give_keys(bundle: Bundle, site: object, keeps: bool) -> tuple[str, str | None]:
    """A revoked name that comes back gets new ones, since its old key must stay dead."""
    if not isinstance(site, ServerPlan) and not (keeps and bundle.node_key.exists()):
        bundle.write(bundle.node_key, keys.new_node_key())
    public = keys.public_half(bundle.node_key.read_bytes()) if bundle.node_key.exists() else ""
    if not isinstance(site, HostPlan):
        return public, None
    if not (keeps and bundle.certificate.exists()):
        bundle.make_certificate(host_and_port(site.address)[0])
    return public, bundle.authority.read_text()


def _hosting(plan: Plan, name: str, roster: Roster, deadline: float, edge_rounds: int) -> Hosting:
    host, groups = plan.edges.get(name, plan.server), plan.groups()
    below, ids = (groups[name], roster.clients) if name in groups else (plan.edges, roster.edges)
    return Hosting(
        address=host.address,
        listen=host.listen,
        deadline=deadline,
        edge_rounds=edge_rounds if name == SERVER else None,
        quorum=host.quorum,
        cap=round(plan.max_message_mb * 1e6),
        members={ids[member]: Known(name=member, key=roster.keys[member]) for member in below},
    )


def _seat(plan: Plan, config: Config, roster: Roster) -> Hierarchy:
    """Give newcomers their ids: at first the simulation's, so that a rehearsal can equal it."""
    simulated, groups = build_hierarchy(config, [], 0), list(plan.groups().values())
    fits = not roster.clients and list(map(len, simulated.edges)) == list(map(len, groups))
    ids = chain(*simulated.edges) if fits else count(len(roster.clients))
    for name in (name for group in groups for name in group if name not in roster.clients):
        roster.clients[name] = next(ids)
    for name in plan.edges:
        roster.edges.setdefault(name, len(roster.edges))
    present = {name: sorted(roster.clients[c] for c in e.clients) for name, e in plan.edges.items()}
    sites = plan.sites()
    return Hierarchy(
        clients=simulated.clients,
        edges=[present.get(name, []) for name in roster.edges] if plan.edges else [],
        names={number: name for name, number in roster.clients.items() if name in sites},
        edge_names=list(roster.edges) if plan.edges else [],
    )


def _portable(config: Config, has_own_data: bool) -> dict[str, Any]:
    """Without what the server's own machine and members decide."""
    settings = config.model_dump(mode="json", exclude={"topology": {"clients", "edges"}})
    if config.data.dir == Data().dir:
        del settings["data"]["dir"]
    if has_own_data and config.data.name:  # each site's paths say where its examples are
        for key in ("name", "partition", *(config.data.model_extra or ())):
            del settings["data"][key]
    return settings
