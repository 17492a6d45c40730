"""The run in a global server's bundle: whether an experiment continues it, or replaces it."""

import logging

from clients.data.examples import DataSet
from clients.data.names import listed
from clients.specs import InputSpec
from clients.tables.spec import TableSpec
from fl_app.deploy.local_data import LocalData
from fl_app.errors import InputError
from fl_app.experiment.image_size import default_image_size
from fl_app.runs.files import read_json, write_json
from fl_app.runs.folder import RunFolder
from fl_app.runs.identity import changed_code, settings_of
from fl_app.runs.resuming import refuse_other_data, stored_encoding

log = logging.getLogger("hedgerow")

_MAY_DIFFER = ("topology.clients", "topology.edges", "data.range", "data.subfolders")


def run_folder(data: LocalData) -> RunFolder:
    """The folder for this experiment. A finished run of another experiment is set aside.

    A run that goes on is left as it is, even if its number of rounds is to change.
    """
    bundle, config = data.bundle, data.config
    if not RunFolder(bundle.run).config_file.exists():
        return RunFolder.create(bundle.run, config)
    folder = RunFolder.open(bundle.run)
    differing = _differences(folder, data)
    if not differing:
        return folder
    if folder.completed_rounds() and folder.summary()["status"] not in ("completed", "failed"):
        raise InputError(
            f"{bundle.run} holds an unfinished run of another experiment, which differs in "
            f"{listed(differing)}. Undo that change, or move the folder away"
        )
    log.info("The experiment has changed in %s", listed(differing))
    log.info("The earlier run is now in %s", bundle.set_aside(bundle.run))
    return RunFolder.create(bundle.run, config)


def continued_encoding(data: LocalData) -> TableSpec | None:
    """The table encoding of the stored run, if this experiment continues that run."""
    folder = RunFolder(data.bundle.run)
    encoding = stored_encoding(folder)
    return encoding if encoding and not _differences(folder, data) else None


def _differences(folder: RunFolder, data: LocalData) -> list[str]:
    stored, config, done = folder.config, data.config, folder.completed_rounds()
    ignored = list(_MAY_DIFFER)
    if data.participant.paths:  # real sites may move their files, and nothing is partitioned
        ignored += ["data.name", "data.partition"]
    if config.rounds >= stored.rounds and not config.training.schedule.rounds:
        ignored.append("training.schedule.rounds")  # an extended run keeps its schedule
    # Earlier releases left these two unset, and a run that they began goes on without them.
    if stored.data.size is None and config.data.size == default_image_size(config):
        ignored.append("data.size")
    if stored.model and stored.model.input_interpolation is None:
        ignored.append("model.input_interpolation")
    before, now = settings_of(stored), settings_of(config)
    differing = [
        key
        for key in before | now
        if before.get(key) != now.get(key) and not key.startswith(tuple(ignored))
    ]
    if done and changed_code(read_json(folder.federation_file).get("code", {}), config):
        differing.append("its plug-ins")
    if config.rounds != stored.rounds and config.rounds <= done:
        differing.append("rounds")
    return differing


def refuse_changed_data(
    folder: RunFolder, data: LocalData, source: DataSet, spec: InputSpec
) -> None:
    """`source` has the server's test examples or, in a rehearsal, the whole data set."""

    def refusal(kind: str) -> InputError:
        path = data.participant.paths.get(kind)
        what = f"the {kind} data in {data.bundle.own(path)}" if path else data.config.data.name
        return InputError(
            f"{what} has changed since the run in {folder.path} began. That run is as it was. "
            "Put the earlier data back to go on with it, or move its folder away to start anew"
        )

    if not folder.completed_rounds():
        return
    try:
        refuse_other_data(folder, source, None)
    except InputError as error:
        raise refusal("test") from error
    recorded = read_json(folder.federation_file).get("validation_checksum")
    if recorded is not None and recorded != data.validation_checksum(spec):
        raise refusal("validation")


def note_validation_data(folder: RunFolder, data: LocalData, spec: InputSpec) -> None:
    manifest = read_json(folder.federation_file)
    manifest["validation_checksum"] = data.validation_checksum(spec)
    write_json(folder.federation_file, manifest)
