import json
import shutil
import stat

import numpy as np
import pytest
from PIL import Image

from clients.data.images import ImageSpec
from fl_app.deploy.bundle import Bundle
from fl_app.deploy.issuing import issue
from fl_app.errors import InputError
from tests.rehearsal import NAMES, local_data
from tests.support import patients, write_pictures


def secrets(federation):
    return {file: file.read_bytes() for file in federation.home.glob("bundles/*/*.key")}


def test_each_bundle_holds_its_own_secrets_for_its_owner_alone(federation):
    assert {path.name for path in federation.issue().bundles} == set(NAMES)
    files = [*(federation.home / "bundles").rglob("*")]
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o700, 0o600}
    private = {file for file in files if file.is_file() and b"PRIVATE KEY" in file.read_bytes()}
    assert private == secrets(federation).keys()
    assert len(set(secrets(federation).values())) == 6 + 3
    assert {file.name for file in private if file.parent.name == "alice"} == {"node.key"}


def test_adding_and_revoking_changes_no_other_key_and_reuses_no_id(federation):
    federation.issue()
    before, ids = secrets(federation), federation.bundle("north").open().hosting.members
    federation.plan["edges"]["north"]["clients"] = ["erin", "alice"]
    assert federation.issue().revoked == ["bob"]
    assert before.items() <= secrets(federation).items()
    members = {m.name: n for n, m in federation.bundle("north").open().hosting.members.items()}
    assert members == {"erin": 4, "alice": min(ids)}

    federation.plan["edges"]["north"]["clients"].append("bob")
    federation.issue()
    assert (
        federation.bundle("bob").node_key.read_bytes() != before[federation.bundle("bob").node_key]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"server": {"address": "nowhere"}}, "server.address: must be HOST:PORT"),
        ({"server": {"address": "a:1", "deadline": 5}}, "longer than the edges'"),
        ({"server": {"address": "a:1", "quorum": 3}}, "quorum of 3"),
        ({"edges": {"e": {"adress": "a:2", "clients": ["x"]}}}, "edges.e.adress: .*'address'"),
        ({"edges": {"e": {"address": "a:2", "clients": ["../x"]}}}, "names a folder"),
        ({"edges": {"e": {"address": "a:2", "clients": ["E"]}}}, "two participants"),
        ({"set": {"edge": "oracle"}}, "only in simulation"),
        ({"set": {"attack": "alie"}}, "only in simulation"),
    ],
)
def test_a_wrong_federation_file_writes_nothing(federation, change, message):
    federation.plan |= change
    with pytest.raises(InputError, match=message):
        federation.issue()
    assert not (federation.home / "bundles").exists()


def test_own_files_take_the_global_servers_classes_and_size(federation, tmp_path):
    federation.give_paths()
    federation.issue()
    write_pictures(federation.bundle("alice").path / "pictures", ["B ", "d"], count=2)
    share, test, _ = local_data(federation, "alice").of_client("abcd", ImageSpec(shape=(1, 4, 4)))
    assert (sorted([*share.labels, *test.labels]), len(test), share.shape) == (
        [1, 1, 3, 3],
        1,
        (1, 4, 4),
    )
    with pytest.raises(InputError, match="class d, which is not one of the global server's"):
        local_data(federation, "alice").of_client("ab", ImageSpec(shape=(1, 4, 4)))


@pytest.mark.parametrize(
    "path", ["server.test", "server.validation", "north.validation", "bob.data"]
)
def test_with_one_path_given_all_are_required(federation, path):
    name, kind = path.split(".")
    del federation.give_paths()[name][kind]
    with pytest.raises(InputError, match=f"Missing: `{kind}` for {name}$"):
        federation.issue()


def test_real_sites_attack_only_if_the_federation_file_says_so(federation):
    federation.give_paths()
    assert federation.issue().bundles
    del federation.plan["set"]["attack.clients"]
    with pytest.raises(InputError, match="would poison your own data"):
        federation.issue()


def test_a_sites_deep_images_take_the_global_servers_scale(federation):
    federation.give_paths()
    federation.issue()
    (folder := federation.bundle("alice").path / "pictures/a").mkdir(parents=True)
    Image.fromarray(np.uint16([[0, 1000]])).save(folder / "0.png")
    spec = ImageSpec(shape=(1, 1, 2), ranges={"integer": (0, 4000)})
    assert local_data(federation, "alice").of_client("ab", spec)[0].images.ravel().tolist() == [
        0,
        64,
    ]


def test_sites_encode_their_tables_as_the_global_server_does(federation):
    for site in federation.give_paths().values():
        site |= {kind: f"{kind}.csv" for kind in ("test", "validation", "data") if kind in site}
    federation.plan |= {"experiment": {"data": {"label": "outcome", "local_test": 0}}, "set": {}}
    federation.issue()
    frame = patients(90)
    frame[:60].to_csv(federation.bundle("server").path / "validation.csv", index=False)
    frame[60:].to_csv(federation.bundle("server").path / "test.csv", index=False)
    well = frame[60:].outcome == "well"
    own = frame[60:][well].iloc[:, ::-1].rename(columns=str.upper).assign(OUTCOME="WELL")
    own.to_csv(federation.bundle("alice").path / "data.csv", index=False, sep=";", decimal=",")
    source, spec, splits = (server := local_data(federation, "server")).of_server()
    share, _, _ = local_data(federation, "alice").of_client(source.classes, spec)
    assert (server.config.model.name, set(share.labels)) == ("mlp", {1})
    assert np.array_equal(share.inputs, splits.test.inputs[well])


def test_names_that_yaml_would_take_for_numbers_stay_as_typed(federation):
    (file := federation.home / "plan.yaml").write_text(
        "server: {address: 'a:1'}\nedges:\n  NO: {address: 'a:2', clients: [007, 1.10]}\n"
    )
    assert [path.name for path in issue(file, federation.home / "out").bundles] == [
        "server",
        "NO",
        "007",
        "1.10",
    ]


def test_a_validation_file_needs_no_other_split(federation):
    federation.give_paths()["north"]["validation"] = "val.npz"
    federation.issue()
    file, images = federation.bundle("north").path / "val.npz", np.zeros((4, 8, 8), np.uint8)
    np.savez(file, val_images=images, val_labels=[0, 1, 0, 1])
    assert (
        len(local_data(federation, "north").validation("01", ImageSpec(shape=(1, 8, 8)))["scoring"])
        == 4
    )


def test_a_clients_bundle_tells_of_no_other_client_and_no_experiment(federation):
    federation.issue()
    text = "".join(file.read_text() for file in federation.bundle("alice").path.glob("*.[jty]*"))
    assert not [
        name
        for name in ("bob", "carol", "dan", "south", "quickstart", "digits")
        if f'"{name}"' in text
    ]
    assert json.loads(federation.bundle("alice").description.read_text()).keys() == {
        *("format", "role", "name", "number", "above", "key", "paths")
    }


def test_sites_that_make_their_own_keys_get_bundles_with_no_secret(federation):
    federation.issue()
    sites = {"server": federation.plan["server"], "north": federation.plan["edges"]["north"]}
    sites["north"]["clients"] = {"alice": {}, "bob": {}}
    for name, site in (sites | sites["north"]["clients"]).items():
        Bundle(federation.home / name).make_own_keys()
        site["key"] = f"{name}/node.pub"
    federation.issue()
    for name in ("server", "north", "alice"):
        files = [file for file in federation.bundle(name).path.rglob("*") if file.is_file()]
        assert not any(b"PRIVATE" in file.read_bytes() for file in files)
        with pytest.raises(InputError, match="if this site made its own keys"):
            federation.bundle(name).open()
        shutil.copytree(federation.bundle(name).path, federation.home / name, dirs_exist_ok=True)
        assert Bundle(federation.home / name).open().name == name
    assert (
        federation.bundle("alice").authority_above.read_text()
        == Bundle(federation.home / "north").authority.read_text()
    )
    shutil.copy(federation.home / "bob/node.key", federation.home / "alice")
    with pytest.raises(InputError, match="not the key that alice was listed with"):
        Bundle(federation.home / "alice").open()
    with pytest.raises(InputError, match="would be lost"):
        Bundle(federation.home / "bob").make_own_keys()
    for key, message in (
        ("bob/node.key", "private key"),
        ("bob/node.pub", "same key"),
        ("x", "No such"),
    ):
        sites["north"]["clients"]["alice"]["key"] = key
        with pytest.raises(InputError, match=message):
            federation.issue()
