"""Random transactions and faults, with readers looping. For a long run: --chaos-faults 200 -s"""

import collections
import contextlib
import itertools
import random
import time

import pytest

from rwcache import AgentType, ovn
from rwcache.ovn.sandbox import Sandbox, SandboxError
from tests.functional.helpers import external_ids, select
from tests.support import until

PAIRS = 8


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


def in_database(lab):
    hosts = {row["name"]: row["hostname"] for row in select(lab, "Chassis")}
    return {
        agent_id: hosts[row["name"]]
        for row in select(lab, "Chassis_Private")
        for agent_id in (row["name"], external_ids(row)["neutron:ovn-metadata-id"])
    }


@contextlib.contextmanager
def fault(lab, site, kind):
    """Transactions run inside the block, where a server is left to take them."""
    members = [name for name in lab.daemons if name.startswith("sb")]
    ours = next(name for name in members if lab.remote(name) == site.status().remote)
    victims = {"kill all": members, "kill the leader": [lab.leader()]}.get(kind, [ours])
    for name in victims:
        daemon = lab.daemons[name]
        if kind == "drop clients":
            daemon.control("ovsdb-server/reconnect")
        elif kind == "compact":  # a cluster's leader also hands over before it compacts
            daemon.control("ovsdb-server/compact")
        else:
            daemon.stop() if kind == "restart" else daemon.kill()
    if victims == members:
        for name in victims:
            lab.daemons[name].start()
    yield
    for name in victims:
        lab.daemons[name].start()
    until(lambda: all(lab._reports(name, "connected") for name in members), "the servers")


KINDS = ("kill the leader", "kill ours", "kill all", "restart", "drop clients", "compact")


@pytest.mark.timeout(3 * 3600)  # every wait inside has a limit of its own
@pytest.mark.parametrize("cluster", [False, True], ids=["standalone", "raft"])
def test_the_registry_converges_and_no_reader_sees_half(threads, pytestconfig, cluster):
    chance, stamps = random.Random(pytestconfig.getoption("seed")), itertools.count()
    count = pytestconfig.getoption("chaos_faults") // 2
    faults = list(itertools.islice(itertools.cycle(KINDS), count))
    chance.shuffle(faults)

    def locked():
        with site.agents.read() as agents:
            for stamp, group in check_whole(agents).items():
                assert set(agents.find(host=f"h{stamp}")) == set(group)

    def converged():
        with contextlib.suppress(SandboxError, KeyError):  # an election, or a late commit
            return site.status().connected and {a.id: a.host for a in site.agents} == in_database(
                lab
            )

    with Sandbox(cluster=cluster) as lab, ovn.connect(lab.sb) as site:
        readers = [threads.repeat(locked), threads.repeat(lambda: check_whole(site.agents))]
        for kind in faults:
            for _ in range(chance.randrange(1, 8)):
                change(lab, chance, stamps)
            with fault(lab, site, kind):
                for _ in range(chance.randrange(1, 8)):
                    change(lab, chance, stamps)
            until(converged, f"the registry to equal the database after {kind!r}")
        threads.finish()
        loops = sum(reader.result() for reader in readers)
        print(f"{len(faults)} faults, {next(stamps) // 3:,} transactions, {loops:,} loops")
        assert site.agents.generation > len(faults)
