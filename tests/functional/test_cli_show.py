"""`rwcache show`: the answers for one host."""

import json
import time

import pytest

from rwcache.ovn.sandbox import Sandbox
from tests.functional.command import INERT, NASTY, rwcache, set_northbound_counter
from tests.functional.helpers import METADATA_COUNTER, delete_row, select, set_option
from tests.support import until


def show(lab, *words):
    done = rwcache("show", *words, OVN_SB_DB=lab.sb, OVN_NB_DB=lab.nb)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout) if "--format=json" in words else done.stdout


@pytest.fixture(scope="module")
def cloud():
    """No test may change it."""
    with Sandbox(northd=True) as lab:
        set_northbound_counter(lab, 9)
        until(lambda: select(lab, "SB_Global")[0]["nb_cfg"] == 9)
        dead = {"nb_cfg": 2, "heartbeat": 86400, "gateway": True}
        mappings = "physnet1:br-ex, storage:br-st"
        lab.add_chassis("gw", host="Net-1.test", metadata_id="m", bridge_mappings=mappings, **dead)
        lab.add_chassis("also-dead", **dead)
        for name in ("second", "third"):
            lab.add_chassis(name, gateway=True, bridge_mappings="physnet1:br-1,physnet2:br-2")
        lab.add_port("vm", "gw")
        lab.add_port("elsewhere", "second")
        lab.add_router("alone", ["gw", "also-dead"])
        lab.add_router("backed", ["gw", "third", "second"], network="physnet2")
        lab.add_router("led", ["second", "gw"])
        lab.add_router("unrelated", ["second"])
        yield lab


def test_the_screen(cloud):
    lines = [line.partition(" UTC (")[0] for line in show(cloud, "gw").splitlines()]
    assert lines[:12] == [
        "Chassis gw on Net-1.test",
        "  Critical   Net-1.test is down, and strands 1 port and 2 routers",
        "  Agents     gw (gateway) is down: it has missed 7 pings; "
        "silent since 1970-01-02 00:00:00",
        "             m (metadata) is down: its controller is down, and it has missed 7 pings; "
        "the database does not tell when it last answered",
        "  Ports      vm is stranded",
        "  Gateways   active for router alone; no chassis would take over",
        "             active for router backed; third should have taken over",
        "             standby for router led",
        "  Mappings   'physnet1:br-ex, storage:br-st', which OVN reads as lacking physnet2",
        "  Addresses  127.1.0.1 (geneve)",
        "  Removal    no other chassis can register with its address",
        "             if the host is retired or has been reinstalled, run: "
        "rwcache delete --force gw",
    ]


@pytest.mark.parametrize("name", ["m", " GW ", "net-1"])
def test_json_for_any_of_its_names(cloud, name):
    (chassis,) = show(cloud, name, "--format=json")["chassis"]
    assert (chassis["name"], chassis["host"]) == ("gw", "Net-1.test")
    assert [(agent["id"], agent["state"]) for agent in chassis["agents"]] == [
        ("gw", "down"),
        ("m", "down"),
    ]
    assert [(port["name"], port["up"]) for port in chassis["ports"]] == [("vm", True)]
    assert [(g["router"], g["active"], g["successors"]) for g in chassis["gateways"]] == [
        ("alone", True, []),
        ("backed", True, ["third", "second"]),
        ("led", False, ["second"]),
    ]
    assert chassis["missing_networks"] == ["physnet2"]


def test_a_router_that_is_pinned_to_a_chassis_has_no_successor():
    with Sandbox(northd=True) as lab:
        lab.add_chassis("gw")
        port = {"name": "lrp", "mac": "02:00:00:00:00:01", "networks": "192.0.2.1/24"}
        router = {
            "name": "pinned",
            "ports": ["named-uuid", "port"],
            "options": ["map", [["chassis", "gw"]]],
            "external_ids": ["map", [["neutron:router_name", "edge"]]],
        }
        lab.transact(
            {"op": "insert", "table": "Logical_Router_Port", "row": port, "uuid-name": "port"},
            {"op": "insert", "table": "Logical_Router", "row": router},
            database="nb",
        )
        until(lambda: select(lab, "Port_Binding"))
        assert "wanted for router pinned [edge]" in show(lab, "gw")
        lab.remove_chassis("gw")
        assert "[edge]; no chassis would take over" in show(lab, "gw")


def test_what_is_in_a_hosts_way(lab):
    for name in ("new", "old", "far"):
        lab.add_chassis(name, host="h")
    lab.add_chassis("squatter")
    lab.transact(delete_row("Chassis_Private", "old"), delete_row("Chassis_Private", "far"))
    set_option(lab, "far", "is-remote", "true")
    where, row = [["chassis_name", "==", "squatter"]], {"type": "vxlan", "ip": "127.1.0.1"}
    lab.transact({"op": "update", "table": "Encap", "where": where, "row": row})
    before = [(lab.directory / name).read_bytes() for name in ("sb.db", "nb.db")]
    far, new, old = show(lab, "h").split("\n\n")
    assert "it is a remote chassis" in far
    assert "the chassis old on h has the same host name, and no private row" in new
    assert "the chassis squatter on squatter has the address 127.1.0.1" in new
    assert "far" not in new
    assert "no other chassis can register with its address" in old
    assert [(lab.directory / name).read_bytes() for name in ("sb.db", "nb.db")] == before


def test_odd_rows_are_explained_on_one_screen(lab):
    lab.set_nb_cfg(9)
    lab.add_chassis("orphan")
    lab.transact(delete_row("Chassis", "orphan"))
    ports = [f"vm{number}" for number in range(500)]
    lab.add_chassis(
        "odd",
        host=NASTY,
        nb_cfg=1,
        heartbeat=time.time() + 9000,
        ports=ports,
        metadata_id="m",
        external_ids={METADATA_COUNTER: "9"},
    )
    assert "is down: its Chassis row has been deleted" in show(lab, "orphan")
    text = show(lab, "odd")
    assert text.replace("\n", "").isprintable()
    for words in (INERT, "its host's clock is wrong", "strands 500 ports", "and 492 more ports"):
        assert words in text


def test_it_names_the_causes_that_lie_elsewhere(lab):
    lab.add_chassis("hv", heartbeat=1)
    set_northbound_counter(lab, 1)
    northd, pings = show(lab, "hv", "--format=json", "--timeout=2")["doubts"]
    assert ("ovn-northd is behind" in northd, "no recent ping" in pings) == (True, True)
    lab.daemons["nb"].kill()
    assert "Note: the Northbound database is down" in show(lab, "hv")
