"""Schemas that change, servers that are old or wrong, and other releases of python-ovs."""

import pytest
from ovs import jsonrpc, version
from ovs.db import idl
from ovsdbapp.backend.ovs_idl import connection

from rwcache import ovn
from rwcache.ovn._client.python_ovs import names
from rwcache.ovn.sandbox import Sandbox, _programs
from tests.functional.helpers import (
    application,
    convert,
    named,
    outage,
    proxy,
    set_port,
    settle,
    side_door,
)
from tests.support import PATIENCE, until

SB = "OVN_Southbound"
PORTS = {"Port_Binding": ovn.Table(["mac", "up"], key="logical_port")}


def strings(least, most="unlimited"):
    return {"key": "string", "min": least, "max": most}


def set_macs(lab, *macs):
    row = {"mac": ["set", macs]}
    lab.transact({"op": "update", "table": "Port_Binding", "where": [], "row": row})


def until_macs(replica, expected):
    until(lambda: replica.status().connected and replica["Port_Binding"]["p"].mac == expected)


@pytest.mark.parametrize(
    ("cluster", "new_version"), [(False, True), (True, True), (True, False)], ids=str
)
def test_a_mirror_follows_a_column_whose_type_changes(cluster, new_version, caplog):
    with Sandbox(cluster=cluster) as lab:
        lab.add_chassis("c", ports=["p"])
        set_macs(lab, "a")
        convert(lab, "Port_Binding", "mac", strings(1))
        with ovn.mirror(lab.remote(lab.leader()), PORTS) as replica, ovn.connect(lab.sb) as site:
            # What is left out of a new row was [""], and is now [].
            convert(lab, "Port_Binding", "mac", strings(0), new_version=new_version)
            set_macs(lab)
            until_macs(replica, ())
            # A difference was merged into the old value, and now replaces it.
            convert(lab, "Port_Binding", "mac", strings(0, 1), new_version=new_version)
            until_macs(replica, None)
            for mac in "bc":
                set_macs(lab, mac)
                until_macs(replica, mac)
            settle(lab, site.agents)
    assert caplog.messages == []


def test_a_conversion_during_an_outage_is_noticed(lab):
    lab.add_chassis("c", ports=["p"])
    with ovn.mirror(side_door(lab), PORTS) as replica:
        with outage(lab, lambda: replica.status().connected):
            convert(lab, "Port_Binding", "mac", strings(0, 1))
        assert replica["Port_Binding"]["p"].mac is None


def test_a_key_that_becomes_a_map_is_named_until_it_is_a_key_again(lab):
    convert(lab, "Chassis", "rack", "string")
    lab.add_chassis("c")
    with ovn.mirror(lab.sb, {"Chassis": ovn.Table(["name"], key="rack")}) as replica:
        convert(lab, "Chassis", "rack", None)
        until(lambda: "rack" in replica.status().problem)
        convert(lab, "Chassis", "rack", strings(0) | {"value": "string"})
        until(lambda: "Chassis.rack is a map" in replica.status().problem)
        assert not replica.status().connected
        convert(lab, "Chassis", "rack", None)
        convert(lab, "Chassis", "rack", "integer")
        until(lambda: replica.status().connected)
        assert list(replica["Chassis"]) == [0]


def test_an_applications_idl_with_an_outdated_type_is_not_believed(lab):
    lab.add_chassis("c", ports=["p"])
    set_macs(lab, "a")
    convert(lab, "Port_Binding", "mac", strings(1))
    others = {"Port_Binding": ovn.Table([], key="logical_port")}
    with application(lab.sb, SB, "Port_Binding") as link:
        with ovn.mirror(link, PORTS) as replica, ovn.mirror(link, others) as unaffected:
            convert(lab, "Port_Binding", "mac", strings(0))
            set_macs(lab)
            lab.add_chassis("d", ports=["q"])
            until(lambda: unaffected.status().connected and "q" in unaffected["Port_Binding"])
            status = replica.status()
            assert (status.connected, replica["Port_Binding"]["p"].mac) == (False, ("a",))
            assert "another type for Port_Binding.mac" in status.problem
        with pytest.raises(ovn.SchemaError, match=r"another type for Port_Binding\.mac"):
            ovn.mirror(link, PORTS)


@pytest.mark.parametrize(("server", "file"), [("sb", "ovn-sb"), ("nb", "ovn-nb")])
def test_an_idl_that_was_made_from_the_schemas_file_is_believed(lab, server, file):
    """The server writes its schema in a form of its own."""
    helper = idl.SchemaHelper(_programs.schema(file))
    helper.register_all()
    link = connection.Connection(connection.OvsdbIdl(lab.remote(server), helper), PATIENCE)
    link.start()
    tables = {name: ovn.Table(table.columns) for name, table in link.idl.tables.items()}
    try:
        with ovn.mirror(link, tables) as replica:
            assert len(replica[f"{server.upper()}_Global"]) == 1
    finally:
        link.stop(PATIENCE)


def rewriting(lab, threads, replacements):
    """A way to the real server on which some words are replaced, in both directions."""

    def rewrite(data):
        for old, new in replacements.items():
            data = data.replace(old.encode(), new.encode())
        yield data

    return proxy(threads, lab.directory / "proxy.sock", lab.sb, up=rewrite, down=rewrite)


@pytest.mark.parametrize("unknown", ["monitor_cond_since", "monitor_cond", "_Server"])
def test_an_old_server_is_followed(lab, threads, unknown, caplog):
    """The real server refuses a misspelt name just as an old one refuses the right one."""
    lab.add_chassis("c", ports=["p"])
    with rewriting(lab, threads, {f'"{unknown}': '"later'}) as remote:
        with ovn.mirror(remote, PORTS) as replica, ovn.connect(remote) as site:
            for macs in (("a", "b"), ("b", "c"), ()):
                set_macs(lab, *macs)
                until_macs(replica, macs)
            site.set_description("c", "text")
            assert site.agents["c"].description == "text"
            settle(lab, site.agents)
    assert caplog.messages == []


def test_a_server_without_conditions_is_not_asked_for_all_rows_instead(lab, threads):
    with rewriting(lab, threads, {'"monitor_cond_since': '"later'}) as remote:
        with pytest.raises(ovn.SchemaError, match=r"conditions need .* 2\.12"):
            ovn.mirror(remote, {"Port_Binding": ovn.Table([], where=[])})


def test_conditions_outlast_a_conversion_unless_their_column_goes(lab):
    lab.add_chassis("c", ports=["p", "q"])
    convert(lab, "Port_Binding", "rack", "string")
    set_port(lab, "p", rack="4")
    table = ovn.Table([], key="logical_port", where=[("rack", "==", "4")])
    with ovn.mirror(lab.sb, {"Port_Binding": table}) as replica:
        convert(lab, "Port_Binding", "mac", strings(0, 1))
        set_port(lab, "q", rack="4")
        replica.sync(PATIENCE)
        assert set(replica["Port_Binding"]) == {"p", "q"}
        convert(lab, "Port_Binding", "rack", None)
        until(lambda: "Port_Binding.rack" in replica.status().problem)
        replica.set_where("Port_Binding", [("logical_port", "==", "q")])
        replica.sync(PATIENCE)
        assert set(replica["Port_Binding"]) == {"q"}


@pytest.mark.parametrize("wrong", ["null", "7", '["set",[]]'])
def test_a_value_of_the_wrong_type_is_refused(lab, threads, wrong):
    def rename(host):
        row = {"hostname": host}
        lab.transact({"op": "update", "table": "Chassis", "where": named("c"), "row": row})

    lab.add_chassis("c", host="first")
    with rewriting(lab, threads, {'"garbled"': wrong}) as remote, ovn.connect(remote) as site:
        rename("garbled")
        until(lambda: "the column hostname has" in site.status().problem)
        assert (site.status().connected, site.agents["c"].host) == (False, "first")
        with pytest.raises(ovn.UnreachableError, match="the column hostname has"):
            ovn.connect(remote, timeout=3600)
        rename("second")
        until(lambda: site.status().connected and site.agents["c"].host == "second")


@pytest.mark.parametrize(
    "name", [name for name in names.FOR_OUR_IDL["Idl"] if name in vars(idl.Idl)]
)
def test_a_python_ovs_without_a_method_that_we_replace_is_refused(lab, monkeypatch, name):
    monkeypatch.delattr(idl.Idl, name)
    with pytest.raises(ovn.OvnError, match=f"python-ovs {version.VERSION}, which lacks Idl.{name}"):
        ovn.connect(lab.sb)


def test_a_python_ovs_that_renamed_an_attribute_is_refused_on_any_connection(lab, monkeypatch):
    def renamed(self, stream):
        make(self, stream)
        self.json_parser = vars(self).pop("parser")

    make = jsonrpc.Connection.__init__
    with application(lab.sb, SB, "Port_Binding") as link:
        monkeypatch.setattr(jsonrpc.Connection, "__init__", renamed)
        for source in (lab.sb, link):
            with pytest.raises(ovn.OvnError, match=r"lacks Connection\.parser"):
                ovn.mirror(source, PORTS)
