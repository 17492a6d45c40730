import pytest

from tests.rehearsal import Rehearsal


@pytest.fixture
def federation(tmp_path):
    return Rehearsal(tmp_path, {})
