"""ovn.mirror, on a connection of its own and on an application's."""

import json
import pickle
import threading
import time
import uuid

import pytest

import rwcache
from rwcache import ovn
from rwcache.ovn._client import python_ovs
from tests.functional.helpers import (
    application,
    insert,
    named,
    outage,
    select,
    side_door,
    until_writer_waits,
    update,
)
from tests.support import PATIENCE, in_child, until

TABLES = {
    "Port_Binding": ovn.Table(
        ["logical_port", "datapath", "chassis"],
        key="logical_port",
        indexes={"chassis": lambda row: row.chassis},
    ),
    "Datapath_Binding": ovn.Table(["tunnel_key"]),
}


def network(number, ports):
    """Replace all datapaths and ports."""
    operations = [{"op": "delete", "table": table, "where": []} for table in TABLES]
    operations.append(insert("Datapath_Binding", "d", tunnel_key=number))
    for port in range(1, ports + 1):
        row = {"logical_port": f"p{port}", "tunnel_key": port, "datapath": ["named-uuid", "d"]}
        operations.append(insert("Port_Binding", **row))
    return operations


def test_ports_by_chassis(lab, mirror):
    lab.add_chassis("c")
    reference = select(lab, "Chassis")[0]["_uuid"]
    chassis = uuid.UUID(reference[1])
    lab.transact(*network(7, 3))
    replica = mirror(TABLES)
    ports, (datapath,) = replica["Port_Binding"], replica["Datapath_Binding"]
    assert isinstance(ports, rwcache.RWCache)
    assert ports.lock is replica.lock is replica["Datapath_Binding"].lock
    before, version = ports["p1"], ports.version()
    assert (before.chassis, before.datapath, list(replica)) == (None, datapath, list(TABLES))
    lab.transact(update("Port_Binding", [["logical_port", "!=", "p3"]], chassis=reference))
    bound = ports.wait_for(lambda view: view.lookup("chassis", chassis), timeout=PATIENCE)
    assert version["p1"] is before
    assert ({row.logical_port for row in bound}, before.chassis) == ({"p1", "p2"}, None)
    lab.remove_chassis("c")
    until(lambda: not ports.lookup("chassis", chassis))
    assert ports["p1"] == before


def test_no_reader_sees_half_a_transaction(lab, mirror, threads):
    def check():
        with replica.lock.read():
            (datapath,) = replica["Datapath_Binding"].values()
            time.sleep(0)
            ports = list(replica["Port_Binding"].values())
        assert [port.datapath for port in ports] == [datapath.uuid] * datapath.tunnel_key
        seen.add(datapath.tunnel_key)

    seen = set()
    lab.transact(*network(1, 1))
    replica = mirror(TABLES)
    for _ in range(2):
        threads.repeat(check)
    for number in range(2, 40):
        lab.transact(*network(number, number))
        if number % 3 == 0:
            until(lambda number=number: number in seen)
    threads.finish()


def test_rows_that_went_during_an_outage_go(lab, mirror):
    lab.transact(*network(1, 300))
    replica = mirror(TABLES, side_door(lab))
    datapaths = replica["Datapath_Binding"].generation
    with outage(lab, lambda: replica.status().connected):
        lab.transact({"op": "delete", "table": "Port_Binding", "where": [["tunnel_key", ">", 200]]})
        assert len(replica["Port_Binding"]) == 300
    assert len(replica["Port_Binding"]) == 200
    assert replica["Datapath_Binding"].generation == datapaths


def test_every_kind_of_column(lab, mirror):
    def many(key, **more):
        return {"key": key, "min": 0, "max": "unlimited", **more}

    types = {
        "count": "integer",
        "real": "real",
        "flag": "boolean",
        "text": "string",
        "id": "uuid",
        "maybe": {"key": "integer", "min": 0},
        "words": many("string"),
        "few": {"key": "integer", "max": 2},
        "pairs": many("integer", value="uuid"),
    }
    columns = {name: {"type": kind} for name, kind in types.items()}
    schema = {"name": "Odd", "version": "1.0.0", "tables": {"T": {"columns": columns}}}
    (lab.directory / "odd.json").write_text(json.dumps(schema))
    lab._tool("create", "odd.db", "odd.json")
    lab._serve("odd")
    rows = mirror({"T": ovn.Table([*types, "uuid"])}, lab.remote("odd"), "Odd")["T"]
    zero, one = uuid.UUID(int=0), uuid.UUID(int=1)

    def expect(operation, **changes):
        generation = rows.generation
        lab._transact("odd", "Odd", operation)
        until(lambda: rows.generation > generation)
        ((key, row),) = rows.items()
        expected.update(changes, uuid=key)
        assert {name: repr(getattr(row, name)) for name in expected if name != "pairs"} == {
            name: repr(value) for name, value in expected.items() if name != "pairs"
        }
        assert row.pairs == expected["pairs"]
        return row

    expected = {"count": 0, "real": 0.0, "flag": False, "text": "", "id": zero}
    expect(insert("T"), maybe=None, words=(), few=(0,), pairs={})
    plain = {"count": -1, "flag": True, "text": "set", "maybe": 0}
    pairs = ["map", [[1, ["uuid", str(one)]], [2, ["uuid", str(one)]]]]
    change = update("T", real=2, words=["set", ["é", "b", "set"]], pairs=pairs, **plain)
    expect(change, real=2.0, words=("b", "set", "é"), pairs={1: one, 2: one}, **plain)
    change = update("T", maybe=["set", []], words="a", pairs=["map", [[2, ["uuid", str(zero)]]]])
    row = expect(change, maybe=None, words=("a",), pairs={2: zero})

    assert pickle.loads(pickle.dumps(row)) == row
    assert len({row, row}) == 1
    with pytest.raises(AttributeError, match="immutable"):
        row.count = 1
    with pytest.raises(TypeError):
        row.pairs[3] = one
    with pytest.raises(AttributeError, match="nothing"):
        assert row.nothing


def test_rows_that_share_a_key_take_turns(lab, mirror, caplog):
    def add(tag):
        row = insert("Logical_Switch", name="twin", other_config=["map", [["tag", tag]]])
        return uuid.UUID(lab.transact(row, database="nb")[0]["uuid"][1])

    table = ovn.Table(["other_config"], key="name")
    switches = mirror({"Logical_Switch": table}, lab.nb, "OVN_Northbound")["Logical_Switch"]
    uuids = sorted(map(add, "abc"))
    for number, shown in enumerate(uuids):
        until(lambda shown=shown: "twin" in switches and switches["twin"].uuid == shown)
        where = [["_uuid", "==", ["uuid", str(shown)]]]
        lab.transact(update("Logical_Switch", where, name=f"s{number}"), database="nb")
    until(lambda: set(switches) == {"s0", "s1", "s2"})
    assert len([message for message in caplog.messages if "'twin'" in message]) == 1


def test_an_index_that_fails_leaves_out_only_that_row(lab, mirror, caplog):
    indexes = {
        "number": lambda row: int(row.hostname),
        "parts": rwcache.MultiIndex(lambda row: [int(row.hostname), -1]),
        "unhashable": lambda row: [],
        "unique": rwcache.UniqueIndex(lambda row: int(row.hostname)),
        "unique parts": rwcache.UniqueIndex(rwcache.MultiIndex(lambda row: [int(row.hostname)])),
    }
    chassis = mirror({"Chassis": ovn.Table(["hostname"], key="name", indexes=indexes)})["Chassis"]
    for name, host in (("bad", "x"), ("worse", "y"), ("good", "1"), ("same", "1")):
        lab.add_chassis(name, host=host)
    until(lambda: len(chassis) == 4)
    for index, key in (("number", 1), ("parts", -1), ("unique", 1), ("unique parts", 1)):
        assert {row.name for row in chassis.lookup(index, key)} == {"good", "same"}
    lab.transact(update("Chassis", named("bad"), hostname="2"))
    assert until(lambda: chassis.lookup("number", 2))[0].name == "bad"
    assert len(caplog.messages) == len(indexes)


def test_the_open_vswitch_database(lab, mirror):
    lab._create("switch", "vswitch")
    lab._serve("switch")
    root = insert("Open_vSwitch", bridges=["named-uuid", "b"])
    lab._transact("switch", "Open_vSwitch", insert("Bridge", "b", name="br-int"), root)
    tables = {"Bridge": ovn.Table(["fail_mode"], key="name"), "Open_vSwitch": ovn.Table([])}
    replica = mirror(tables, lab.remote("switch"), "Open_vSwitch")
    assert replica["Bridge"]["br-int"].fail_mode is None
    assert len(replica["Open_vSwitch"]) == 1


def test_what_is_wrong_is_named_and_nothing_is_left_running(lab):
    before = set(threading.enumerate())
    for error, pattern, tables, more in (
        (ovn.SchemaError, "the table Ports", {"Ports": ovn.Table(["name"])}, {}),
        (ovn.SchemaError, "column Chassis.host", {"Chassis": ovn.Table(["host"])}, {}),
        (ovn.SchemaError, "column Chassis.id", {"Chassis": ovn.Table([], key="id")}, {}),
        (ovn.SchemaError, "is a map", {"Chassis": ovn.Table([], key="other_config")}, {}),
        (ovn.WrongDatabaseError, "not OVN_Northbound", TABLES, {"database": "OVN_Northbound"}),
        (TypeError, "ovn.Table", {"Chassis": ["name"]}, {}),
        (TypeError, "lock", TABLES, {"lock": threading.Lock()}),
        (ValueError, "empty", {}, {}),
        (ValueError, "timeout", TABLES, {"timeout": 0}),
    ):
        with application(lab.sb, "OVN_Southbound", "Chassis") as link:
            for source in (lab.sb, link):
                with pytest.raises(error, match=pattern):
                    ovn.mirror(source, tables, **more)
    assert set(threading.enumerate()) == before
    for pattern, arguments in (
        ("list of names", {"columns": "name"}),
        ("by its name", {"columns": [], "key": len}),
        ("must be a function", {"columns": [], "indexes": {"host": "hostname"}}),
    ):
        with pytest.raises(TypeError, match=pattern):
            ovn.Table(**arguments)


def test_a_slow_reader_holds_up_only_the_writer(lab, mirror):
    lab.transact(*network(1, 1))
    replica = mirror(TABLES)
    with replica.lock.read():
        for number in range(2, 30):
            lab.transact(*network(number, 2))
        status = until(lambda: (now := replica.status()).backlog and now)
        assert (status.connected, len(replica["Port_Binding"])) == (True, 1)
        assert status.stale_for > 0
    until(lambda: [row.tunnel_key for row in replica["Datapath_Binding"].values()] == [29])


def test_the_connections_thread_never_waits_for_a_reader(lab, backend):
    lab.add_chassis("c")
    with ovn.connect(lab.sb, lock=rwcache.RWLock(backend)) as site:
        with site.agents.read() as agents:
            for text in "abc":
                site.set_description("c", text)  # a round trip through that thread
            assert agents["c"].description == ""
        site.sync(PATIENCE)
        assert site.agents["c"].description == "c"


def test_a_write_from_before_an_outage_does_not_end_it(lab, mirror):
    def index(row):
        if row.name == "during":
            reloading.set()
            assert go.wait(PATIENCE)

    reloading, go = threading.Event(), threading.Event()
    replica = mirror({"Chassis": ovn.Table([], key="name", indexes={"i": index})}, side_door(lab))
    with replica.lock.read():
        lab.add_chassis("before")
        until_writer_waits(replica.lock)
        lab.daemons["sb"].control("ovsdb-server/remove-remote", f"punix:{lab.directory}/side.sock")
        until(lambda: not replica.status().connected)
        lab.add_chassis("during")
        side_door(lab)
        until(lambda: replica.status().backlog == 2)
    assert reloading.wait(PATIENCE)
    status, shown = replica.status(), list(replica["Chassis"].version(wait=False))
    go.set()
    assert (status.connected, status.problem, shown) == (False, "loading the database", ["before"])
    until(lambda: replica.status().connected)


def test_a_row_that_goes_returns_and_goes_behind_a_slow_reader_is_gone(lab):
    """The last two steps cancel each other out. They must not take the first with them."""
    lab.add_chassis("c")
    tables = {"Chassis": ovn.Table([], key="name")}
    with (
        application(lab.sb, "OVN_Southbound", "Chassis") as link,
        ovn.mirror(link, tables) as replica,
        ovn.mirror(link, tables) as witness,  # which is handed each update second
    ):
        with replica.lock.read():
            lab.add_chassis("first")
            until_writer_waits(replica.lock)  # so all that follows is merged
            for step in (lab.remove_chassis, lab.add_chassis, lab.remove_chassis):
                step("c")
                until(lambda step=step: ("c" in witness["Chassis"]) == (step == lab.add_chassis))
        until(lambda: replica.status().backlog == 0)
        assert list(replica["Chassis"]) == ["first"]


def test_close_leaves_the_rows_and_a_forked_child_is_told(lab):
    def child():
        assert "fork" in replica.status().problem
        for use in (lambda: replica["Port_Binding"], lambda: ports["p1"]):
            with pytest.raises(ovn.ForkedError):
                use()
        replica.close()

    lab.transact(*network(1, 1))
    before = set(threading.enumerate())
    with ovn.mirror(lab.sb, TABLES) as replica:
        ports = replica["Port_Binding"]
        ports.subscribe(print)
        in_child(child)
        with pytest.raises(KeyError, match="these are: Port_Binding, Datapath_Binding"):
            replica["Chassis"]
    assert (list(ports), replica.status().problem) == (["p1"], "closed")
    assert set(threading.enumerate()) == before


def test_a_stopped_connection_of_the_applications_is_not_called_healthy(lab):
    with (
        application(lab.sb, "OVN_Southbound", *TABLES) as link,
        ovn.mirror(link, TABLES) as replica,
    ):
        link.stop(PATIENCE)
        status = replica.status()
    assert (status.connected, status.problem) == (
        False,
        "the application has stopped its connection",
    )


def test_a_read_that_fails_leaves_no_ghost(lab, monkeypatch):
    def fail_once(*_):
        monkeypatch.undo()
        raise MemoryError

    lab.add_chassis("old")
    with ovn.mirror(lab.sb, {"Chassis": ovn.Table([], key="name")}) as replica:
        monkeypatch.setattr(python_ovs.OwnIdl, "freeze", fail_once)
        with lab.transaction() as changes:
            changes.remove_chassis("old")
            changes.add_chassis("new")
        # The next try comes with an update.
        until(lambda: lab.add_chassis(str(uuid.uuid4())) or "new" in replica["Chassis"])
        assert "old" not in replica["Chassis"]


def test_only_a_key_that_rows_share_after_a_transaction_is_logged(lab, mirror, caplog):
    def set_type(port, kind):
        return update("Port_Binding", [["logical_port", "==", port]], type=kind)

    lab.transact(*network(1, 20))
    by_name = mirror(TABLES)
    lab.transact(*network(2, 20))  # new rows take the keys of deleted ones, in no set order
    by_name.sync(PATIENCE)
    lab.transact(*network(3, 2), set_type("p1", "a"), set_type("p2", "b"))
    by_type = mirror({"Port_Binding": ovn.Table(["logical_port"], key="type")})
    lab.transact(set_type("p1", "b"), set_type("p2", "a"))
    by_type.sync(PATIENCE)
    assert (by_type["Port_Binding"]["a"].logical_port, caplog.messages) == ("p2", [])
    lab.transact(set_type("p1", "a"))
    by_type.sync(PATIENCE)
    assert "Several rows of Port_Binding have the type 'a'" in caplog.text
