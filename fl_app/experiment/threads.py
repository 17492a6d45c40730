"""How many threads a process trains with."""

from functools import cache

import joblib

from fl_app.config.schema import Config


@cache
def cores() -> int:
    return joblib.cpu_count()


def thread_count(config: Config, stack_size: int = 1, processes: int = 1) -> int:
    """The threads for each of `processes` that train at the same time."""
    if config.threads != "auto":
        return config.threads
    if stack_size > 1:  # a stacked model is small, and its steps too short to share out
        return 1
    return max(1, cores() // processes)
