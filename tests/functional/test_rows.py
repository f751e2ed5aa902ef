"""Rows that have gone wrong elsewhere, and their kin. Each is tried on a real server."""

import time

import pytest

from rwcache import AgentType, ovn
from tests.functional.helpers import (
    METADATA_COUNTER,
    delete_row,
    named,
    outage,
    relink,
    set_option,
    settle,
    side_door,
)
from tests.support import until

LONG_AGO = time.time() - 3600


def alive(site):
    return {agent.id: agent.alive for agent in site.agents}


@pytest.fixture
def remote_site(lab):
    with ovn.connect(side_door(lab), down_after=0.5) as site:
        yield site


def test_every_loop_sees_exactly_one_committed_state(lab, site, threads):
    """State n has the chassis n to n + n % 7, so no mix of two states is a state."""

    def state(n):
        return {f"c{number}" for number in range(n, n + n % 7 + 1)}

    def check(agents):
        found = {(time.sleep(0), agent.id)[1] for agent in agents}
        first = min(int(key[1:]) for key in found)
        assert found == {f"{kind}{name[1:]}" for name in state(first) for kind in "cm"}
        seen.add(first)

    def locked():
        with site.agents.read() as agents:
            check(agents)

    seen = set()
    lab.add_chassis("c0", metadata_id="m0")
    until(lambda: "c0" in site.agents)
    for loop in (locked, locked, lambda: check(site.agents), lambda: check(site.agents)):
        threads.repeat(loop)
    for n in range(1, 150):
        with lab.transaction() as changes:
            for name in state(n - 1) - state(n):
                changes.remove_chassis(name)
            for name in state(n) - state(n - 1):
                changes.add_chassis(name, metadata_id=f"m{name[1:]}")
        if n % 10 == 9:
            until(lambda n=n: n in seen)
    threads.finish()
    assert len(seen) >= 15


def test_hostname_and_gateway_change_together(lab, site, threads):
    def check():
        with site.agents.read() as agents:
            gateway = agents["c"].type is AgentType.GATEWAY
            assert {agent.host for agent in agents} == {str(gateway)}
            assert len(agents.find(host=str(gateway))) == 2
            assert len(agents.find(type=AgentType.GATEWAY)) == gateway

    lab.add_chassis("c", host="False", metadata_id="m")
    until(lambda: "c" in site.agents)
    threads.repeat(check)
    for gateway in (True, False) * 15:
        lab.update_chassis("c", host=str(gateway), gateway=gateway)
        until(lambda gateway=gateway: site.agents["c"].host == str(gateway))
    threads.finish()


def test_what_happened_during_an_outage_shows_after_it(lab, remote_site):
    for name in ("gone", "kept", "moved"):
        lab.add_chassis(name)
    settle(lab, remote_site.agents)
    with outage(lab, lambda: remote_site.status().connected):
        lab.remove_chassis("gone")
        lab.update_chassis("moved", host="elsewhere")
        lab.add_chassis("new")
        assert "gone" in remote_site.agents
    assert {a.id: a.host for a in remote_site.agents} == {
        "kept": "kept",
        "moved": "elsewhere",
        "new": "new",
    }


def test_a_chassis_replaced_within_one_update_is_the_new_one(lab, site):
    for number in range(20):
        with lab.transaction() as changes:
            changes.remove_chassis("c")
            changes.add_chassis("c", host=f"h{number}", metadata_id="m")
        until(lambda number=number: site.agents.find(host=f"h{number}"))
        assert alive(site) == {"c": True, "m": True}


def test_an_orphan_is_listed_and_down_until_it_is_relinked(lab, remote_site):
    lab.add_chassis("c", metadata_id="m")
    lab.transact(delete_row("Chassis", "c"))
    with outage(lab, lambda: remote_site.status().connected):
        pass
    assert alive(remote_site) == {"c": False, "m": False}
    fields = remote_site.agents["c"].as_dict()
    assert (
        fields["host"] == fields["configurations"]["chassis_name"] == '("Chassis" register deleted)'
    )
    relink(lab, "c", "back")
    until(lambda: len(remote_site.agents.find(host="back", alive=True)) == 2)


def test_a_dead_python_agent_stays_down_beside_a_live_controller(lab, remote_site):
    lab.add_chassis("c", metadata_id="m", heartbeat=LONG_AGO)
    settle(lab, remote_site.agents)
    lab.set_nb_cfg(1)
    settle(lab, remote_site.agents)
    with lab.transaction() as changes:
        changes.set_nb_cfg(2)
        changes.update_chassis("c", nb_cfg=2, heartbeat=time.time())
    until(lambda: alive(remote_site) == {"c": True, "m": False})
    with outage(lab, lambda: remote_site.status().connected), ovn.connect(lab.sb) as newcomer:
        assert alive(newcomer) == {"c": True, "m": False}
    assert alive(remote_site) == {"c": True, "m": False}
    assert remote_site.agents["m"].heartbeat_at.timestamp() == pytest.approx(LONG_AGO, abs=0.01)
    lab.ack("c")
    until(lambda: remote_site.agents["m"].alive)


def test_a_python_agent_needs_a_live_controller(lab, site):
    lab.set_nb_cfg(5)
    lab.add_chassis(
        "c", nb_cfg=0, heartbeat=LONG_AGO, metadata_id="m", external_ids={METADATA_COUNTER: "5"}
    )
    settle(lab, site.agents)
    assert alive(site) == {"c": False, "m": False}


def test_the_registry_follows_the_ids_in_the_row(lab, site):
    lab.add_chassis("c")
    for change, expected in (
        ({"external_ids": {"neutron:ovn-metadata-id": "m"}}, {"m": AgentType.METADATA}),
        ({"neutron_agent_id": "n"}, {"n": AgentType.NEUTRON}),
        ({"neutron_agent_id": "m"}, {"m": AgentType.NEUTRON}),
        ({"neutron_agent_id": ""}, {"m": AgentType.METADATA}),
        ({"metadata_id": None}, {}),
    ):
        lab.update_chassis("c", **change)
        settle(lab, site.agents)
        assert {a.id: a.type for a in site.agents} == {"c": AgentType.CONTROLLER, **expected}


@pytest.mark.parametrize("counter", ["abc", "", "1.5", "9" * 5000])
def test_a_bad_counter_takes_down_only_its_agent(lab, site, caplog, counter):
    lab.add_chassis("good", metadata_id="good-m")
    lab.add_chassis("bad", metadata_id="bad-m", external_ids={METADATA_COUNTER: counter})
    for nb_cfg in (1, 2):
        settle(lab, site.agents)
        lab.update_chassis("bad", nb_cfg=nb_cfg)
    settle(lab, site.agents)
    assert alive(site) == {"good": True, "good-m": True, "bad": True, "bad-m": False}
    assert len([message for message in caplog.messages if "'bad-m'" in message]) == 1


@pytest.mark.parametrize("milliseconds", [-5, 2**63 - 1])
def test_an_impossible_timestamp_is_no_heartbeat(lab, site, milliseconds):
    lab.add_chassis("c")
    row = {"nb_cfg_timestamp": milliseconds}
    lab.transact({"op": "update", "table": "Chassis_Private", "where": named("c"), "row": row})
    settle(lab, site.agents)
    assert site.agents["c"].heartbeat_at is None


def test_a_vpn_agent_lives_beside_the_metadata_agent(lab, remote_site):
    site = remote_site
    lab.add_chassis("c", metadata_id="m", vpn_id="v", heartbeat=LONG_AGO)
    settle(lab, site.agents)
    site.set_description("v", "tunnels")
    assert (site.agents["v"].type, site.agents["v"].description) == (AgentType.VPN, "tunnels")
    for nb_cfg in (1, 2):
        with lab.transaction() as changes:
            changes.set_nb_cfg(nb_cfg)
            changes.update_chassis("c", nb_cfg=nb_cfg, metadata_id="m")
    until(lambda: alive(site) == {"c": True, "m": True, "v": False})
    assert site.delete_agent("v")
    assert alive(site) == {"c": True, "m": True}


def test_a_remote_chassis_is_no_agent(lab, site):
    lab.add_chassis("far", metadata_id="m")
    until(lambda: "far" in site.agents)
    set_option(lab, "far", "is-remote", "True")
    settle(lab, site.agents)
    assert alive(site) == {}
    assert site.delete_agent("far")


def test_a_heartbeat_from_the_future_proves_nothing(lab):
    ahead = time.time() + 8 * 3600
    lab.set_nb_cfg(303)
    lab.add_chassis("dead", metadata_id="m", nb_cfg=0, heartbeat=ahead)
    with ovn.connect(lab.sb, down_after=1000) as site:
        assert alive(site) == {"dead": False, "m": False}
        assert site.agents["dead"].heartbeat_at.timestamp() == pytest.approx(ahead, abs=0.01)
        # An answer that we see arrive counts from that moment.
        lab.update_chassis("dead", nb_cfg=300, heartbeat=ahead + 1, metadata_id="m")
        settle(lab, site.agents)
        for agent in site.agents:
            assert time.time() < agent.expires_at <= time.time() + 1000


def test_an_id_that_two_rows_claim_harms_neither(lab, site):
    lab.add_chassis("a", metadata_id="twin")
    lab.add_chassis("b", metadata_id="twin")
    lab.add_chassis("thief", metadata_id="a")
    lab.add_chassis("self", metadata_id="self")
    settle(lab, site.agents)
    assert {a.id: a.host for a in site.agents} == {
        "a": "a",
        "b": "b",
        "twin": "a",
        "thief": "thief",
        "self": "self",
    }
    lab.remove_chassis("a")
    settle(lab, site.agents)
    assert (site.agents["twin"].host, site.agents["a"].host) == ("b", "thief")


def test_the_live_chassis_of_a_host_comes_first(lab, site):
    lab.set_nb_cfg(9)
    lab.add_chassis("dead", host="h", nb_cfg=1, heartbeat=LONG_AGO)
    settle(lab, site.agents)
    lab.add_chassis("live", host="h")
    settle(lab, site.agents)
    assert [agent.id for agent in site.agents.find(host="h")] == ["live", "dead"]


@pytest.mark.parametrize(
    ("options", "gateway", "zones"),
    [
        ("availability-zones=z3:z1:z2", False, ("z3", "z1", "z2")),
        (" enable-chassis-as-gw , availability-zones= b ::a:b", True, ("b", "a")),
        ("enable-chassis-as-gw-later,availability-zones=", False, ()),
    ],
)
def test_cms_options(lab, site, options, gateway, zones):
    lab.add_chassis("c", gateway=not gateway, zones=["before"])
    settle(lab, site.agents)
    row = {"other_config": ["map", [["ovn-cms-options", options]]]}
    lab.transact({"op": "update", "table": "Chassis", "where": named("c"), "row": row})
    settle(lab, site.agents)
    (agent,) = site.agents.find(type=AgentType.GATEWAY if gateway else AgentType.CONTROLLER)
    assert (agent.id, agent.availability_zones, len(site.agents)) == ("c", zones, 1)
    assert site.agents.find(availability_zone="before") == []


def test_long_text_in_any_script_arrives_whole(lab, site):
    host = "é\U0001f600}" * 100_000
    lab.add_chassis("c", host=host)
    assert until(lambda: site.agents.get("c")).host == host


def test_an_unknown_filter_lists_the_valid_ones(site):
    with pytest.raises(TypeError, match="host, chassis_name, availability_zone, type, alive"):
        site.agents.find(hostname="h")
