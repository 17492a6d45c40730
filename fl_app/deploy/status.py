"""How a participant's threads and its ServerApp tell the supervisor what they are doing."""

import logging
from pathlib import Path


def log_to(home: Path) -> Path:
    log = logging.getLogger("hedgerow")
    log.addHandler(logging.FileHandler(file := home / "events.log", encoding="utf-8"))
    log.setLevel(logging.INFO)
    return file
