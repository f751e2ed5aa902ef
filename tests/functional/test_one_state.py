"""A mirror is one state of the database: whole, read-only, and with every change or a warning."""

import asyncio
import gc
import pickle
import tracemalloc

import pytest

import rwcache
from rwcache import ovn
from tests.functional.helpers import application, named, set_port, until_writer_waits, update
from tests.support import PATIENCE, ROOT, until

PORTS = {"Port_Binding": ovn.Table(["chassis", "up"], key="logical_port")}
BOTH = {"Chassis": ovn.Table([], key="name"), **PORTS}
AGENT_TABLES = ("Chassis", "Chassis_Private", "SB_Global")


def add_hosts(lab, count):
    for number in range(count):
        lab.add_chassis(f"c{number}", ports=[f"c{number}-{port}" for port in range(20)])


@pytest.mark.parametrize("heard", BOTH)
def test_a_task_that_hears_of_one_table_finds_the_other_as_new(lab, mirror, threads, heard):
    async def listen(commits):
        async for _ in commits:
            first = len(replica[heard].version(wait=False)) // share[heard]
            assert len(replica[other].version(wait=False)) // share[other] >= first
            if first == 60:
                return

    share, (other,) = {"Chassis": 1, "Port_Binding": 20}, BOTH.keys() - {heard}
    replica = mirror(BOTH)
    with replica[heard].watch() as commits:
        threads.start(add_hosts, lab, 60)
        asyncio.run(asyncio.wait_for(listen(commits), PATIENCE))


@pytest.mark.parametrize("attached", [False, True])
def test_a_sites_tables_commit_with_its_agents(lab, attached):
    with application(lab.sb, "OVN_Southbound", *AGENT_TABLES, *PORTS) as link:
        site = ovn.attach(link, tables=BOTH) if attached else ovn.connect(lab.sb, tables=BOTH)
        with site, site.tables.watch() as commits:
            assert isinstance(site.tables, rwcache.CacheGroup)
            assert site.tables["agents"] is site.agents
            for number in range(1, 4):
                lab.add_chassis(f"c{number}", ports=[f"p{number}"])
                commit = commits.next(PATIENCE)
                assert not commit.merged
                for name in (*BOTH, "agents"):
                    assert (len(commit.events[name]), len(commit.version[name])) == (1, number)
            # The agents need more columns of this table, but these rows have only their own.
            assert set(site.tables["Chassis"]["c1"].as_dict()) == {"uuid", "name"}
            lab.update_chassis("c1", host="renamed")
            assert commits.next(PATIENCE).events["Chassis"] == ()
        assert site.tables.status().problem == "closed"


def test_a_site_without_tables_has_its_agents_there(site):
    assert list(site.tables) == ["agents"]
    with pytest.raises(ValueError, match="'agents' is the name"):
        ovn.connect(site.status().remote, tables={"agents": ovn.Table([])})


def test_nobody_can_write_to_a_mirror_or_a_sites_agents(lab, mirror, site):
    def enter(block):
        with block():
            pass

    lab.add_chassis("c", ports=["p"])
    replica = mirror(PORTS)
    until(lambda: "c" in site.agents)
    ports, row = replica["Port_Binding"], replica["Port_Binding"]["p"]
    for write in (
        lambda: ports.pop("p"),
        lambda: ports.update(q=row),
        lambda: ports.setdefault("q", row),
        lambda: ports.get_or_load("q", lambda _: row),
        ports.clear,
        lambda: enter(ports.write),
        lambda: enter(site.agents.write),
        lambda: enter(replica.write),
        lambda: enter(site.tables.write),
    ):
        with pytest.raises(TypeError, match="read-only"):
            write()
    assert (list(ports), len(site.agents)) == (["p"], 1)
    with rwcache.AgentRegistry(lock=site.agents.lock).write() as own:
        own.put(site.agents["c"])


def test_a_row_cannot_be_changed_from_behind(lab, mirror):
    lab.add_chassis("c", gateway=True)
    row = mirror({"Chassis": ovn.Table(["other_config"], key="name")})["Chassis"]["c"]
    before = repr(row)
    with pytest.raises(TypeError):
        vars(row)["name"] = "invented"
    row.__init__({"name": "invented"})
    row.as_dict()["other_config"].clear()
    assert (repr(row), vars(row)["name"], "name" in dir(row)) == (before, "c", True)


def test_each_transaction_is_a_commit_unless_one_says_merged(lab, mirror):
    lab.add_chassis("c", ports=["p"])
    set_port(lab, "p", up=True)
    replica = mirror(PORTS)
    with replica["Port_Binding"].watch() as commits:
        for _ in range(10):
            for up in (False, True) * 10:
                set_port(lab, "p", up=up)
            replica.sync(PATIENCE)  # once our socket is full, the server would merge them untold
        lab.add_chassis("last", ports=["last"])
        heard = [commits.next(PATIENCE)]
        while "last" not in [event.key for event in heard[-1].events]:
            heard.append(commits.next(PATIENCE))
    assert len(heard) == 201 or any(commit.merged for commit in heard)


def test_only_what_was_merged_says_so(lab, mirror, threads):
    def step(name, up):
        set_port(lab, name, up=up)
        replica.sync(PATIENCE)
        return commits.next(0).merged

    lab.add_chassis("c", ports=["p", "q"])
    replica = mirror(PORTS)
    with replica["Port_Binding"].watch() as commits:
        assert [step("p", up) for up in (False, True, False)] == [False] * 3
        with replica.lock.read():
            set_port(lab, "p", up=True)
            until_writer_waits(replica.lock)
            set_port(lab, "p", up=False)
            set_port(lab, "q", up=False)
            until(lambda: replica.status().backlog == 2)
        assert [commits.next(PATIENCE).merged for _ in "12"] == [False, True]
        with replica.lock.read():  # the last two of these cancel out
            set_port(lab, "p", up=True)
            until_writer_waits(replica.lock)
            set_port(lab, "q", up=True)
            until(lambda: replica.status().backlog == 2)
            set_port(lab, "q", up=False)
            until(lambda: replica._follower._pending.merged, "the last update")
            with pytest.raises(TimeoutError):
                threads.call(replica.sync, 0.1)
        replica.sync(PATIENCE)
        assert [commits.next(0).merged for _ in "12"] == [False, True]
        assert not step("p", False)
        lab.daemons["sb"].control("ovsdb-server/reconnect")
        assert step("q", True)


@pytest.mark.parametrize("held", ["the caches", "the connection"])
def test_a_row_that_came_and_went_unseen_makes_its_tables_next_commit_say_merged(lab, held):
    def has_come():
        pending = replica._follower._pending
        return pending and "Port_Binding" in pending.updates

    lab.add_chassis("c", ports=["p"])
    tables = {"Chassis": ovn.Table([], key="name"), "SB_Global": ovn.Table(["nb_cfg"]), **PORTS}
    with ovn.mirror(lab.sb, tables) as replica, replica["Chassis"].watch() as commits:
        is_reader = held == "the caches"
        with replica.lock.read() if is_reader else replica._links[0].connection.lock:
            lab.set_nb_cfg(1)
            if is_reader:
                until_writer_waits(replica.lock)
            for _ in range(10):
                lab.add_chassis("brief")
                lab.remove_chassis("brief")
            set_port(lab, "p", up=True)
            until(lambda: not is_reader or has_come(), "the last update")
        replica.sync(PATIENCE)
        for name, merged in (("d", True), ("e", False)):
            lab.add_chassis(name)
            commit = commits.next(PATIENCE)
            assert ([event.key for event in commit.events], commit.merged) == ([name], merged)


@pytest.mark.parametrize("wrap", [lambda f: f, rwcache.MultiIndex, rwcache.UniqueIndex])
def test_an_index_on_a_column_that_is_not_mirrored_is_named(lab, mirror, wrap):
    tables = {"Chassis": ovn.Table(["name"], indexes={"host": wrap(lambda row: row.hostname)})}
    replica = mirror(tables)
    lab.add_chassis("c")
    until(lambda: len(replica["Chassis"]))
    assert "'host' of Chassis reads 'hostname'" in replica.status().problem
    with pytest.raises(ovn.SchemaError, match="'host' of Chassis reads 'hostname'"):
        mirror(tables)


def test_an_index_that_has_never_worked_is_named_until_it_does(lab, mirror):
    lab.add_chassis("c")
    indexes = {"number": lambda row: int(row.hostname)}
    replica = mirror({"Chassis": ovn.Table(["hostname"], indexes=indexes)})
    assert "'number' of Chassis has failed on every row" in replica.status().problem
    lab.transact(update("Chassis", named("c"), hostname="1"))
    until(lambda: replica.status().problem == "")


def test_a_key_that_cannot_be_sorted_leaves_out_only_that_row(lab, mirror, caplog):
    lab.add_chassis("c", ports=["p", "q", "untagged"])
    set_port(lab, "p", tag=2)
    set_port(lab, "q", tag=1)
    set_port(lab, "untagged", tag=3)
    indexes = {"tag": rwcache.SortedIndex(lambda row: (row.type, row.tag))}
    replica = mirror(
        {"Port_Binding": ovn.Table(["type", "tag"], key="logical_port", indexes=indexes)}
    )
    ports = replica["Port_Binding"]
    for tag, expected in ((["set", []], ["q", "p"]), (4, ["q", "p", "untagged"])):
        set_port(lab, "untagged", tag=tag)
        replica.sync(PATIENCE)
        assert (ports.range_keys("tag"), len(ports)) == (expected, 3)
    assert len(caplog.messages) == 1


def test_a_mirrors_keys_can_be_indexed(lab, mirror):
    lab.add_chassis("c", ports=["b-1", "a-2", "a-1", "bad"])
    set_port(lab, "bad", tag=1)
    indexes = {
        "key": rwcache.SortedIndex(rwcache.ByKey()),
        "vm": rwcache.ByKey(lambda name: name.split("-")[0]),
        "number": rwcache.SortedIndex(rwcache.ByKey(lambda name: int(name.split("-")[1]))),
        "mixed": rwcache.SortedIndex(rwcache.ByKey(lambda name: 1j if name == "bad" else name)),
    }
    replica = mirror({"Port_Binding": ovn.Table(["tag"], key="logical_port", indexes=indexes)})
    set_port(lab, "bad", tag=2)
    replica.sync(PATIENCE)
    ports = replica["Port_Binding"]
    for table in (ports, ports.version(), ports.copy()):
        assert table.range_keys("key", "a-1", "bad", inclusive=(False, True))[0::2] == [
            "a-2",
            "bad",
        ]
        assert (table.count("vm", "a"), table.count("number", 1)) == (2, 2)
        assert table.range_keys("mixed") == ["a-1", "a-2", "b-1"]


def test_a_reload_leaves_one_copy_of_each_row(lab):
    def live():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    lab.add_chassis("c", ports=[f"p{number}" for number in range(2000)])
    tracemalloc.start()
    try:
        empty = live()
        with ovn.mirror(lab.sb, PORTS) as replica:
            loaded = live()
            lab.daemons["sb"].control("ovsdb-server/reconnect")
            until(lambda: not replica.status().connected)
            until(lambda: replica.status().connected)
            set_port(lab, "p0", up=False)  # after which nothing of the reload is in use any more
            until(lambda: replica["Port_Binding"]["p0"].up is False)
            rows = [each for each in gc.get_objects() if type(each) is ovn.Row]
            assert sum(getattr(row, "logical_port", "") == "p1999" for row in rows) == 1
            assert live() - empty < 1.1 * (loaded - empty)
    finally:
        tracemalloc.stop()


def host_of(row):
    return row.hostname


@pytest.mark.parametrize("indexes", [{}, {"host": host_of}], ids=["plain", "indexed"])
def test_a_pickled_cache_names_no_private_module(lab, mirror, indexes):
    lab.add_chassis("c", host="h", gateway=True)
    table = ovn.Table(["hostname", "other_config"], key="name", indexes=indexes)
    chassis = mirror({"Chassis": table})["Chassis"]
    stored = pickle.dumps(chassis)
    assert b"rwcache._" not in stored
    assert b"rwcache.ovn._" not in stored
    copy = pickle.loads(stored)
    assert copy == chassis
    assert [copy.lookup(name, "h") for name in indexes] == [[chassis["c"]]] * len(indexes)
    del copy["c"]  # a copy is the user's own


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/data/ovn/rows-*")), ids=lambda p: p.stem)
def test_rows_that_a_release_has_pickled_open(path):
    row = pickle.loads(path.read_bytes())["hv1"]
    assert (type(row), row.hostname, len(row.encaps)) == (ovn.Row, "compute-1", 1)
    assert row.other_config["ovn-cms-options"] == "enable-chassis-as-gw"
    with pytest.raises(TypeError):
        row.other_config["key"] = "value"


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/data/ovn/status-*")), ids=lambda p: p.stem)
def test_so_do_a_status_and_the_result_of_a_ping(path):
    status, result = stored = pickle.loads(path.read_bytes())
    assert (type(status), status.remote, status.unpinged_for) == (ovn.Status, "tcp:db", None)
    assert result == ovn.PingResult(sent=True, nb_cfg=7, unanswered=("hv1",))
    assert b"rwcache.ovn._" not in pickle.dumps(stored)
