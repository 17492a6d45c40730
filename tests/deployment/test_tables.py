"""Sites with tables of their own."""

import logging

import pytest

from fl_app.deploy.hosting import Host
from fl_app.deploy.members import Members
from fl_app.deploy.status import Status
from fl_app.errors import InputError
from tests.deployment.test_sites import client, edge, message, reply_of
from tests.rehearsal import NAMES, local_data
from tests.support import patients


def deploy_tables(federation, change=lambda name, table: table, **data):
    for site in federation.give_paths().values():
        site |= {kind: "patients.csv" for kind in ("test", "validation", "data") if kind in site}
    federation.plan |= {"experiment": {"data": {"label": "outcome"} | data}, "set": {}}
    federation.issue()
    for name in NAMES:
        table = change(name, patients(100).assign(person=[n // 4 for n in range(100)]))
        table.to_csv(federation.bundle(name).path / "patients.csv", index=False)


def test_a_misspelt_column_to_drop_is_refused(federation):
    deploy_tables(federation, drop=["cots"])
    with pytest.raises(InputError, match=r"data\.drop: .* has no 'cots'"):
        local_data(federation, "server").of_server()


@pytest.mark.parametrize("fault", ["stray", "missing", "two marks"])
def test_a_refusal_names_the_column_at_fault_and_quotes_no_cell(federation, fault):
    def spoil(name, table):
        if name != "alice":
            return table
        if fault == "missing":
            return table.drop(columns="age")
        cells = ["Ann Smith"] if fault == "stray" else ["1.5", "2,5"]
        return table.assign(age=[*cells, *table["age"][len(cells) :]])

    deploy_tables(federation, spoil)
    assert reply_of(client(federation), message(federation, kind="join")).refusal == (
        "cannot take part: its data is not as the experiment needs it, over the column age. "
        "Its own log says how"
    )


def test_other_spellings_and_units_are_named_at_both_ends_before_round_1(
    federation, caplog, monkeypatch
):
    def change(name, table):
        unlike = table.assign(town=table["town"].str[0] + "x", age=table["age"] * 12)
        return unlike if name == "bob" else table

    deploy_tables(federation, change)
    monkeypatch.setattr(logging.getLogger("hedgerow"), "propagate", True)
    caplog.set_level(logging.INFO, "hedgerow")
    reply = reply_of(edge(federation), message(federation, kind="join"))
    [at_the_site] = [line for line in caplog.messages if "unlike" in line]

    server = federation.bundle("server")
    members = Members(Host(server, server.participant()), Status(name="server", role="server"))
    members.spec = local_data(federation, "server").of_server()[1]
    members.host.remote.ask = lambda *_, **terms: {0: reply}
    members.join(0)
    assert members.mismatch_remarks() == [at_the_site]
    assert "bob" in at_the_site and "age has far larger numbers" in at_the_site
    assert "town has other categories" in at_the_site
    assert "kx" not in repr(reply).lower()


def test_the_server_counts_groups_and_publishes_no_text(federation):
    def with_kin(name, table):
        return table.assign(kin=[f"Relative {person // 4}" for person in table["person"]])

    deploy_tables(federation, with_kin, group="person")
    spec = local_data(federation, "server").of_server()[1]
    widths = {column.name: column.width for column in spec.columns}
    assert (widths["kin"], widths["town"]) == (0, 3)
    assert "paulo" not in spec.model_dump_json()


def test_a_sites_local_test_takes_whole_groups(federation):
    deploy_tables(
        federation,
        lambda name, table: table.drop(columns="person") if name == "bob" else table,
        group="person",
    )
    source, spec, _ = local_data(federation, "server").of_server()
    _, test, rows = local_data(federation, "alice").of_client(source.classes, spec)
    assert (len(test), len({int(row) // 4 for row in rows})) == (20, 20)
    with pytest.raises(InputError, match="no column 'person'"):
        local_data(federation, "bob").of_client(source.classes, spec)


@pytest.mark.parametrize("group", [None, "person"])
def test_the_servers_validation_examples_keep_their_groups(federation, group):
    deploy_tables(federation, group=group)
    groups = local_data(federation, "server").of_server()[2].scoring.groups
    if group is None:
        assert groups is None
    else:
        assert sorted(groups) == [n // 4 for n in range(100)]
