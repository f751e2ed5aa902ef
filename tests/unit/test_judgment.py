"""The rules by which hosts are judged, on plain records."""

import uuid

import pytest

from rwcache.ovn._admin.judgment import judge
from rwcache.ovn._admin.records import Binding, Chassis, DownAgent, Records

NOW = 1000.0
PHYSNET = frozenset({"physnet"})
# By the letters of its name: a live chassis is lower case, and a dead one upper case.
CHASSIS = {
    "a": {},
    "b": {},
    "bare": {"bridge_mappings": ""},
    "X": {},
    "Y": {},
    "BARE": {"bridge_mappings": ""},
    "JUST": {"heartbeat": NOW - 10},
    "far": {"kind": "remote", "has_private_row": False},
}


def chassis(name, **fields):
    defaults = {"host": f"{name}.test", "bridge_mappings": "physnet:br", "is_gateway": True}
    return Chassis(uuid.uuid4(), name, **defaults | fields)


def port(name="vm", **fields):
    return Binding(uuid.uuid4(), name, **fields)


def router(holder, *candidates, **fields):
    fields = {"type": "chassisredirect", "router": "edge", "networks": PHYSNET} | fields
    return port("cr", chassis=holder, candidates=candidates, **fields)


def external(holder, *candidates, networks=PHYSNET):
    return port("vf", type="external", chassis=holder, candidates=candidates, networks=networks)


def judged(*bindings, down=(), departed=None):
    everyone = [chassis(name, **fields) for name, fields in CHASSIS.items()]
    dead = [DownAgent(name, name, "controller") for name in CHASSIS if name.isupper()]
    return judge(Records(everyone, [*dead, *down], bindings, departed or {}, NOW))


def kinds(judgment):
    """Without the dead hosts that are merely down."""
    found = {each.host.removesuffix(".test"): each.kind for each in judgment.troubles}
    return {host: kind for host, kind in found.items() if not (host.isupper() and kind == "down")}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"chassis": "a", "up": True}, {}),
        ({"chassis": "X"}, {"X": "stranded"}),
        ({"chassis": "X", "request": "a.test"}, {"X": "stranded"}),
        ({"chassis": "X", "up": True, "withdrawn": True}, {}),
        ({"chassis": "a", "incoming": ("X",)}, {}),
        ({"chassis": "far", "networks": frozenset({"other"})}, {}),
        ({"request": "X.test", "up": True}, {"X": "stranded"}),
        ({"request": "X", "up": True}, {"X": "stranded"}),
        ({"request": "X.test"}, {}),
        ({"request": "a.test"}, {}),
        ({"request": "a.test", "up": True}, {"a": "dropped"}),
        ({"request": "far", "up": True}, {}),
        ({"request": "stopped", "up": True}, {"stopped": "stranded"}),
        ({"request": "stopped"}, {"stopped": "gone"}),
        ({"up": True}, {}),
        ({"chassis": "bare", "networks": PHYSNET}, {"bare": "stranded"}),
        ({"chassis": "bare", "networks": PHYSNET, "withdrawn": True}, {}),
        ({"chassis": "a", "networks": PHYSNET | {"other-segment"}}, {}),
        ({"type": "l2gateway", "request": "stopped", "up": True}, {"stopped": "stranded"}),
        ({"type": "virtual", "chassis": "X"}, {"X": "stranded"}),
        ({"type": "virtual", "up": True}, {}),
    ],
)
def test_a_port(fields, expected):
    assert kinds(judged(port(**fields))) == expected


@pytest.mark.parametrize(
    ("parent", "subport", "stranded"),
    [
        ({"chassis": "X"}, {"chassis": "X"}, ["sub", "vm"]),
        ({"request": "X", "up": True}, {"up": True}, ["sub", "vm"]),
        ({"request": "X"}, {"up": True}, []),
        ({"chassis": "X", "withdrawn": True}, {"chassis": "X"}, []),
    ],
)
def test_a_subport_runs_where_and_while_its_parent_does(parent, subport, stranded):
    found = judged(port(**parent), port("sub", parent="vm", withdrawn=True, **subport))
    assert (found.impact_of("X").stranded_ports, found.hostless_ports) == (stranded, 0)


def test_ports_without_a_host_are_only_counted():
    found = judged(port("one"), port("two", up=True, withdrawn=True))
    assert (kinds(found), found.hostless_ports) == ({}, 2)


@pytest.mark.parametrize(
    ("binding", "expected", "is_unserved"),
    [
        (router("a", "X", "a"), {}, False),
        (router("a", "stopped", "a"), {}, False),
        (router("X", "X"), {"X": "stranded"}, False),
        (router("X", "X", "Y"), {"X": "stranded", "Y": "stranded"}, False),
        (router("X", "X", "a"), {"X": "stranded"}, False),
        (router("JUST", "JUST", "a"), {}, False),
        (router("JUST", "JUST", "bare", "a"), {"JUST": "stranded"}, False),
        (router("bare", "X", "bare", "a"), {"bare": "stranded"}, False),
        (router("far", "far"), {}, False),
        (router(None, "stopped"), {"stopped": "stranded"}, False),
        (router(None, "stopped", "a"), {}, True),
        (router(None, "a", "b"), {}, True),
        (router(None), {}, True),
        (router(None, type="l3gateway", request="stopped"), {"stopped": "stranded"}, False),
        (router(None, type="l3gateway", request="a"), {}, True),
        (router("X", "X", router="bgp-lr-X"), {}, False),
        (external("a", "X", "a"), {}, False),
        (external("X", "X"), {"X": "stranded"}, False),
        (external("bare", "bare", "a"), {"bare": "unmapped"}, False),
        (external("BARE", "BARE"), {}, False),
        (external(None), {}, True),
        (external(None, networks=frozenset({"nobody-has-this"})), {}, False),
    ],
)
def test_a_router_or_an_external_port(binding, expected, is_unserved):
    found = judged(binding)
    assert (kinds(found), bool(found.unserved)) == (expected, is_unserved)


@pytest.mark.parametrize(
    ("bindings", "superseded", "kind"),
    [
        ([port(chassis="a")], False, "agent"),
        ([external("a", "a")], False, "agent"),
        ([port(chassis="a")], True, "down"),
        ([port(request="a"), router("a", "a")], False, "down"),
    ],
)
def test_a_python_agent_that_is_down(bindings, superseded, kind):
    agent = DownAgent("m", "a", "metadata", superseded=superseded)
    assert kinds(judged(*bindings, down=[agent])) == {"a": kind}


def test_memory_adds_only_the_hosts_that_have_left_no_trace():
    bindings = port(request="busy", up=True), router(None, "c2")
    departed = {"c1": "busy", "c2": "net", "c3": "empty", "c4": "a.test"}
    assert kinds(judged(*bindings, departed=departed)) == kinds(judged(*bindings)) | {
        "empty": "gone"
    }


def test_a_stopped_host_that_is_asked_for_by_both_its_names_has_one_trouble():
    found = judged(port(request="net", up=True), router(None, "c"), departed={"c": "net"})
    assert kinds(found) == {"net": "stranded"}
    assert found.troubles[0].summary == "has no chassis, and strands 1 port and 1 router"


def test_a_host_with_two_chassis_has_one_trouble():
    everyone = [chassis("old", host="h"), chassis("new", host="h")]
    bindings = [port(chassis="old"), port("off", request="h", up=True)]
    found = judge(Records(everyone, [DownAgent("old", "old", "controller")], bindings, {}, NOW))
    assert [(each.host, each.summary) for each in found.troubles] == [
        ("h", "has an old chassis that is down, and strands 1 port")
    ]


@pytest.mark.parametrize(
    ("name", "binding", "is_in_use"),
    [
        ("X", router("a", "a", "X"), False),
        ("b", router("a", "a", "b"), True),
        ("Y", router("X", "X", "Y"), True),
        ("X", port(request="X"), True),
        ("b", port(chassis="a"), False),
        ("stopped", port(request="stopped"), False),
    ],
)
def test_what_may_be_deleted(name, binding, is_in_use):
    assert bool(judged(binding).why_in_use(name)) == is_in_use


@pytest.mark.parametrize(
    ("mappings", "has_it"),
    [
        ("one:br,two:br", True),
        ("one:br, two:br", False),
        ("two: br", False),
        ("one: br,two:br", True),
        ("one,two:br", False),
        ("one:br,,two:br", False),
        ("two:br,", True),
    ],
)
def test_bridge_mappings_are_read_as_ovn_reads_them(mappings, has_it):
    assert chassis("c", bridge_mappings=mappings).missing(["two"]) == (() if has_it else ("two",))
