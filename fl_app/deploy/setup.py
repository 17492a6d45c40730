"""The one config of a run: as the global server reads it, sends it down, and a site checks it."""

from typing import Any

from pydantic import BaseModel, ValidationError

from clients.tasks import AnyTask
from fl_app.config.loading import read_document
from fl_app.config.names import plug_ins
from fl_app.config.schema import Config
from fl_app.deploy.bundle import Bundle, Participant
from fl_app.deploy.plan import refuse_simulation_only
from fl_app.deploy.plug_ins import (
    is_file,
    outside_references,
    own_files,
    public_name,
    read_listing,
    renamed,
)
from fl_app.errors import InputError, blaming
from fl_app.experiment.configs import load_config
from fl_app.experiment.image_size import with_image_size
from fl_app.experiment.runtime import Runtime
from fl_app.runs.identity import code_digest
from fl_app.runs.migration import current_settings
from strategies.plugins import provide_sources


class RunSetup(BaseModel, frozen=True):
    """Travels down with each request, so that a site can join in any round."""

    task: AnyTask
    settings: dict[str, Any]
    code: dict[str, str]
    """The digest of each plug-in, by its public name."""
    base: str = ""
    """The digest of the frozen arrays, which each site fetches for itself."""
    is_rehearsal: bool
    attackers: frozenset[int] = frozenset()
    """The clients that are to attack, in a drill."""


def read_experiment(bundle: Bundle, participant: Participant) -> Config:
    """The global server's config. The bundle supplies its topology and any path to test data."""
    if participant.experiment is not None:
        config = _stored_experiment(participant)
    else:
        assert participant.layout
        counts = {"clients": participant.layout.clients, "edges": len(participant.layout.edges)}
        overrides = {f"topology.{key}": count for key, count in counts.items()}
        config = load_config(read_document(bundle.experiment), overrides)
        refuse_simulation_only(config, bool(participant.paths))
    if not (test := participant.paths.get("test")):
        return config
    data = config.data.model_copy(update={"name": str(bundle.own(test))})
    config = config.model_copy(update={"data": data})
    return with_image_size(config) if participant.experiment is None else config


def setup_of(runtime: Runtime, is_rehearsal: bool, attackers: frozenset[int]) -> RunSetup:
    config, base = runtime.config, runtime.model_parts.digest
    with blaming():
        code = {public_name(found): code_digest(found) for found in plug_ins(config).values()}
    return RunSetup(
        task=runtime.task,
        settings=public_settings(config, is_rehearsal, needs_weights=bool(base)),
        code=code,
        base=base,
        is_rehearsal=is_rehearsal,
        attackers=attackers,
    )


def public_settings(
    config: Config, is_rehearsal: bool, needs_weights: bool = True
) -> dict[str, Any]:
    """The settings that go down to the sites, without this machine's paths."""
    names = {word: public_name(file) for word, file in own_files(config).items()}
    settings = config.model_dump(mode="json", exclude={"data": {"dir"}})
    if not is_rehearsal:  # each site reads its own files
        settings["data"]["name"] = None
        del settings["data"]["partition"]
    if config.model and (config.model.backbone or not needs_weights):
        settings["model"]["weights"] = None  # the trained arrays come with each request
    if config.client and "server_app" in config.client.options:
        settings["client"]["server_app"] = None
    return renamed(settings, lambda word: names.get(word, word))


def entries_for(config: Config, is_rehearsal: bool) -> list[str]:
    """What a site must list to take part."""
    files = own_files(config)
    references = outside_references(public_settings(config, is_rehearsal))
    others = references.keys() - {public_name(file) for file in files.values()}
    return [*plug_ins(config).values(), *files.values(), *sorted(others)]


def listed_at(bundle: Bundle, participant: Participant) -> dict[str, str]:
    """What this site has listed, by public name. A format 1 bundle lists its experiment's."""
    implied = []
    if participant.experiment is not None:
        implied = entries_for(_stored_experiment(participant), not participant.paths)
    return {public_name(entry): entry for entry in implied} | read_listing(bundle)


def checked_config(setup: RunSetup, listed: dict[str, str]) -> Config:
    """The run's config, pointing at this site's own copies of the files that it names.

    `listed` comes from `listed_at`. Whoever loads the config's code must do so in `only(...)`.
    """
    for value, key in outside_references(setup.settings).items():
        if value not in listed:
            raise InputError(f"{key} is {value}, which this site does not list in its plugins.txt")
    for name, digest in setup.code.items():
        with blaming():
            if name in listed and code_digest(listed[name]) != digest:
                raise InputError(f"this site's copy of {name} differs from the global server's")
    settings = renamed(
        setup.settings,
        lambda word: listed.get(word, word) if is_file(word) else word,
    )
    if isinstance(data := settings.get("data"), dict):
        data.pop("dir", None)
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            f"this Hedgerow cannot read {place} in the config. Is it as new as its server's?"
        ) from error


def _stored_experiment(participant: Participant) -> Config:
    provide_sources(participant.code or {})
    return Config.model_validate(
        current_settings(participant.experiment or {}, bool(participant.paths))
    )
