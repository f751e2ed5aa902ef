"""Random transactions and faults, with readers looping. For a long run: --chaos-faults 200 -s"""

import collections
import contextlib
import itertools
import random
import time

import pytest
import trustme

from rwcache import AgentType, ovn
from rwcache.ovn.sandbox import Sandbox, SandboxError
from tests.functional.helpers import (
    back_up,
    external_ids,
    issue,
    restore,
    select,
    serve_tls,
    southbound_servers,
)
from tests.support import PATIENCE, until

PAIRS = 8
METADATA_ID = "neutron:ovn-metadata-id"
TABLES = {
    "Chassis": ovn.Table(["name", "hostname"], indexes={"host": lambda row: row.hostname}),
    "Chassis_Private": ovn.Table(["chassis", "external_ids"], key="name"),
}
SOME_CHASSIS = {"Chassis": ovn.Table(["hostname"], key="name", where=[])}


def change(lab, chance, stamps):
    """Chassis change in twos: `a3` and `b3` always exist together, with one stamp for a host."""
    with contextlib.suppress(SandboxError), lab.transaction() as changes:  # a fault may abort it
        for pair in chance.sample(range(PAIRS), 3):
            stamp, action = next(stamps), chance.choice(("remove", "replace", "replace", "update"))
            settings = {"host": f"h{stamp}", "gateway": stamp % 2 == 1, "zones": [f"z{stamp % 3}"]}
            for name in (f"a{pair}", f"b{pair}"):
                if action == "update":
                    changes.update_chassis(name, metadata_id=f"{name}-{stamp}", **settings)
                    continue
                changes.remove_chassis(name)
                if action == "replace":
                    changes.add_chassis(name, metadata_id=f"{name}-{stamp}", **settings)


def check_whole(agents):
    hosts = collections.defaultdict(list)
    for agent in agents:
        hosts[int(agent.host[1:])].append(agent)
        time.sleep(0)
    for stamp, group in hosts.items():
        pair = group[0].chassis_name[1:]
        assert {a.id for a in group} == {
            f"{s}{pair}{tail}" for s in "ab" for tail in ("", f"-{stamp}")
        }
        assert sum(agent.type is AgentType.GATEWAY for agent in group) == 2 * (stamp % 2)
        assert {agent.availability_zones for agent in group} == {(f"z{stamp % 3}",)}
    return hosts


def check_tables(replica):
    """The two tables always have the same pairs, and each reference leads to its own chassis."""
    with replica.lock.read():
        chassis, private = replica["Chassis"], replica["Chassis_Private"]
        assert len(chassis) == len(private)
        for name, row in private.items():
            own = chassis[row.chassis]
            assert row.external_ids[METADATA_ID] == f"{name}-{own.hostname[1:]}"
            twins = {each.name for each in chassis.lookup("host", own.hostname)}
            assert twins == {f"a{name[1:]}", f"b{name[1:]}"}
            time.sleep(0)


def check_site(site):
    """Its agents and its tables are at one state, even for a reader that takes no lock."""
    now = site.tables.version(wait=False)
    assert {agent.id: agent.host for agent in now["agents"]} == hosts_in(now)


class Share:
    """A mirror of some pairs, chosen by name or by a column that is not mirrored."""

    def __init__(self, replica, chance):
        self._replica, self._chance = replica, chance
        self._where = []

    def choose_again(self):
        pairs = self._chance.sample(range(PAIRS), self._chance.randrange(PAIRS))
        by_name = [("name", "==", f"{side}{pair}") for pair in pairs for side in "ab"]
        options = f"enable-chassis-as-gw,availability-zones=z{self._chance.randrange(3)}"
        by_zone = [("other_config", "includes", {"ovn-cms-options": options})]
        self._where = self._chance.choice([by_name, by_zone, by_name + by_zone, [], None])
        self._replica.set_where("Chassis", self._where)

    def check_whole(self):
        hosts = collections.Counter(row.hostname for row in self._replica["Chassis"].values())
        assert set(hosts.values()) <= {2}

    def is_right(self, lab):
        """Ask the database for the rows that meet each clause."""

        def query(column, function, value):
            value = ["map", list(value.items())] if isinstance(value, dict) else value
            return {"op": "select", "table": "Chassis", "where": [[column, function, value]]}

        clauses = [("name", "!=", "")] if self._where is None else self._where
        results = lab.transact(*(query(*clause) for clause in clauses))
        expected = {row["name"]: row["hostname"] for result in results for row in result["rows"]}
        return {name: row.hostname for name, row in self._replica["Chassis"].items()} == expected


def hosts_in(tables):
    return {
        agent_id: tables["Chassis"][row.chassis].hostname
        for name, row in tables["Chassis_Private"].items()
        for agent_id in (name, row.external_ids[METADATA_ID])
    }


def in_database(lab):
    hosts = {row["name"]: row["hostname"] for row in select(lab, "Chassis")}
    return {
        agent_id: hosts[row["name"]]
        for row in select(lab, "Chassis_Private")
        for agent_id in (row["name"], external_ids(row)[METADATA_ID])
    }


class Deployment:
    """Southbound servers that speak TLS, and what can happen to them."""

    def __init__(self, lab, folder):
        self._lab, self._folder = lab, folder
        self._servers = southbound_servers(lab)
        server_files, self.files = self._issue()
        self.remotes = {serve_tls(lab, server_files, name): name for name in self._servers}
        self._wait_for_servers()
        self.backup = None

    def _issue(self):
        """Each time from a new CA, so that the old certificates are as useless as expired ones."""
        authority = trustme.CA()
        return issue(authority, self._folder, "server"), issue(authority, self._folder, "client")

    def _wait_for_servers(self):
        lab = self._lab
        until(lambda: all(lab._reports(name, "connected") for name in self._servers), "the servers")

    @contextlib.contextmanager
    def fault(self, kind, our_remote):
        """Transactions run inside the block, where a server is left to take them."""
        lab = self._lab
        victims = [lab.leader() if kind == "kill the leader" else self.remotes[our_remote]]
        if kind in ("kill all", "renew certificates"):
            victims = self._servers
        for daemon in (lab.daemons[name] for name in victims):
            if kind == "drop clients":
                daemon.control("ovsdb-server/reconnect")
            elif kind == "compact":  # a cluster's leader also hands over before it compacts
                daemon.control("ovsdb-server/compact")
            else:
                daemon.stop() if kind == "restart" else daemon.kill()
        if kind == "renew certificates":
            self._issue()
        elif kind == "restore":
            restore(lab, self.backup)
        if victims == self._servers:
            for name in victims:
                lab.daemons[name].start()
        yield
        for name in victims:
            lab.daemons[name].start()
        self._wait_for_servers()


# A short run takes these from the front for a cluster, and from the back for a single server.
KINDS = (
    *("restore", "renew certificates", "kill the leader", "kill all"),
    *("kill ours", "restart", "drop clients", "compact"),
)


@pytest.mark.timeout(3 * 3600)  # every wait inside has a limit of its own
@pytest.mark.parametrize("cluster", [False, True], ids=["standalone", "raft"])
def test_all_converges_and_no_reader_sees_half(threads, pytestconfig, tmp_path, cluster):
    chance, stamps = random.Random(pytestconfig.getoption("seed")), itertools.count()
    count = pytestconfig.getoption("chaos_faults") // 2
    faults = list(itertools.islice(itertools.cycle(KINDS if cluster else KINDS[::-1]), count))
    chance.shuffle(faults)

    def some_changes():
        for _ in range(chance.randrange(1, 8)):
            change(lab, chance, stamps)
            if share and chance.random() < 0.4:
                share.choose_again()

    def locked():
        with site.agents.read() as agents:
            for stamp, group in check_whole(agents).items():
                assert set(agents.find(host=f"h{stamp}")) == set(group)

    def converged():
        with contextlib.suppress(SandboxError, KeyError):  # an election, or a late commit
            for each in (site, replica, partial):
                each.sync(PATIENCE)
            expected = in_database(lab)
            return (
                {agent.id: agent.host for agent in site.agents} == expected
                and hosts_in(site.tables.version()) == hosts_in(replica.version()) == expected
                and share.is_right(lab)
            )

    share = None
    with contextlib.ExitStack() as stack:
        lab = stack.enter_context(Sandbox(cluster=cluster))
        servers = Deployment(lab, tmp_path)
        some_changes()
        servers.backup = back_up(lab)
        site = stack.enter_context(ovn.connect(servers.remotes, tables=TABLES, **servers.files))
        replica = stack.enter_context(ovn.mirror(servers.remotes, TABLES, **servers.files))
        partial = stack.enter_context(ovn.mirror(servers.remotes, SOME_CHASSIS, **servers.files))
        share = Share(partial, chance)
        loops = (
            locked,
            lambda: check_whole(site.agents),
            lambda: check_site(site),
            lambda: check_tables(replica),
            share.check_whole,
        )
        readers = [threads.repeat(lambda loop=loop: (loop(), time.sleep(0.001))) for loop in loops]
        for kind in faults:
            some_changes()
            with servers.fault(kind, site.status().remote):
                share.choose_again()
                some_changes()
            # After a sync, only a cluster's follower can be behind.
            assert cluster or converged(), kind
            until(converged, f"the site and the mirrors to equal the database after {kind!r}")
        threads.finish()
        rounds = sum(reader.result() for reader in readers)
        print(f"{len(faults)} faults, {next(stamps) // 3:,} transactions, {rounds:,} loops")
        assert min(site.agents.generation, replica["Chassis"].generation) > len(faults)
