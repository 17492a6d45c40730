"""`hedgerow deploy init`: a bundle for each participant. Called again, it keeps every key."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from fl_app.config.schema import Config, Data
from fl_app.deploy import keys
from fl_app.deploy.bundle import Bundle, Hosting, MemberKey, Participant
from fl_app.deploy.plan import (
    SERVER,
    ClientPlan,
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


class PublicKeys(NamedTuple):
    key: str
    """By which its server knows it. The global server has none, unless it made its own keys."""
    authority: str | None
    """By which its members know it. A client needs none."""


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
    roster_file = out / "roster.json"
    if roster_file.exists():
        roster = Roster.model_validate(read_json(roster_file))
        issued_before = {SERVER, *roster.keys}
    else:
        refuse_if_used(out)
        roster, issued_before = Roster(), set()
    sites, self_made = plan.sites(), _self_made_keys(plan, file.absolute().parent)
    bundles = {name: Bundle(out / name) for name in sites}
    # The sites whose keys were made here on an earlier call, and must stay as they are.
    kept = [
        name
        for name in sites
        if name in issued_before and name not in self_made and name not in roster.own_keys
    ]
    if gone := [name for name in kept if not bundles[name].description.exists()]:
        raise InputError(
            f"{out / gone[0]} is missing. Put that bundle back, or its keys would change"
        )

    clients = {name for group in plan.groups().values() for name in group}
    edges_ever = len(roster.edges | plan.edges) if plan.edges else 0
    config = experiment_of(plan, file, len(clients.union(roster.clients)), edges_ever)
    deadline = plan.server_deadline(config.topology.edge_rounds)
    hierarchy = _assign_ids(plan, config, roster)
    revoked = sorted(roster.keys.keys() - sites.keys())
    with blaming("experiment"):
        files, places = copy_plug_ins(config)

    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    public = {
        name: self_made.get(name) or _give_keys(bundles[name], site, name in kept)
        for name, site in sites.items()
    }
    roster.keys = {name: public[name].key for name in sites if name != SERVER}
    roster.own_keys = list(self_made)
    above = {name: host for host, group in plan.groups().items() for name in group}
    above |= dict.fromkeys(plan.edges, SERVER)
    moved = places | {file: places[word] for word, file in own_files(config).items()}
    has_own_data = bool(paths_of(plan.server))
    entries = entries_for(config, is_rehearsal=not has_own_data)
    plug_in_list = listing(moved.get(entry, entry) for entry in entries)
    experiment = renamed(_portable(config, has_own_data), lambda word: places.get(word, word))
    for name, site in sites.items():
        bundle = bundles[name]
        facts: dict[str, Any] = {"name": name, "paths": paths_of(site)}
        if isinstance(site, HostPlan):
            seconds = deadline if name == SERVER else plan.edge_deadline(plan.edges[name])
            facts["hosting"] = _hosting(plan, name, roster, seconds, config.topology.edge_rounds)
        for place, content in files.items():
            bundle.write(bundle.path / place, content)
        if name == SERVER:
            facts |= {"role": "server", "layout": hierarchy}
            bundle.write(bundle.experiment, dump_yaml(experiment))
        else:
            host = plan.edges.get(above[name], plan.server)
            role, ids = ("edge", roster.edges) if name in plan.edges else ("client", roster.clients)
            facts |= {
                "role": role,
                "number": ids[name],
                "above": host.address,
                "key": roster.keys[name],
            }
            bundle.write(bundle.authority_above, public[above[name]].authority or "")
            bundle.write(bundle.plug_in_list, plug_in_list)
        bundle.write(
            bundle.description, Participant(**facts).model_dump_json(indent=1, exclude_none=True)
        )
        if name in self_made and name in issued_before and not bundle.public_half.exists():
            _remove_keys(bundle)
    write_atomically(roster_file, roster.model_dump_json(indent=1), mode=0o600)
    return Issued([bundle.path for bundle in bundles.values()], revoked)


def _self_made_keys(plan: Plan, base: Path) -> dict[str, PublicKeys]:
    """Those of the sites that made their own, as the federation file gives them."""
    found: dict[str, PublicKeys] = {}
    for name, site in plan.sites().items():
        if not site.key:
            continue
        try:
            if "-----BEGIN" in site.key:
                text = site.key
            else:
                text = (base / Path(site.key).expanduser()).read_text("utf-8-sig")
            key, authority = keys.read_public_keys(text)
            if isinstance(site, HostPlan) and not authority:
                raise ValueError("has no certificate. Give the whole node.pub")
        except (OSError, ValueError) as error:
            raise InputError(f"{name}.key: {error}") from error
        if twins := [other for other in found if found[other].key == key]:
            raise InputError(f"{name} and {twins[0]} have the same key. Each site needs its own")
        found[name] = PublicKeys(key, authority)
    return found


def _give_keys(bundle: Bundle, site: HostPlan | ClientPlan, keeps_keys: bool) -> PublicKeys:
    """A revoked name that comes back gets new keys, since its old key must stay revoked."""
    if not isinstance(site, ServerPlan) and not (keeps_keys and bundle.node_key.exists()):
        bundle.write(bundle.node_key, keys.new_node_key())
    key = keys.public_half(bundle.node_key.read_bytes()) if bundle.node_key.exists() else ""
    if not isinstance(site, HostPlan):
        return PublicKeys(key, None)
    if not (keeps_keys and bundle.certificate.exists()):
        bundle.make_certificate(host_and_port(site.address)[0])
    return PublicKeys(key, bundle.authority.read_text())


def _remove_keys(bundle: Bundle) -> None:
    """The site now has keys of its own, which copying this bundle to it would overwrite."""
    for file in (bundle.node_key, bundle.certificate_key, bundle.certificate, bundle.authority):
        file.unlink(missing_ok=True)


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
        members={ids[member]: MemberKey(name=member, key=roster.keys[member]) for member in below},
    )


def _assign_ids(plan: Plan, config: Config, roster: Roster) -> Hierarchy:
    """Give newcomers their ids: at first the simulation's, so that a rehearsal can equal it."""
    simulated, groups = build_hierarchy(config, [], 0), list(plan.groups().values())
    has_same_shape = list(map(len, simulated.edges)) == list(map(len, groups))
    ids: Iterator[int] = count(len(roster.clients))
    if has_same_shape and not roster.clients:
        ids = chain(*simulated.edges)
    for name in chain(*groups):
        if name not in roster.clients:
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
    """The settings, without those that the server's own machine and its members decide."""
    settings = config.model_dump(mode="json", exclude={"topology": {"clients", "edges"}})
    if config.data.dir == Data().dir:
        del settings["data"]["dir"]
    if has_own_data and config.data.name:  # each site's paths say where its examples are
        for key in ("name", "partition", *(config.data.model_extra or ())):
            del settings["data"][key]
    return settings
