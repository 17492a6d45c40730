"""Opens what earlier releases stored, with the settings and the encoding that it ran under."""

import zlib
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from clients.data import medical
from clients.data.examples import DataSet
from clients.data.images import ImageSpec, fit
from clients.specs import InputSpec
from clients.tables.spec import TableSpec
from clients.tasks import AnyTask
from clients.tasks.base import Task
from fl_app.config.schema import Model
from fl_app.runs.diagnosis import WarningCode
from strategies.codes import WORDING, Code

_SIXTEEN_BITS = (0.0, 65536.0)

# Formats 1 and 2 stored no codes. This is how their reasons and their warnings began.
_REASONS = {
    "no reply": Code.NO_REPLY,
    "failed": Code.FAILED,
    "wrong": Code.MALFORMED,
    "sent": Code.MALFORMED,
    "impossible": Code.MALFORMED,
    "non-finite values": Code.NON_FINITE,
    "abstained: it kept no client": Code.ABSTAINED,
    "left out by the oracle": Code.LEFT_OUT,
    "no quorum:": Code.NO_QUORUM,
    "the aggregate was unusable: non-finite values": Code.NON_FINITE,
    "the aggregate was unusable:": Code.UNUSABLE_AGGREGATE,
    "mislabelled": Code.MISLABELLED,
    "different": Code.DIFFERENT,
    "this round passes, but its recent rounds did not": Code.BAD_RECORD,
    "it returned the model unchanged": Code.UNCHANGED,
    "backdoor:": Code.BACKDOOR,
    "validation accuracy is below the threshold": Code.LOW_ACCURACY,
    "its validation losses lie far above the others'": Code.HIGH_LOSS,
    "ranked after the mean's validation loss began to rise": Code.RANKED_OUT,
    "points away from training on the validation set": Code.POINTS_AWAY,
    "outside the majority's cluster": Code.OUTSIDE_CLUSTER,
    "not selected by": Code.NOT_SELECTED,
}
_WARNINGS = {
    "The model never changed": WarningCode.NEVER_CHANGED,
    "The run stalled": WarningCode.STALLED,
    "The run diverged": WarningCode.DIVERGED,
    "The run got worse": WarningCode.GOT_WORSE,
    "Most replies were dropped": WarningCode.MOSTLY_DROPPED,
    "The model is no better than": WarningCode.NO_BETTER_THAN_GUESSING,
    "The model learnt nothing from": WarningCode.ALWAYS_FAILED,
}


def drop_code(reason: str) -> str:
    """For a row of a decisions.csv that has no `code` column."""
    if not reason:
        return ""
    # The file keeps its columns when its run is resumed, so later rows have today's wording.
    today = {wording.partition("{")[0]: code for code, wording in WORDING.items()}
    for beginning, code in (*_REASONS.items(), *today.items()):
        if beginning and reason.startswith(beginning):
            return code.value
    # Those releases took the words before a colon as the kind of any other reason.
    return reason.partition(":")[0] if ":" in reason else ""


def warning_code(warning: str) -> str:
    """For a summary.json that has no `warning_codes`."""
    return next((code.value for start, code in _WARNINGS.items() if warning.startswith(start)), "")


def current_settings(stored: dict[str, Any], has_own_data: bool = False) -> dict[str, Any]:
    """A resolved config, from a run's folder or a bundle. Format 1 had no `data.range`."""
    if "floor" not in stored:  # before format 3
        stored = stored | {"floor": False}
    data = stored.get("data")
    if not isinstance(data, dict) or "range" in data or not isinstance(data.get("name"), str):
        return stored
    if isinstance(model := stored.get("model"), dict):  # these were its factory's own arguments
        own = {key: model[key] for key in Model.model_fields if key in model and key != "name"}
        stored = stored | {
            "model": {k: v for k, v in model.items() if k not in own} | {"arguments": own}
        }
    for tier in ("edge", "server"):
        if (stored.get(tier) or {}).get("name") == "validation-only":
            stored = stored | {tier: {"augment": False} | stored[tier]}
    if has_own_data or data["name"].startswith(("/", "flwr:")):
        return stored | {"data": data | {"range": _SIXTEEN_BITS, "subfolders": True}}
    if data["name"] in medical.catalogue() and (data.get("size") or 0) >= 64:
        return stored | {"data": data | {"subset": "28"}}
    return stored


def stored_task(notes: dict[str, Any]) -> Task:
    """From the notes in a model's file. Those of 0.2.0 and earlier do not name its kind."""
    unnamed = {"kind": "classification" if notes["classes"] else "client-app"}
    fields = notes.get("task", unnamed) | {"classes": notes["classes"], "spec": _input_spec(notes)}
    return TypeAdapter(AnyTask).validate_python(fields)


def _input_spec(notes: dict[str, Any]) -> InputSpec:
    if table := table_encoding(notes):
        return table
    if "inputs" in notes:
        return TypeAdapter(InputSpec).validate_python(notes["inputs"])
    return ImageSpec(shape=notes["shape"], ranges={"integer": _SIXTEEN_BITS, "float": (0, 256)})


def table_encoding(notes: dict[str, Any]) -> TableSpec | None:
    """From the notes in a model's file, if it reads a table. Format 2 did not say how."""
    inputs = notes.get("inputs", {})
    if inputs.get("kind") != "table":
        return None
    kinds = {column["name"]: column["kind"] for column in inputs["columns"]}
    return TableSpec.model_validate({"reading": {"kinds": kinds, "is_format_2": True}} | inputs)


def first_checksum(source: DataSet, shape: tuple[int, ...]) -> int:
    """The data's checksum as format 1 stored it, which was taken after resizing."""
    checksum = 0
    for part in source.parts:
        for piece in part.pieces():
            checksum = zlib.crc32(np.ascontiguousarray(fit(piece.images, shape)).data, checksum)
        checksum = zlib.crc32(np.ascontiguousarray(part.labels).data, checksum)
    return checksum
