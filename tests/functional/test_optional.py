"""Columns that only some servers have."""

import operator
import pickle

import pytest
from ovsdbapp.backend.ovs_idl import connection, idlutils

import rwcache
from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from tests.functional.helpers import (
    application,
    convert,
    named,
    outage,
    set_port,
    side_door,
    update,
)
from tests.support import PATIENCE, until

SB = "OVN_Southbound"
RACK = operator.attrgetter("rack")
INDEXES = {
    "rack": RACK,
    "sorted": rwcache.SortedIndex(RACK),
    "each": rwcache.MultiIndex(lambda row: None if row.rack is None else [row.rack]),
}
PORTS = {
    "Port_Binding": ovn.Table([], optional=["rack", "mac"], key="logical_port", indexes=INDEXES)
}


def only_port(replica):
    replica.sync(PATIENCE)
    assert replica.status().problem == ""
    (port,) = replica["Port_Binding"].values()
    return port


def test_a_column_is_mirrored_if_it_is_there_and_is_none_if_not(lab, mirror, caplog):
    lab.add_chassis("c", ports=["p"])
    replica = mirror(PORTS)
    port = only_port(replica)
    assert port.as_dict() == {"uuid": port.uuid, "logical_port": "p", "rack": None, "mac": ()}
    set_port(lab, "p", mac="a")
    port = only_port(replica)
    assert (port.mac, port.rack, pickle.loads(pickle.dumps(port))) == (("a",), None, port)
    assert [replica["Port_Binding"].index_keys(name) for name in INDEXES] == [[], [], []]
    assert caplog.messages == []


@pytest.mark.parametrize("cluster", [False, True], ids=["standalone", "cluster"])
def test_a_conversion_brings_a_column_and_takes_it_away(cluster, caplog):
    with Sandbox(cluster=cluster) as lab:
        lab.add_chassis("c", ports=["p"])
        with ovn.mirror(lab.remote(lab.leader()), PORTS) as replica:
            ports = replica["Port_Binding"]
            convert(lab, "Port_Binding", "rack", "string")
            ports.wait_for(lambda now: now["p"].rack == "", timeout=PATIENCE)
            set_port(lab, "p", rack="4")
            port = only_port(replica)
            assert [ports.lookup(name, "4") for name in INDEXES] == [[port]] * 3
            convert(lab, "Port_Binding", "rack", None)
            ports.wait_for(lambda now: now["p"].rack is None, timeout=PATIENCE)
            assert [ports.index_keys(name) for name in INDEXES] == [[], [], []]
    assert caplog.messages == []


def test_a_site_finds_after_each_outage_what_the_server_has(lab):
    def chassis():
        return site.tables["Chassis"]["c"].as_dict()

    lab.add_chassis("c", host="h")
    # These are as many columns as the site itself needs of that table.
    table = ovn.Table(["other_config"], optional=["hostname", "rack"], key="name")
    with ovn.connect(side_door(lab), tables={"Chassis": table}) as site:
        first = chassis()
        assert set(first) == {"uuid", "name", "other_config", "hostname", "rack"}
        assert (first["hostname"], first["rack"]) == ("h", None)
        with outage(lab, lambda: site.status().connected):
            convert(lab, "Chassis", "rack", "integer")
            lab.transact(update("Chassis", named("c"), rack=4))
        assert chassis() == first | {"rack": 4}
        with outage(lab, lambda: site.status().connected):
            convert(lab, "Chassis", "rack", None)
        assert (chassis(), site.agents["c"].host) == (first, "h")


def test_a_clause_on_a_missing_column_holds_as_it_does_on_an_empty_one(lab):
    def matches(column, function, value):
        replica.set_where("Port_Binding", [(column, function, value), ("logical_port", "==", "q")])
        replica.sync(PATIENCE)
        return sorted(replica["Port_Binding"])

    clauses = {
        "tag": [(f, 4) for f in ("==", "!=", "<", ">=", "includes", "excludes")],
        "chassis": [("==", None), ("!=", None)],
        "mac": [(f, v) for f in ("==", "!=", "includes", "excludes") for v in ([], ["a"])],
        "options": [(f, v) for f in ("==", "!=", "includes", "excludes") for v in ({}, {"a": "b"})],
    }
    lab.add_chassis("c", ports=["p", "q"])
    set_port(lab, "p", chassis=["set", []])
    table = ovn.Table([], optional=["rack"], key="logical_port")
    with ovn.mirror(lab.sb, {"Port_Binding": table}) as replica:
        for column, comparisons in clauses.items():
            for each in comparisons:
                assert matches("rack", *each) == matches(column, *each), (column, each)
        with pytest.raises(ovn.SchemaError, match="every row would match"):
            matches("rack", "includes", None)
        with pytest.raises(ovn.SchemaError, match=r"Port_Binding\.row, which is not there"):
            matches("row", "==", "4")


def test_a_clause_comes_and_goes_with_its_column(lab):
    lab.add_chassis("c", ports=["p", "q"])
    table = ovn.Table([], optional=["rack"], key="logical_port", where=[("rack", "==", "4")])
    with ovn.mirror(lab.sb, {"Port_Binding": table}) as replica:
        assert not replica["Port_Binding"]
        convert(lab, "Port_Binding", "rack", "string")
        set_port(lab, "p", rack="4")
        assert only_port(replica).logical_port == "p"
        convert(lab, "Port_Binding", "rack", None)
        replica.sync(PATIENCE)
        assert not replica["Port_Binding"]


def test_a_column_that_is_too_new_for_an_applications_idl_is_logged(lab, caplog):
    lab.add_chassis("c", ports=["p"])
    with application(lab.sb, SB, "Port_Binding") as link, ovn.mirror(link, PORTS) as replica:
        convert(lab, "Port_Binding", "rack", "string")
        set_port(lab, "p", rack="4", mac="a")
        port = only_port(replica)
        assert (port.rack, port.mac) == (None, ("a",))
        assert "has Port_Binding.rack, but the application's IDL does not" in caplog.text
        convert(lab, "Port_Binding", "mac", "string")
        until(lambda: "another type for Port_Binding.mac" in replica.status().problem)


def test_the_last_rows_stay_while_an_applications_idl_asks_for_a_column_that_has_gone(lab):
    lab.add_chassis("c", ports=["p"])
    convert(lab, "Port_Binding", "rack", "string")
    set_port(lab, "p", rack="4")
    with application(lab.sb, SB, "Port_Binding") as link, ovn.mirror(link, PORTS) as replica:
        convert(lab, "Port_Binding", "rack", None)
        until(lambda: replica.status().problem)
        assert (replica.status().connected, replica["Port_Binding"]["p"].rack) == (False, "4")


def test_a_site_on_an_applications_idl_reads_what_that_monitors(lab, caplog):
    lab.add_chassis("c", ports=["p"])
    schema = idlutils.get_schema_helper(lab.sb, SB)
    for table in ("Chassis", "Chassis_Private", "SB_Global"):
        schema.register_table(table)
    schema.register_columns("Port_Binding", ["logical_port", "mac", "tunnel_key"], readonly=["mac"])
    link = connection.Connection(connection.OvsdbIdl(lab.sb, schema), PATIENCE)
    link.start()
    table = ovn.Table([], optional=["mac", "rack", "tunnel_key", "type"])
    try:
        with ovn.attach(link, tables={"Port_Binding": table}) as site:
            port = only_port(site.tables)
    finally:
        link.stop(PATIENCE)
    assert (port.mac, port.rack, port.tunnel_key, port.type) == (None, None, 1, None)
    assert [record.args[-1] for record in caplog.records] == ["mac", "type"]


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"optional": "rack"}, TypeError, "optional must be a list of names"),
        ({"optional": None}, TypeError, "optional must be a list of names"),
        ({"optional": [4]}, TypeError, "given by its name"),
        ({"optional": ["mac"]}, ValueError, "'mac' is in both"),
        ({"optional": ["rack"], "key": "rack"}, ValueError, "'rack' cannot be optional"),
        ({"optional": ["_uuid"]}, ValueError, "'_uuid' cannot be optional"),
    ],
)
def test_what_cannot_be_optional_is_refused(arguments, error, text):
    with pytest.raises(error, match=text):
        ovn.Table(["mac"], **arguments)
