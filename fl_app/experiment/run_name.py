"""The folder name of a run in a sweep. It holds a digest of all that decides the result."""

import hashlib
import re
from functools import cache
from pathlib import Path

from fl_app.config.schema import Config
from fl_app.experiment.sources import read_outliers, read_source
from fl_app.experiment.warm_start import weights_file
from fl_app.runs.identity import code_of, json_digest
from strategies.plugins import OUR_PACKAGES

_ROOT = Path(__file__).parents[2]


def run_name(config: Config) -> str:
    settings = config.model_dump(mode="json", exclude={"workers": True, "data": {"dir"}})
    source = read_source(config.data)
    digest = json_digest(
        [
            settings,
            code_of(config),
            _own_source(),
            _checksums(config),
            list(source.classes),
            repr(source.train.stored.dtype),
        ]
    )
    strategy = re.sub(r"[^\w-]", "-", (config.edge or config.server).name.rpartition(":")[2])
    return f"{strategy}-seed{config.seed}-{digest[:10]}"


def _checksums(config: Config) -> list[int]:
    sources = (read_source(config.data), read_outliers(config))
    checksums = [source.checksum for source in sources if source]
    if config.model and config.model.weights:
        with weights_file(config.model.weights).open("rb") as stream:
            checksums.append(int(hashlib.file_digest(stream, "sha256").hexdigest(), 16))
    return checksums


@cache
def _own_source() -> str:
    files = sorted(file for package in OUR_PACKAGES for file in (_ROOT / package).rglob("*.py"))
    return json_digest([file.read_text("utf-8") for file in files])
