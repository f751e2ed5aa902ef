"""`where` and `set_where`, against the server's own answer."""

import enum
import json
import re
import threading
import uuid

import pytest

from rwcache import EventKind, ovn
from rwcache.ovn.sandbox import Sandbox
from tests.functional.helpers import (
    application,
    chassis_uuid,
    insert,
    listen,
    outage,
    proxy,
    select,
    set_option,
    set_port,
    side_door,
)
from tests.support import PATIENCE, until

PORTS = "Port_Binding"


def ports(where):
    return {PORTS: ovn.Table(["up"], key="logical_port", where=where)}


def on(lab, chassis):
    return [("chassis", "==", uuid.UUID(chassis_uuid(lab, chassis)[1]))]


def synced(replica):
    replica.sync(PATIENCE)
    return set(replica[PORTS])


def two_hosts(lab):
    lab.add_chassis("a", ports=["a1", "a2"])
    lab.add_chassis("b", ports=["b1"])
    return on(lab, "a"), on(lab, "b")


def test_rows_come_and_go_as_they_and_the_conditions_change(lab):
    on_a, on_b = two_hosts(lab)
    with ovn.mirror(lab.sb, ports(on_a)) as replica:
        assert set(replica[PORTS]) == {"a1", "a2"}
        assert set(replica[PORTS]["a1"].as_dict()) == {"uuid", "logical_port", "up"}
        set_port(lab, "a2", chassis=chassis_uuid(lab, "b"))
        assert synced(replica) == {"a1"}
        with replica[PORTS].watch() as commits:
            replica.set_where(PORTS, on_b)
            assert {event.key: event.kind for event in commits.next(PATIENCE).events} == {
                "a1": EventKind.REMOVED,
                "a2": EventKind.ADDED,
                "b1": EventKind.ADDED,
            }
        for where, expected in (
            ([], set()),
            ([*on_a, ("logical_port", "==", "b1")], {"a1", "b1"}),
            (None, {"a1", "a2", "b1"}),
            (iter(on_a), {"a1"}),
        ):
            replica.set_where(PORTS, where)
            assert synced(replica) == expected


def test_a_change_elsewhere_is_not_even_sent(lab, threads):
    def note(data):
        received.append(data)
        yield data

    on_a, received = two_hosts(lab)[0], []
    with proxy(threads, lab.directory / "proxy", lab.sb, down=note) as remote:
        with ovn.mirror(remote, ports(on_a)) as replica:
            set_port(lab, "b1", up=False)
            set_port(lab, "b1", up=True)
            assert synced(replica) == {"a1", "a2"}
    assert b'"b1"' not in b"".join(received)
    assert b'"update3"' not in b"".join(received)


class Colour(enum.StrEnum):
    RED = "red"


ONE = uuid.UUID(int=1)
MANY = {"min": 0, "max": "unlimited"}
TYPES = {
    "name": "string",
    "count": {"key": {"type": "integer", "minInteger": 0, "maxInteger": 9}},
    "real": "real",
    "flag": "boolean",
    "id": "uuid",
    "maybe": {"key": "integer", "min": 0},
    "colour": {"key": {"type": "string", "enum": ["set", ["red", "blue"]]}, "min": 0},
    "words": {"key": "string", **MANY},
    "pairs": {"key": "string", "value": "string", **MANY},
}
GOOD = [
    (("name", "==", "é"), "é"),
    (("name", "!=", "é"), "z"),
    (("count", ">", 1), "é"),
    (("count", "<=", 1), "z"),
    (("real", ">=", 1), "é"),
    (("flag", "==", True), "é"),
    (("id", "==", ONE), "é"),
    (("id", "==", str(ONE)), "é"),
    (("maybe", "==", None), "z"),
    (("maybe", "!=", None), "é"),
    (("maybe", "<", 8), "é"),
    (("maybe", "excludes", [7, 8]), "z"),
    (("colour", "==", Colour.RED), "é"),
    (("words", "==", ("a", "b")), "é"),
    (("words", "==", ()), "z"),
    (("words", "includes", "a"), "é"),
    (["words", "includes", {"b"}], "é"),
    (("pairs", "includes", {"k": "v"}), "é"),
    (("pairs", "excludes", {"k": "v"}), "z"),
    (("pairs", "==", {}), "z"),
]
BAD = [
    (("nothing", "==", 1), "column T.nothing"),
    ((None, "==", 1), "by its name"),
    (("name", "=", "a"), "use one of"),
    (("name", "<", "a"), "order"),
    (("name", "==", 1), "no string"),
    (("name", "==", None), "expected"),
    (("name", "==", ["a", "b"]), "a clause for each"),
    (("name", "==", "\0"), "can hold"),
    (("name", "==", "\ud800"), "can hold"),
    (("count", "==", 10), "range"),
    (("count", "==", True), "no integer"),
    (("maybe", "==", 2**63), "can hold"),
    (("maybe", "<", None), "expected"),
    (("maybe", "excludes", None), "every row"),
    (("words", "includes", None), "every row"),
    (("real", "==", float("nan")), "can hold"),
    (("id", "==", "hv1"), "UUID"),
    (("colour", "==", "green"), "allowed"),
    (("words", "==", ["a", "a"]), "duplicate"),
    (("pairs", "includes", "k"), "mapping"),
    (("pairs", "includes", {"k": 1}), "no string"),
]


def test_every_function_and_kind_of_value(lab):
    columns = {name: {"type": kind} for name, kind in TYPES.items()}
    schema = {"name": "Odd", "version": "1.0.0", "tables": {"T": {"columns": columns}}}
    (lab.directory / "odd.json").write_text(json.dumps(schema))
    lab._tool("create", "odd.db", "odd.json")
    lab._serve("odd")
    full = {"count": 2, "real": 1.5, "flag": True, "id": ["uuid", str(ONE)], "maybe": 7}
    full |= {"colour": "red", "words": ["set", ["a", "b"]], "pairs": ["map", [["k", "v"]]]}
    lab._transact("odd", "Odd", insert("T", name="é", **full), insert("T", name="z"))

    def start(where):
        table = ovn.Table(["pairs"], key="name", where=where)
        return ovn.mirror(lab.remote("odd"), {"T": table}, "Odd")

    with start(None) as replica:
        row = replica["T"]["é"]
        more = [(("uuid", "!=", row.uuid), "z"), (("pairs", "==", row.pairs), "é")]
        more.append((("uuid", "==", row), "é"))
        for clause, name in GOOD + more:
            replica.set_where("T", [clause])
            replica.sync(PATIENCE)
            assert list(replica["T"]) == [name], clause
        for clause, cause in BAD:
            with pytest.raises(ovn.SchemaError, match=cause):
                replica.set_where("T", [clause])
            with pytest.raises(ovn.SchemaError, match=cause):
                start([clause])
        for shape in ("name", ("name", "==", "a"), {"name": "a"}, [("name", "a")], 7):
            with pytest.raises(TypeError, match="list of"):
                replica.set_where("T", shape)
        with pytest.raises(KeyError, match="these are: T"):
            replica.set_where("U", [])
        replica.sync(PATIENCE)
        assert (list(replica["T"]), replica.status().problem) == (["é"], "")
    with pytest.raises(ovn.ClosedError):
        replica.set_where("T", [])


def test_conditions_that_cannot_be_kept_are_refused(lab):
    before = set(threading.enumerate())
    with application(lab.sb, "OVN_Southbound", PORTS) as link:
        with pytest.raises(ValueError, match="connection of our own"):
            ovn.mirror(link, ports([]))
        with ovn.mirror(link, ports(None)) as replica:
            with pytest.raises(ValueError, match="connection of our own"):
                replica.set_where(PORTS, [])
    with pytest.raises(ValueError, match="needs all of Chassis"):
        ovn.connect(lab.sb, tables={"Chassis": ovn.Table([], where=[])})
    with ovn.connect(lab.sb, tables={"Chassis": ovn.Table([])}) as site:
        for name in ("Chassis", "agents"):
            with pytest.raises(ValueError, match=f"needs all of {name}"):
                site.tables.set_where(name, [])
    assert set(threading.enumerate()) == before


def test_without_a_schema_yet_a_bad_condition_is_told_by_sync_and_can_be_mended(lab):
    on_a, _ = two_hosts(lab)
    with ovn.mirror(lab.sb, ports([("host", "==", "a")]), wait=False) as replica:
        with pytest.raises(ovn.SchemaError, match=r"Port_Binding\.host"):
            replica.sync(PATIENCE)
        assert "Port_Binding.host" in replica.status().problem
        replica.set_where(PORTS, on_a)
        assert synced(replica) == {"a1", "a2"}


def test_conditions_that_change_during_an_outage_hold_after_it(lab):
    on_a, on_b = two_hosts(lab)
    with ovn.mirror(side_door(lab), ports(on_a)) as replica:
        with outage(lab, lambda: replica.status().connected):
            replica.set_where(PORTS, on_b)
            assert set(replica[PORTS]) == {"a1", "a2"}
        assert set(replica[PORTS]) == {"b1"}


def test_a_cluster_resumes_only_from_a_state_that_we_had():
    """A member can send just the changes since the last transaction that a client heard of."""

    def reconnect_around(action):
        lab.daemons[leader].control("ovsdb-server/remove-remote", f"punix:{door}")
        until(lambda: not replica.status().connected)
        action()
        listen(lab, f"punix:{door}", leader)

    with Sandbox(cluster=True) as lab:
        on_a, on_b = two_hosts(lab)
        leader, door = lab.leader(), lab.directory / "door.sock"
        a, b = chassis_uuid(lab, "a"), chassis_uuid(lab, "b")
        listen(lab, f"punix:{door}", leader)
        with ovn.mirror(f"unix:{door}", ports(on_a), wait=False) as replica:
            assert synced(replica) == {"a1", "a2"}
            reconnect_around(lambda: set_port(lab, "a2", chassis=b))
            assert synced(replica) == {"a1"}
            reconnect_around(lambda: replica.set_where(PORTS, on_b))
            assert synced(replica) == {"a2", "b1"}
            # This change of conditions brings no row, and so no word of a later transaction.
            set_port(lab, "a1", chassis=["set", []])
            replica.set_where(PORTS, on_a + on_b)
            assert synced(replica) == {"a2", "b1"}
            reconnect_around(lambda: set_port(lab, "a1", chassis=a))
            assert synced(replica) == {"a1", "a2", "b1"}


def test_a_relay_evaluates_conditions_and_outlives_its_source(lab):
    on_a, on_b = two_hosts(lab)
    with ovn.mirror(lab.start_relay(), ports(on_a)) as replica:
        lab.daemons["sb"].kill()
        replica.set_where(PORTS, on_b)
        lab.daemons["sb"].start()
        set_port(lab, "a1", chassis=chassis_uuid(lab, "b"))
        until(lambda: set(replica[PORTS]) == {"a1", "b1"})


@pytest.mark.parametrize("column", ["chassis", "uuid"])
@pytest.mark.parametrize("at_start", [False, True])
def test_clients_that_share_a_monitor_do_not_crash_the_server(lab, column, at_start):
    """ovsdb-server 3.1 reads out of bounds if one of them names a column that is not monitored."""
    (on_a,), _ = two_hosts(lab)
    with ovn.mirror(lab.sb, ports([("logical_port", "==", "a1")])) as other:
        clause = on_a if column == "chassis" else ("uuid", "==", other[PORTS]["a1"].uuid)
        with ovn.mirror(lab.sb, ports([clause] if at_start else [("up", "==", None)])) as replica:
            replica.set_where(PORTS, [clause])
            assert "a1" in synced(replica)
            for up in (False, True):
                set_port(lab, "a1", up=up)
                assert synced(other) <= synced(replica)
                assert replica[PORTS]["a1"] == other[PORTS]["a1"]
                assert replica[PORTS]["a1"].up is up


def test_a_new_column_disturbs_neither_the_status_nor_the_other_tables(lab, threads):
    def note(data):
        received.append(data)
        statuses.extend(each.status().connected for each in watched)
        yield data

    (on_a, _), received, statuses, watched = two_hosts(lab), [], [], []
    with proxy(threads, lab.directory / "proxy", lab.sb, down=note) as remote:
        with ovn.connect(remote, tables=ports([])) as site, site.tables.watch() as commits:
            received.clear()
            watched.append(site)
            b1 = next(row["_uuid"][1] for row in select(lab, PORTS) if row["logical_port"] == "b1")
            for where, keys in ((on_a, {"a1", "a2"}), ([("uuid", "==", b1)], {"a1", "a2", "b1"})):
                site.tables.set_where(site.tables[PORTS], where)
                commit = commits.next(PATIENCE)
                assert {event.key for event in commit.events[PORTS]} == keys
                assert (commit.events["agents"], commit.merged) == ((), False)
            assert synced(site.tables) == {"b1"}
            assert all(statuses)
    assert b"Chassis_Private" not in b"".join(received)


def test_a_transaction_that_both_monitors_report_is_applied_once(lab, threads):
    """The changes to a map are differences, so a second time would undo the first."""

    def hold_back_the_cancel(data):
        head, cancel, tail = re.match(rb'(?s)(.*?)(\{[^{]*"monitor_cancel"|$)(.*)', data).groups()
        yield head
        if cancel:
            until(lambda: "a1" in replica[PORTS])
            set_option(lab, "a", "colour", "red")
            yield cancel + tail

    (on_a, _), tables = two_hosts(lab), {"Chassis": ovn.Table(["other_config"], key="name")}
    with proxy(threads, lab.directory / "proxy", lab.sb, up=hold_back_the_cancel) as remote:
        with ovn.mirror(remote, tables | ports([])) as replica:
            replica.set_where(PORTS, on_a)
            assert synced(replica) == {"a1", "a2"}
            assert replica["Chassis"]["a"].other_config["colour"] == "red"
