"""Which files count as the user's code, wherever the libraries lie."""

import site
import sys
from importlib.util import spec_from_file_location
from pathlib import Path

import pytest

from fl_app.runs.files import read_json, write_json
from fl_app.runs.identity import _earlier_digest, changed_code, code_of, sources_of
from strategies.plugins import PluginError, load_reference
from tests.support import configured, new_run, run_here, run_until

MODEL = """
import far_library.layers, far_helper
from torch import nn
def build(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))
"""
LIBRARY = ["far_library/__init__.py", "far_library/layers.py"]


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    for name in ("far_library", "far_library.layers", "far_helper"):
        sys.modules.pop(name, None)


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def write_model(home):
    return f"{write(home / 'project/model.py', MODEL)}:build"


def install_library(folder, has_record=True):
    for name in LIBRARY:
        write(folder / name, f"# {name}\n")
    if has_record:
        write(folder / "far_library-1.0.dist-info/RECORD", "".join(f"{n},,\n" for n in LIBRARY))
    sys.path.append(str(folder))
    return folder


def own_files(reference):
    return {Path(file).name for file in sources_of(reference)}


@pytest.mark.parametrize(
    ("place", "has_record"),
    [
        ("another-venv/lib/python3.11/site-packages", True),
        (".local/lib/python3.11/site-packages", False),
        ("usr/lib/python3/dist-packages", False),
        ("pip-target", True),
        ("project", True),
    ],
)
def test_an_installed_library_is_not_the_users_code(tmp_path, place, has_record):
    install_library(tmp_path / place, has_record)
    write(tmp_path / "project/far_helper.py")
    assert own_files(write_model(tmp_path)) == {"model.py", "far_helper.py"}


def test_a_library_that_is_linked_into_the_project_is_not_the_users_code(tmp_path):
    reference, libraries = write_model(tmp_path), install_library(tmp_path / "site-packages")
    (tmp_path / "project/far_library").symlink_to(libraries / "far_library")
    assert own_files(reference) == {"model.py"}


def test_a_run_keeps_only_the_users_files_and_outlasts_an_upgrade(tmp_path, simulate):
    libraries = install_library(tmp_path / "pip-target")
    helper = write(tmp_path / "project/far_helper.py")
    folder = simulate(f"model={write_model(tmp_path)} rounds=1")
    assert {file.name for file in folder.path.rglob("*.py")} == {"model.py", "far_helper.py"}
    before = code_of(folder.config)
    write(libraries / "far_library/layers.py", "VERSION = 2\n")
    assert code_of(folder.config) == before
    write(helper, "WIDTH = 2\n")
    assert code_of(folder.config) != before


@pytest.mark.parametrize("way", ["path file", "import hook"])
def test_the_users_editable_project_is_their_code(tmp_path, monkeypatch, way):
    helper, packages = write(tmp_path / "work/src/far_helper.py"), tmp_path / "site-packages"
    write(helper.parent / "mine.egg-info/SOURCES.txt", "far_helper.py\n")
    write(packages / "mine-1.0.dist-info/RECORD", "mine.pth,,\n")

    class Hook:
        @staticmethod
        def find_spec(name, path=None, target=None):
            return spec_from_file_location(name, helper) if name == "far_helper" else None

    if way == "path file":
        write(packages / "mine.pth", f"{helper.parent}\n")
        site.addsitedir(str(packages))
    else:
        monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Hook])
    assert own_files(write_model(tmp_path)) == {"model.py", "far_helper.py"}


def test_an_error_inside_a_library_is_placed_in_the_users_file(tmp_path):
    write(install_library(tmp_path / "pip-target") / "far_library/layers.py", "1 / 0\n")
    with pytest.raises(PluginError, match=r"ZeroDivisionError.*model\.py, line 2"):
        load_reference(write_model(tmp_path))


def test_a_digest_of_the_second_release_that_took_in_a_library_still_matches(tmp_path):
    install_library(tmp_path / "pip-target")
    write(tmp_path / "project/far_helper.py")
    config = configured(f"model={write_model(tmp_path)}")
    # As 0.2.0 wrote it for these files.
    stored = {"model": "1570347327f8ee9a845b33216b5a1ead53bb3a0c832e813bbbe01009ccd41d5c"}
    assert stored != code_of(config)
    assert changed_code(stored, config) == changed_code(code_of(config), config) == []
    write(tmp_path / "project/model.py", MODEL + "WIDTH = 2\n")
    assert changed_code(stored, config) == ["model"]


def test_a_run_with_such_a_digest_resumes(tmp_path):
    install_library(tmp_path / "pip-target")
    write(tmp_path / "project/far_helper.py")
    reference = write_model(tmp_path)
    run_until(folder := new_run(tmp_path, f"model={reference}"), 2)
    earlier = {"code": {"model": _earlier_digest(reference)}}
    write_json(folder.federation_file, read_json(folder.federation_file) | earlier)
    assert run_here(folder).summary()["status"] == "completed"
