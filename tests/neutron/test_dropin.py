"""Neutron's real IDLs and events, on a real server, with the plug-in loaded as Neutron loads it."""

import threading
import time

import pytest
from neutron import manager

from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from tests.functional.helpers import METADATA_COUNTER, delete_row, outage, relink, side_door
from tests.neutron.release import LISTS_NEUTRON_AGENTS, MATCHES_SUBSTRINGS
from tests.neutron.worker import worker
from tests.support import PATIENCE, until

CONTROLLERS = ("OVN Controller agent", "OVN Controller Gateway agent")


@pytest.fixture
def plugin(neutron_agent):
    return manager.NeutronManager.load_class_for_provider("neutron.service_plugins", "rwcache")()


@pytest.fixture
def driver(lab, plugin):
    lab.add_chassis("first", host="h0")
    with worker(side_door(lab), lab.nb) as started:
        yield started


@pytest.fixture
def cache(driver):
    return driver.cache


def bind(cache, host):
    return cache.get_agents({"host": host, "agent_type": CONTROLLERS})


def is_connected(driver):
    idl = driver.sb_ovn.idl
    return idl._session.is_connected() and idl.state == idl.IDL_S_MONITORING


def set_northbound_nb_cfg(driver, value):
    driver.nb_ovn.db_set("NB_Global", ".", ("nb_cfg", value)).execute(check_error=True)


def test_add_rename_toggle_outage_and_delete(lab, plugin, driver, cache, neutron_agent):
    assert plugin.get_plugin_type() == "rwcache"
    assert type(cache).__module__.startswith("rwcache")
    lab.add_chassis("c", host="h1", metadata_id="m")
    (agent,) = until(lambda: bind(cache, "h1"))
    assert (agent.agent_id, agent.alive, agent.chassis.hostname) == ("c", True, "h1")

    description = {"neutron:description": "text"}
    lab.update_chassis("c", host="h2", bridge_mappings="p:br", external_ids=description)
    fields = until(lambda: bind(cache, "h2"))[0].as_dict()
    assert (fields["configurations"]["bridge-mappings"], fields["description"]) == ("p:br", "text")
    assert cache.get_agents({"host": "h1"}) == []
    assert agent.as_dict()["host"] == "h1"  # one lookup, one state

    lab.update_chassis("c", gateway=True)
    until(lambda: isinstance(cache.get("c"), neutron_agent.ControllerGatewayAgent))

    with outage(lab, lambda: is_connected(driver)):
        lab.remove_chassis("c")
    until(lambda: not cache.get("c").alive)
    assert [(a.alive, a.chassis.hostname) for a in cache.get_agents({"host": "h2"})] == [
        (False, "h2")
    ] * 2
    assert cache.get("first").alive

    with ovn.connect(lab.sb) as site:
        site.delete_agent("c")
    until(lambda: "c" not in cache.agents)
    for missing in (cache.get, cache.delete):
        with pytest.raises(KeyError):
            missing("c")
    assert sorted(cache.agents) == ["first", "m"]


def test_a_replaced_chassis_is_alive(lab, driver, cache):
    for number in range(20):
        with lab.transaction() as changes:
            changes.remove_chassis("c")
            changes.add_chassis("c", host=f"h-{number}", metadata_id="m")
        until(lambda number=number: bind(cache, f"h-{number}"))
        driver.wait_for_events()
        assert all(agent.alive for agent in cache)


def test_late_events_do_not_outvote_the_database(lab, driver, cache):
    lab.add_chassis("old", metadata_id="m")
    row = until(lambda: cache.agents.get("old")).chassis_private
    with lab.transaction() as changes:
        changes.remove_chassis("old")
        changes.add_chassis("new", metadata_id="m")
    until(lambda: "new" in cache.agents)
    driver.wait_for_events()
    for agent in cache.agents_by_chassis_private(row):
        agent.set_down = True
    assert cache.get("m").alive
    row = cache.get("new").chassis_private
    cache.delete("new")
    cache.update(CONTROLLERS[0], row, clear_down=True)
    assert cache.get("new").alive


def test_an_orphan_keeps_its_host_and_recovers(lab, driver, cache):
    lab.add_chassis("c", host="h1", metadata_id="m")
    until(lambda: bind(cache, "h1"))
    lab.transact(delete_row("Chassis", "c"))
    until(lambda: not bind(cache, "h1")[0].alive)
    relink(lab, "c", "h1")
    until(lambda: cache.get("c").alive)
    driver.wait_for_events()
    assert cache.get("m").alive


def test_a_bad_counter_harms_no_lookup(lab, cache):
    lab.add_chassis("bad", metadata_id="m", external_ids={METADATA_COUNTER: "abc"})
    until(lambda: "m" in cache.agents)
    assert {a.agent_id: a.as_dict()["alive"] for a in cache.get_agents()} == {
        "first": True,
        "bad": True,
        "m": False,
    }


def test_liveness_is_against_the_northbound_and_the_live_one_is_first(lab, driver, cache):
    lab.add_chassis("dead", host="h", heartbeat=1)
    until(lambda: bind(cache, "h"))
    lab.add_chassis("live", host="h", heartbeat=1, nb_cfg=2)
    until(lambda: "live" in cache.agents)
    assert cache.get("dead").alive
    set_northbound_nb_cfg(driver, 2)
    assert [(a.agent_id, a.alive) for a in bind(cache, "h")] == [("live", True), ("dead", False)]


def test_a_vpn_agent_is_not_listed_without_its_plug_in(lab, cache):
    lab.add_chassis("c", vpn_id="v")
    until(lambda: "c" in cache.agents)
    assert sorted(cache.agents) == ["c", "first"]


def test_a_type_that_rwcache_has_never_heard_of(lab, driver, cache, neutron_agent, monkeypatch):
    monkeypatch.setattr(neutron_agent.NeutronAgent, "types", {**neutron_agent.NeutronAgent.types})

    class Balancer(neutron_agent.NeutronAgent):
        agent_type, binary, description, nb_cfg = "Balancer", "balancer", "", 0
        agent_id = property(lambda self: self.id_from_chassis_private(self.chassis_private))
        id_from_chassis_private = staticmethod(lambda row: f"{row.name}-balancer")

    agent = cache.update("Balancer", cache.get("first").chassis_private)
    assert cache.get_agents({"host": "h0", "binary": "balancer"}) == [agent]
    cache.agents = dict(cache.agents)
    assert (cache.get("first-balancer"), len(bind(cache, "h0"))) == (agent, 1)
    lab.remove_chassis("first")
    until(lambda: not agent.alive)
    cache.delete("first-balancer")
    assert list(cache.agents) == ["first"]


def test_neutrons_events_serve_if_the_idl_cannot_be_followed(lab, plugin, monkeypatch, caplog):
    monkeypatch.setattr("rwcache.neutron._source.Feed", None)
    lab.add_chassis("c", host="h", metadata_id="m")
    with worker(lab.sb, lab.nb) as driver:
        until(lambda: sorted(driver.cache.agents) == ["c", "m"])
        assert bind(driver.cache, "h")[0].alive
        lab.remove_chassis("c")
        until(lambda: not any(agent.alive for agent in driver.cache))
    assert caplog.text.count("relies on Neutron's events") == 1


def test_set_down_in_mid_loop(cache):
    for agent in cache:
        agent.set_down = True
    assert not cache.get("first").alive


def test_every_first_caller_sees_the_whole_database(lab, plugin, threads):
    with lab.transaction() as changes:
        for number in range(300):
            changes.add_chassis(f"c{number}")
    with worker(lab.sb, lab.nb) as driver:
        fresh, barrier = type(driver.cache)(driver), threading.Barrier(4)
        counts = [threads.start(lambda: barrier.wait() * 0 + len(fresh.agents)) for _ in range(4)]
        assert [count.result(PATIENCE) for count in counts] == [300] * 4


def test_deleting_a_controller_with_rwcache_takes_its_metadata_agent_too(lab, cache):
    lab.add_chassis("c", metadata_id="m")
    until(lambda: "m" in cache.agents)
    with ovn.connect(lab.sb) as site:
        site.delete_agent("c")
    until(lambda: list(cache.agents) == ["first"])


def test_a_worker_that_missed_a_delete_forgets_the_agent_when_it_is_repeated(lab, driver, cache):
    lab.add_chassis("c")
    until(lambda: "c" in cache.agents)
    with ovn.connect(lab.sb) as site:
        with outage(lab, lambda: is_connected(driver)):
            site.delete_agent("c")
        until(lambda: not cache.get("c").alive)
        site.delete_agent("c")
    until(lambda: "c" not in cache.agents)


def test_a_worker_that_hears_of_no_deletes_lists_what_the_database_has(lab, plugin):
    lab.add_chassis("kept", host="h1")
    lab.add_chassis("removed", host="h2", metadata_id="m")
    with worker(lab.sb, lab.nb, api=False) as driver:
        assert sorted(driver.cache.agents) == ["kept", "m", "removed"]
        lab.remove_chassis("removed")
        until(lambda: list(driver.cache.agents) == ["kept"])
        assert bind(driver.cache, "h2") == []
        assert bind(driver.cache, "h1")[0].alive


def test_a_counter_that_is_ahead_is_alive_as_in_neutron(lab, cache):
    lab.add_chassis("c", nb_cfg=50, heartbeat=1, metadata_id="m")
    assert until(lambda: cache.agents.get("m")).alive


def test_a_host_matches_only_as_a_whole(lab, cache):
    lab.add_chassis("short", host="compute-1")
    lab.add_chassis("long", host="compute-10")
    until(lambda: "long" in cache.agents)
    assert [agent.agent_id for agent in bind(cache, "compute-10")] == ["long"]
    assert cache.get_agents({"binary": "ovn-controller-2"}) == []
    assert cache.get_agents({"host": 10}) == []


FILTERS = [
    {},
    {"host": "h1"},
    {"host": ["h1", "h2", 5]},
    {"host": "h"},
    {"id": ("m1", "c2", "nobody")},
    {"agent_type": CONTROLLERS, "alive": [True]},
    {"availability_zone": ["z1"]},
    {"host": "nowhere", "bogus": 1},
    {"bogus": [1], "host": "nowhere"},
]
if not MATCHES_SUBSTRINGS:  # stock Neutron then raises TypeError, or matches too much
    FILTERS += [
        {"host": 1},
        {"alive": False},
        {"availability_zone": "z1"},
        {"configurations": {"chassis_name": "c1", "bridge-mappings": "p:br"}},
    ]


def outcome(cache, filters):
    try:
        return {agent.agent_id: agent.as_dict() for agent in cache.get_agents(filters)}
    except KeyError as error:
        return repr(error)


def test_the_drop_in_and_the_registry_agree_with_stock_neutron(lab, neutron_agent):
    from rwcache.neutron._cache import AgentCache

    text = {f"neutron:description{tail}": tail for tail in ("", "-metadata", "-neutron-agent")}
    lab.set_nb_cfg(7)
    lab.add_chassis(
        "c1",
        host="h1",
        gateway=True,
        zones=["z1"],
        bridge_mappings="p:br",
        metadata_id="m1",
        external_ids=text,
    )
    newer = "n2" if LISTS_NEUTRON_AGENTS else None
    lab.add_chassis("c2", host="h2", metadata_id="m2", neutron_agent_id=newer, external_ids=text)
    lab.add_chassis("behind", nb_cfg=6, heartbeat=time.time() - 500, metadata_id="m3")
    lab.add_chassis("lagging", nb_cfg=1)
    lab.add_chassis("dead", nb_cfg=1, heartbeat=0, metadata_id="m4")
    with worker(lab.sb, lab.nb) as driver, ovn.connect(lab.sb) as site:
        set_northbound_nb_cfg(driver, 7)
        stock, ours = driver.cache, AgentCache(driver)
        assert type(stock).__module__ == neutron_agent.__name__
        assert len(stock.agents) == 9
        for filters in FILTERS:
            assert outcome(ours, filters) == outcome(stock, filters), filters
        assert {agent.id: agent.as_dict() for agent in site.agents} == outcome(stock, {})


@pytest.mark.parametrize("with_drop_in", [False, True])
def test_a_worker_on_a_busy_follower_forgets_every_deleted_agent(
    request, neutron_agent, with_drop_in
):
    if with_drop_in:
        request.getfixturevalue("plugin")
    with Sandbox(cluster=True) as lab:
        leader = lab.leader()
        follower = next(name for name in ("sb1", "sb2", "sb3") if name != leader)
        for name in ("a", "b"):
            lab.add_chassis(name, metadata_id=f"{name}-m")
        with (
            worker(lab.remote(follower), lab.nb) as driver,
            ovn.connect([lab.remote(leader), lab.remote(follower)]) as site,
        ):
            until(lambda: len(driver.cache.agents) == 4)
            lab.daemons[follower].pause()
            catching_up = threading.Timer(0.7, lab.daemons[follower].resume)
            catching_up.start()
            for name in ("a", "b"):
                site.delete_agent(name)
            catching_up.join()
            until(lambda: not driver.cache.agents)
