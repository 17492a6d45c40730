import os
from pathlib import Path

import pytest
from hypothesis import settings

from fl_app.interface.child_processes import NO_OUTBOUND_CALLS

os.environ.update(NO_OUTBOUND_CALLS, HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    from fl_app.experiment.runtime import use_threads

    use_threads(1)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def real_data():
    """The folder of a real data set under $HEDGEROW_DATA, without which the test is skipped."""

    def find(name):
        folder = Path(os.environ.get("HEDGEROW_DATA", "/nonexistent"))
        if not (folder / name).exists():
            pytest.skip(f"$HEDGEROW_DATA holds no {name}")
        return folder

    return find


@pytest.fixture
def simulate(tmp_path):
    """Runs the quick start with overrides, in this process and without Ray."""
    from tests.support import new_run, run_here

    return lambda *assignments: run_here(new_run(tmp_path, *assignments))
