"""Two real API nodes of one deployment, one stock and one with the drop-in, asked over HTTP.

This takes minutes, so it is named for pytest to leave out: tox's neutron29-api runs it.
"""

import contextlib
import os
import signal
import time
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from benchmarks.shared.neutron_server import deployment, set_last_ping
from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from tests.functional.helpers import external_ids, select
from tests.neutron.release import LISTS_NEUTRON_AGENTS
from tests.support import until

pytestmark = pytest.mark.timeout(600)

REPLACED = "rwcache has replaced the OVN AgentCache"
NB_CFG = 7


def populate(lab):
    for table, database in (("NB_Global", "nb"), ("SB_Global", "sb")):
        update = {"op": "update", "table": table, "where": [], "row": {"nb_cfg": NB_CFG}}
        lab.transact(update, database=database)
    set_last_ping(lab, 3000)
    long_ago = time.time() - 1000
    with lab.transaction() as changes:
        changes.add_chassis(
            "gateway",
            host="network-1",
            gateway=True,
            zones=["az1"],
            bridge_mappings="physnet1:br-ex",
            external_ids={"neutron:description": "Zürich, rack <1>"},
        )
        changes.add_chassis("first", host="compute-1", metadata_id="first-metadata")
        newer = "second-agent" if LISTS_NEUTRON_AGENTS else None
        changes.add_chassis(
            "second", host="compute-2", metadata_id="second-metadata", neutron_agent_id=newer
        )
        changes.add_chassis("quiet", host="compute-3", heartbeat=long_ago)
        changes.add_chassis(
            "dead", host="compute-4", nb_cfg=1, heartbeat=long_ago, metadata_id="dead-metadata"
        )


@pytest.fixture(scope="module")
def cloud():
    with Sandbox(northd=True) as lab, deployment() as neutron:
        populate(lab)
        # One after the other: as it starts, each node fills tables that they share.
        stock_node = neutron.start("stock", lab, drop_in=False)
        stock = stock_node.workers()
        our_node = neutron.start("ours", lab, drop_in=True)
        ours = our_node.workers()
        yield SimpleNamespace(
            lab=lab,
            stock_node=stock_node,
            our_node=our_node,
            stock=stock,
            ours=ours,
            everyone=stock + ours,
        )


def listed(worker, query=""):
    agents = worker.expect("GET", f"agents?{query}").body["agents"]
    return {agent["id"]: agent for agent in agents}


def agreed(cloud, ask):
    """Return stock Neutron's answer, which all four workers must give."""
    first, *others = [ask(worker) for worker in cloud.everyone]
    assert others == [first] * len(others)
    return first


def add(cloud, name, *, metadata_id=None):
    cloud.lab.add_chassis(name, host=f"{name}-host", metadata_id=metadata_id)
    for number, worker in enumerate(cloud.everyone):
        until(
            lambda worker=worker: (metadata_id or name) in listed(worker),
            f"worker {number} (0 and 1 are stock) to list {name}",
        )


def wait_until_gone(workers, *agent_ids):
    until(lambda: all(listed(worker).keys().isdisjoint(agent_ids) for worker in workers))


@contextlib.contextmanager
def stalled(*workers):
    for worker in workers:
        os.kill(worker.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for worker in workers:
            os.kill(worker.pid, signal.SIGCONT)


def test_the_plug_in_is_loaded_in_each_of_our_workers_and_no_other(cloud):
    assert (cloud.our_node.log.count(REPLACED), cloud.stock_node.log.count(REPLACED)) == (2, 0)


def test_list(cloud):
    agents = agreed(cloud, listed)
    assert len(agents) == 8
    assert {key for key, agent in agents.items() if not agent["alive"]} == {"dead", "dead-metadata"}
    assert agents["gateway"]["description"] == "Zürich, rack <1>"


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"host": "compute-1"}, {"first", "first-metadata"}),
        ({"host": ["network-1", "compute-3", "nowhere"]}, {"gateway", "quiet"}),
        ({"host": "compute"}, set()),
        ({"host": "compute-1", "binary": "ovn-controller"}, {"first"}),
        ({"id": ["dead", "first"]}, {"dead", "first"}),
        ({"agent_type": "OVN Controller Gateway agent"}, {"gateway"}),
        ({"availability_zone": "az1"}, {"gateway"}),
        ({"description": "Zürich, rack <1>"}, {"gateway"}),
        ({"host": "compute-4", "fields": ["id", "alive"]}, {"dead", "dead-metadata"}),
    ],
    ids=str,
)
def test_filter(cloud, filters, expected):
    query = urlencode(filters, doseq=True)
    assert set(agreed(cloud, lambda worker: listed(worker, query))) == expected


@pytest.mark.parametrize("query", ["alive=true", "alive=False", "admin_state_up=true", "bogus=1"])
def test_a_filter_that_releases_treat_differently_gets_the_stock_answer(cloud, query):
    def ask(worker):
        reply = worker.call("GET", f"agents?{query}")
        return reply.status, {agent["id"]: agent for agent in reply.body.get("agents", [])}

    assert agreed(cloud, ask)[0] in (200, 400)


@pytest.mark.parametrize(("agent_id", "status"), [("first", 200), ("dead", 200), ("nobody", 404)])
def test_show(cloud, agent_id, status):
    assert agreed(cloud, lambda worker: worker.call("GET", f"agents/{agent_id}")[:2])[0] == status


def test_a_ping_exposes_an_agent_that_is_behind_until_it_answers(cloud):
    def is_alive():
        return [listed(worker).get("c", {}).get("alive") for worker in cloud.everyone]

    cloud.lab.add_chassis("c", nb_cfg=NB_CFG - 1, heartbeat=time.time() - 1000)
    until(lambda: is_alive() == [True] * 4)
    set_last_ping(cloud.lab, 2000)
    until(lambda: not listed(cloud.ours[0])["c"]["alive"])
    set_last_ping(cloud.lab, 3000)
    until(lambda: is_alive() == [False] * 4)
    until(lambda: select(cloud.lab, "SB_Global")[0]["nb_cfg"] == NB_CFG + 1)
    cloud.lab.ack("c")
    until(lambda: is_alive() == [True] * 4)
    assert len(agreed(cloud, listed)) == 9
    cloud.ours[0].expect("DELETE", "agents/c")
    wait_until_gone(cloud.everyone, "c")


def test_describe(cloud):
    def put(**fields):
        return agreed(cloud, lambda each: each.call("PUT", "agents/c", {"agent": fields})[:2])[0]

    add(cloud, "c")
    assert put(admin_state_up=False) == 400
    assert put(description="in repair") == 200
    (row,) = [row for row in select(cloud.lab, "Chassis") if row["name"] == "c"]
    assert external_ids(row) == {"neutron:description": "in repair"}
    until(lambda: all(listed(each)["c"]["description"] == "in repair" for each in cloud.ours))
    # The documented difference: stock Neutron reads it from another row than it writes.
    assert listed(cloud.stock[0])["c"] == listed(cloud.ours[0])["c"] | {"description": ""}
    cloud.ours[0].expect("DELETE", "agents/c")
    wait_until_gone(cloud.everyone, "c")


@pytest.mark.parametrize("node", ["stock", "ours"])
def test_delete(cloud, node):
    one, other = getattr(cloud, node)
    add(cloud, "c", metadata_id="m")
    assert one.call("DELETE", "agents/c").status == 204
    wait_until_gone(cloud.everyone, "c")
    assert "c" not in {row["name"] for row in select(cloud.lab, "Chassis_Private")}
    assert agreed(cloud, lambda worker: worker.call("DELETE", "agents/c")[:2])[0] == 404
    # Its metadata agent is left, as down, until it is deleted too.
    assert not agreed(cloud, lambda worker: listed(worker)["m"]["alive"])
    assert other.call("DELETE", "agents/m").status == 204
    wait_until_gone(cloud.everyone, "m")


def test_rwcache_deletes_every_agent_of_a_chassis_from_every_worker(cloud):
    add(cloud, "c", metadata_id="m")
    with ovn.connect(cloud.lab.sb) as site:
        site.delete_agent("c")
    wait_until_gone(cloud.everyone, "c", "m")
    assert len(agreed(cloud, listed)) == 8


def test_deletes_that_a_stalled_worker_missed_can_be_repeated(cloud):
    names = [f"c{number}" for number in range(10)]
    for name in names:
        cloud.lab.add_chassis(name)
    add(cloud, "busy")
    slow = [cloud.stock[1], cloud.ours[1]]
    with stalled(*slow):
        # Once a client's socket is full, the server merges its updates, and announcements cancel.
        # The filler is many strings, because python-ovs takes quadratic time over a long one.
        filler = {f"filler-{number}": "x" * 1000 for number in range(400)}
        cloud.lab.update_chassis("busy", external_ids=filler)
        # The other workers must have read it, or their announcements would cancel too.
        cloud.lab.add_chassis("marker")
        until(lambda: all("marker" in listed(worker) for worker in (cloud.stock[0], cloud.ours[0])))
        for name in names:
            cloud.ours[0].expect("DELETE", f"agents/{name}")
    add(cloud, "later")
    for worker in slow:
        until(lambda worker=worker: not any(listed(worker)[name]["alive"] for name in names))
    wait_until_gone([cloud.stock[0], cloud.ours[0]], *names)
    with ovn.connect(cloud.lab.sb) as site:
        for name in [*names, "busy", "marker", "later"]:
            site.delete_agent(name)
    wait_until_gone(cloud.everyone, *names, "busy", "marker", "later")


@pytest.fixture(scope="module")
def network_id(cloud):
    return cloud.ours[0].create("network", {"name": "private"}).body["network"]["id"]


@pytest.mark.parametrize(
    ("host", "vif_type"),
    [
        ("compute-1", "ovs"),
        ("network-1", "ovs"),
        ("compute-3", "ovs"),
        ("compute-4", "binding_failed"),
        ("nowhere", "binding_failed"),
        ("", "unbound"),
    ],
)
def test_port_binding(cloud, network_id, host, vif_type):
    def bind(worker):
        fields = {"network_id": network_id, "binding:host_id": host}
        port = worker.create("port", fields).body["port"]
        return {key: value for key, value in port.items() if key.startswith("binding:")}

    assert agreed(cloud, bind)["binding:vif_type"] == vif_type


def test_the_maintenance_worker_starts_with_the_plug_in(cloud):
    assert REPLACED in cloud.our_node.run_maintenance_worker()


def test_no_traceback_in_our_log_passes_through_rwcache_but_for_a_repeated_delete(cloud):
    frames = [line for line in cloud.our_node.log.splitlines() if "/rwcache/neutron/" in line]
    assert [line for line in frames if not line.endswith(", in delete")] == []
