import subprocess
import sys

import pytest

from fl_app.config.loading import presets, read_document
from fl_app.config.reference import with_current_table
from fl_app.errors import InputError
from fl_app.experiment.configs import load_config, load_sweep, resolve
from fl_app.runs.folder import RunFolder
from tests.support import ROOT, configured, patients

CLEAN = """\
data:
  name: cifar10
training: {weight_decay: 0.0005}
rounds: 10
edge: {name: accuracy-filter, threshold_percent: 70}
attack:
  name: label-flip
  clients: 0.6
"""


def read(tmp_path, content):
    file = tmp_path / "my config é.yaml"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_config(read_document(file), {})


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "# Übung, 実験\n" + CLEAN,
        CLEAN.replace("0.0005", "5e-4"),
        CLEAN.replace("0.6", "60%").replace("70", "70 %"),
        CLEAN.replace("cifar10", "CIFAR-10").replace("label-flip", "Label_Flip"),
        CLEAN.replace(": 10", ": 010"),
        CLEAN.replace(": 10", ': "10"'),
        CLEAN.replace("data:\n  name:", "data:") + "outliers:\n",
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(tmp_path, variant):
    assert read(tmp_path, variant) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "rounds: 3\n", "line 9: 'rounds' is set twice, first on line 4"),
        ("data:\n\tname: digits\n", "line 2: YAML allows no tab"),
        ("# é\nrounds: 1".encode("latin-1"), "not UTF-8"),
        ("rounds:\xa040\nseed: 1\n", "Line 1 has a no-break space"),
        ("", "is empty"),
        ("- rounds\n", "must hold"),
        ("#" * 300_000, "larger than the limit"),
        ("a: " + "[" * 5000 + "]" * 5000, "nests deeper"),
        ("a: &a [*a]", "nests deeper"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "more than",
        ),
        ("rounds: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("topology: {edges: 0}\nedge: fedavg", "edge: a flat federation"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_file_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ("round=3", "round: unknown key. Did you mean 'rounds'"),
        ("training.learning_rate=1", "training.learning_rate: unknown key"),
        ("topology.assignment=by-clas", "topology.assignment: .* Did you mean 'by-class'"),
        ("edge=acuracy-filter", "edge.name: .* Did you mean 'accuracy-filter'"),
        ("edge=accuracy-filter edge.topn=2", "edge.topn: unknown key. Did you mean 'top_n'"),
        ("edge=accuracy-filter edge.top_n=0", "edge.top_n: must be greater than 0"),
        ("edge=fedavgm", "cannot run at an edge"),
        ("edge=median edge.fraction_train=0.5", "topology.participation"),
        ("edge=trimmed-mean edge.beta=0.7", "edge: trimmed-mean cannot be built"),
        ("edge=os:getcwd", "not a subclass"),
        ("attack.clients=60", "attack.clients: .* Did you mean 60%"),
        ("attack.client=0.5", "Did you mean 'clients'"),
        ("rounds=yes", "rounds: must be a number"),
        ("workers=0", "workers: must be greater"),
        ("training.lr=nan", "training.lr: must be a finite"),
        ("topology.edges=21", "21 edges need as many clients"),
        ("topology.clients=100001", "topology.clients: must be less"),
        ("data.validation=0 calibrate=false", "class-audit needs a validation set"),
        ("data.name=cifar11", "Did you mean 'cifar10'"),
        ("data.name=chestmnist", "multi-label"),
        ("data.name=organmnist3d", "3D"),
        ("model=resnet19", "Did you mean 'resnet18'"),
        ("model=quantum model.qubits=40", "40 qubits .* of memory"),
        ("model=quantum model.qubits=18 model.noise=0.1", "18 qubits .* of memory"),
        ("rounds.x=1", "rounds has no keys under it"),
        ("rounds", "write KEY=VALUE"),
    ],
)
def test_a_bad_setting_names_its_key_and_cause(assignments, message):
    with pytest.raises(InputError, match=message):
        configured(assignments)


@pytest.mark.parametrize("tier", ["edge", "server"])
@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ("median class-audit", "class-audit cannot follow median.* Put class-audit before median"),
        ("flame fedavg accuracy-filter", "accuracy-filter cannot follow flame"),
        ("class-audit server-momentum multikrum", "multikrum cannot follow server-momentum"),
        ("fedadam fltrust", "fltrust cannot follow fedadam"),
        ("median trigger-scan", "Put trigger-scan before median"),
    ],
)
def test_a_filter_that_would_see_one_combined_update_is_refused(tier, chain, message):
    stages = [f"{tier}{'.then' * depth}={name}" for depth, name in enumerate(chain.split())]
    with pytest.raises(InputError, match=f"{tier}: .*{message}"):
        configured(*stages)


@pytest.mark.parametrize("following", ["class-audit", "geometric-median"])
def test_the_trigger_scan_may_come_first(following):
    config = configured(f"edge=trigger-scan edge.then={following}")
    assert config.edge.label == f"trigger-scan then {following}"


def test_a_stored_run_keeps_a_chain_that_a_new_one_may_not_have():
    stored = configured("edge=median").model_dump()
    stored["edge"]["then"] = {"name": "class-audit"}
    assert resolve(stored, is_stored=True).edge.label == "median then class-audit"


@pytest.mark.parametrize("annotation", ["Ledger", "Ledger | None", "Budget", "list['Unknown']"])
def test_an_option_of_a_type_that_a_config_cannot_give_is_named(tmp_path, annotation):
    (file := tmp_path / "own.py").write_text(f"""
import typing, pydantic
from strategies.fedavg import FedAvg

class Ledger(typing.Protocol):
    def spend(self): ...

class Budget(pydantic.BaseModel):
    epsilon: float

class Mine(FedAvg):
    def __init__(self, ledger: {annotation} = None): ...
""")
    with pytest.raises(InputError, match=r"edge\.ledger: a config cannot give"):
        configured(f"edge={file}:Mine edge.ledger=[rdp]")


def test_a_resolved_config_is_checked_without_reading_its_data(tmp_path, monkeypatch):
    patients(60).to_csv(file := tmp_path / "sites.csv", index=False)
    config = configured(f"data={file} data.label=outcome data.client=site", preset=None)
    monkeypatch.setattr("fl_app.experiment.sources.read_data", lambda *_: pytest.fail("it read"))
    assert resolve(config.model_dump()) == config


def test_checking_a_config_imports_nothing_slow():
    script = """if True:
        import sys, fl_app.interface.cli
        from fl_app.config.loading import presets, read_document
        from fl_app.experiment.configs import load_config
        for name in presets():
            load_config(read_document(name), {})
        print(sorted({"torch", "pennylane", "sklearn", "pandas", "ray"} & sys.modules.keys()))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_defaults_follow_the_other_settings(tmp_path):
    assert read(tmp_path, "rounds: 1").edge.name == "class-audit"
    assert read(tmp_path, "rounds: 1").calibrate
    assert not read(tmp_path, "data: {validation: 0}\nedge: fedavg").calibrate
    assert configured("topology.edges=0").edge is None


@pytest.mark.parametrize(
    ("preset", "settings", "server"),
    [
        ("quickstart", "", "class-audit"),
        ("quickstart", "server=median", "median"),
        ("label-flip-cpu", "", "accuracy-filter"),
        ("hierarchy", "", "fedavg"),
        ("pretrained", "", "class-audit then server-momentum"),
        ("defended", "", "class-audit then trigger-scan then server-training then server-momentum"),
    ],
)
def test_a_preset_made_flat_keeps_its_defence(preset, settings, server):
    assert configured("topology.edges=0", settings, preset=preset).server.label == server


def test_a_new_name_drops_the_old_options_in_any_order():
    config = configured(
        "edge.history=3 edge.name=class-audit attack.name=noise", preset="label-flip"
    )
    assert "top_n" not in config.edge.options
    assert (config.edge.options["history"], config.attack.clients) == (3, 0.6)


def test_paths_are_relative_to_the_file_or_else_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b/c.yaml").write_text("data: {dir: ../store, name: pics/x}")
    monkeypatch.chdir(tmp_path)
    data = configured(preset="a b/c.yaml").data
    assert (data.dir, data.name) == (f"{tmp_path}/store", f"{tmp_path}/a b/pics/x")
    assert configured("data.dir='no: 1e3'", preset="a b/c.yaml").data.dir == f"{tmp_path}/no: 1e3"


@pytest.mark.parametrize("name", presets())
def test_every_preset_resolves_to_a_file_that_repeats_it(name, tmp_path):
    config = load_sweep(read_document(name), {})[-1]
    folder = RunFolder.create(tmp_path / "run", config)
    assert (
        load_config(read_document(folder.config_file), {})
        == config
        == RunFolder(folder.path).config
    )


def test_a_sweep_crosses_rows_with_the_grid_and_an_override_pins_its_key():
    document = read_document("label-flip-cpu")
    assert len(load_sweep(document, {})) == 24
    pinned = load_sweep(document, {"seed": 7, "edge": "median"})
    assert [(c.seed, c.edge.name, c.attack.clients) for c in pinned] == [
        (7, "median", share) for share in (0, 0.2, 0.4, 0.6)
    ]
    options = load_sweep(document, {"edge": "fltrust", "sweep.grid.edge.alpha": [1, 2]})
    assert {(c.edge.name, c.edge.options["alpha"]) for c in options} == {
        ("fltrust", 1),
        ("fltrust", 2),
    }
    with pytest.raises(InputError, match="more than the limit"):
        load_sweep(document, {"sweep.grid.seed": list(range(999))})
    with pytest.raises(InputError, match=r"(?s)training.lr: .*run with"):
        load_sweep(document, {"sweep.grid.training.lr": [0.1, -1]})


def test_the_reference_matches_the_schema():
    page = (ROOT / "docs/configuration.md").read_text()
    assert "`topology.edge_rounds`" in page
    assert with_current_table(page) == page, "run `make docs`"
