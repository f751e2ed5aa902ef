"""The rule of liveness, as a running site applies it, and the pings that it sends unasked."""

import datetime
import queue
import time

import pytest

from rwcache import ovn
from rwcache.ovn._connect import admin_of
from rwcache.ovn.sandbox import Sandbox
from tests.functional.command import set_last_ping, set_northbound_counter, switch_answers_off
from tests.functional.helpers import METADATA_COUNTER, select, settle
from tests.support import PATIENCE, until

LONG_AGO = time.time() - 3600
VPN_COUNTER = "neutron:ovn-vpnagent-sb-cfg"


def alive(lab, site):
    settle(lab, site.agents)
    return {agent.id for agent in site.agents.find(alive=True)}


def unlisted(lab, site):
    settle(lab, site.agents)
    health = admin_of(site).health()
    return {key: health.is_alive(key) for key in health.unlisted}


def register(lab, name):
    """As a controller that has just started."""
    lab.add_chassis(name, nb_cfg=0, heartbeat=0)


def ping_twice(lab, nb_cfg, *answering):
    """The controllers of these chassis answer, and nobody else."""
    with lab.transaction() as changes:
        changes.set_nb_cfg(nb_cfg + 2)
        for name in answering:
            changes.update_chassis(name, nb_cfg=nb_cfg + 2, heartbeat=time.time())


@pytest.mark.parametrize("numbers", [(6, 7), (6, 7, 8, 9, 10), (50,), (4,), (0, 1)])
def test_however_nb_cfg_moves_an_agent_gets_time_to_answer(lab, site, numbers):
    lab.set_nb_cfg(5)
    lab.add_chassis("c", metadata_id="m", heartbeat=LONG_AGO)
    assert alive(lab, site) == {"c", "m"}
    start = time.time()
    for nb_cfg in numbers:
        lab.set_nb_cfg(nb_cfg)
        assert alive(lab, site) == {"c", "m"}
    assert all(start + 15 <= agent.expires_at <= time.time() + 15 for agent in site.agents)
    lab.ack("c")
    until(lambda: all(agent.expires_at == float("inf") for agent in site.agents))


def test_only_an_answer_brings_an_agent_back(lab):
    lab.add_chassis("c", heartbeat=LONG_AGO)
    with ovn.connect(lab.sb, down_after=0.2) as site:
        lab.set_nb_cfg(2)
        until(lambda: not site.agents["c"].alive)
        for nb_cfg in (3, 50, 1, 0):
            lab.set_nb_cfg(nb_cfg)
            assert alive(lab, site) == set()
        lab.ack("c")
        assert alive(lab, site) == {"c"}


def test_a_restored_backup_brings_no_dead_agent_back(lab):
    lab.set_nb_cfg(20)
    for name in ("dead", "live"):
        lab.add_chassis(name, metadata_id=f"{name}-m", heartbeat=LONG_AGO)
    with ovn.connect(lab.sb, down_after=2) as site:
        with lab.transaction() as changes:
            changes.set_nb_cfg(22)
            changes.ack("live")
        until(lambda: alive(lab, site) == {"live", "live-m"})
        with lab.transaction() as changes:
            changes.set_nb_cfg(10)
            for name in ("dead", "live"):
                changes.update_chassis(
                    name, nb_cfg=10, heartbeat=LONG_AGO - 600, metadata_id=f"{name}-m"
                )
        assert alive(lab, site) == {"live", "live-m"}
        assert admin_of(site).health().entries["dead"].state("dead-m").deadline < time.time()
        lab.ack("dead")
        assert "dead" in alive(lab, site)


def test_a_northbound_database_that_refuses_pings_counts_as_lost(lab):
    server = lab.daemons["nb"]
    server.control("ovsdb-server/set-active-ovsdb-server", f"unix:{lab.directory}/nobody.sock")
    server.control("ovsdb-server/connect-active-ovsdb-server")
    with ovn.connect(lab.sb, lab.nb, down_after=1) as site:
        northbound = admin_of(site).pings.northd
        until(lambda: "read-only" in northbound.refusal)
        until(lambda: northbound.nb_cfg == 0)
        assert site.status().nb_connected is False
        server.control("ovsdb-server/disconnect-active-ovsdb-server")
        until(lambda: site.status().nb_connected)


def test_two_syncs_in_a_quiet_cloud_take_no_gateway_down():
    events = queue.Queue()
    with Sandbox(northd=True) as lab:
        gateway = lab.start_controller("gw", gateway=True)
        with ovn.connect(lab.sb) as site, site.agents.subscribe(events.put):
            gateway.pause()  # for the moment that it would take to answer
            for nb_cfg in (1, 2):
                set_northbound_counter(lab, nb_cfg)
                until(lambda nb_cfg=nb_cfg: site.status().nb_cfg == nb_cfg)
            settle(lab, site.agents)
            gateway.resume()
            kinds = set()
            while (
                event := events.get(timeout=PATIENCE)
            ).agent.nb_cfg < 2 or event.agent.id != "gw":
                kinds |= {event.kind} if event.agent.id == "gw" else set()
    assert kinds <= {"changed"}


def test_an_old_answer_that_lands_last_counts(lab):
    lab.add_chassis("c", metadata_id="m", heartbeat=LONG_AGO)
    with ovn.connect(lab.sb) as site:
        with lab.transaction() as changes:
            changes.set_nb_cfg(5)
            changes.update_chassis("c", nb_cfg=5)
        for counter in "52":
            lab.update_chassis("c", external_ids={METADATA_COUNTER: counter})
            settle(lab, site.agents)
        assert (site.agents["m"].nb_cfg, site.agents["m"].expires_at) == (2, float("inf"))


def test_a_restart_leaves_time_to_answer(lab, site):
    lab.set_nb_cfg(50)
    lab.add_chassis("c", metadata_id="m", vpn_id="v", heartbeat=LONG_AGO)
    settle(lab, site.agents)
    start = time.time()
    lab.restart_chassis("c")
    lab.update_chassis("c", external_ids={VPN_COUNTER: "0"})
    assert alive(lab, site) == set("cmv")
    assert all(start + 75 <= agent.expires_at <= time.time() + 75 for agent in site.agents)
    # The Python agents have nothing to answer until the next ping.
    lab.update_chassis("c", nb_cfg=50, heartbeat=time.time())
    until(lambda: all(agent.expires_at == float("inf") for agent in site.agents))
    ping_twice(lab, 50, "c")
    until(lambda: site.agents["m"].expires_at <= time.time() + 75)


@pytest.mark.parametrize("with_a_gap", [False, True])
def test_a_loop_of_restarts_earns_no_more_time(lab, with_a_gap):
    def restart():
        if with_a_gap:
            lab.remove_chassis("c")
            until(lambda: "c" not in site.agents)
            register(lab, "c")
        else:
            lab.restart_chassis("c")
        return alive(lab, site)

    lab.set_nb_cfg(50)
    lab.add_chassis("c")
    with ovn.connect(lab.sb, down_after=1) as site:
        until(lambda: not restart())
        assert (restart(), restart()) == (set(), set())
        lab.remove_chassis("c")
        until(lambda: unlisted(lab, site) == {})
        register(lab, "c")
        assert alive(lab, site) == set()
        lab.ack("c")
        assert alive(lab, site) == {"c"}


def test_a_real_controller_without_a_switch_stays_down_through_restarts():
    def restart():
        controller.stop()
        until(lambda: "hv" not in site.agents)
        controller.start()
        return until(lambda: site.agents.get("hv"))

    with Sandbox(northd=True) as lab:
        controller = lab.start_controller("hv")
        set_northbound_counter(lab, 50)
        with ovn.connect(lab.sb, down_after=2) as site:
            until(lambda: site.agents["hv"].nb_cfg == 50)
            switch = lab.daemons["hv1-switch"]
            switch.kill()
            restart()
            until(lambda: not site.agents["hv"].alive)
            assert not restart().alive
            switch.start()
            until(lambda: site.agents["hv"].alive)


def test_the_time_that_a_chassis_is_away_does_not_count(lab):
    lab.set_nb_cfg(50)
    with ovn.connect(lab.sb) as site:
        register(lab, "c")
        deadline = until(lambda: site.agents.get("c")).expires_at
        lab.remove_chassis("c")
        until(lambda: "c" not in site.agents)
        left_at = time.time()
        settle(lab, site.agents)
        away = time.time() - left_at
        register(lab, "c")
        assert until(lambda: site.agents.get("c")).expires_at >= deadline + away


def test_a_dead_python_agent_stays_down_across_its_controllers_restart(lab):
    lab.add_chassis("c", metadata_id="m", heartbeat=LONG_AGO)
    ping_twice(lab, 0, "c")
    with ovn.connect(lab.sb) as site:
        assert alive(lab, site) == {"c"}
        lab.remove_chassis("c")
        register(lab, "c")
        lab.ack("c")
        assert (alive(lab, site), unlisted(lab, site)) == ({"c"}, {})
        lab.update_chassis("c", external_ids={"neutron:ovn-metadata-id": "m"})
        assert (alive(lab, site), "m" in site.agents) == ({"c"}, True)
        lab.ack("c")
        assert alive(lab, site) == {"c", "m"}


@pytest.mark.parametrize(("ping", "unsure"), [(False, ("m",)), (True, ())])
def test_a_suspect_is_cleared_or_confirmed_only_by_a_fresh_ping(ping, unsure):
    with Sandbox(northd=True) as lab:
        lab.start_controller("hv")
        lab.update_chassis("hv", metadata_id="m")
        set_northbound_counter(lab, 5)
        until(lambda: select(lab, "Chassis_Private")[0]["nb_cfg"] == 5)
        set_last_ping(lab, str(datetime.datetime.now(datetime.UTC)))
        with ovn.connect(lab.sb, lab.nb, down_after=1, ping_every=None) as site:
            found = admin_of(site).pings.examine(None, ping=ping, timeout=3)
            assert (found.unsure, site.agents["m"].alive) == (unsure, False)
        assert select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 5 + ping


def test_a_chassis_that_left_alive_is_expected_back_until_it_is_deleted(lab, site):
    def departed():
        settle(lab, site.agents)
        return {name for name in admin_of(site).health().departed if "marker" not in name}

    lab.set_nb_cfg(9)
    for name, nb_cfg in (("returns", 9), ("deleted", 9), ("by-host", 9), ("dead", 1)):
        lab.add_chassis(name, host=name.upper(), nb_cfg=nb_cfg, heartbeat=LONG_AGO)
        until(lambda name=name: name in site.agents)
        lab.remove_chassis(name)
    assert departed() == {"returns", "deleted", "by-host"}
    lab.add_chassis("returns")
    site.delete_agent("deleted")
    site.delete_agent("BY-HOST")
    assert departed() == set()


def test_a_metadata_agent_beside_a_neutron_agent_is_judged_but_not_listed(lab):
    lab.add_chassis("c", metadata_id="m", neutron_agent_id="n", heartbeat=LONG_AGO)
    with ovn.connect(lab.sb, down_after=0.3) as site:
        assert unlisted(lab, site) == {"m": True}
        with lab.transaction() as changes:
            changes.set_nb_cfg(2)
            changes.update_chassis("c", nb_cfg=2, neutron_agent_id="n")
        until(lambda: unlisted(lab, site) == {"m": False})
        assert {agent.id: agent.alive for agent in site.agents} == {"c": True, "n": True}
        assert site.delete_agent("m")
        assert (alive(lab, site), unlisted(lab, site)) == ({"c", "n"}, {})


def test_a_ping_is_judged_by_what_was_received(lab, site, threads):
    lab.add_chassis("c")
    settle(lab, site.agents)
    with site.agents.read():
        ping = threads.start(lambda: site.ping(wait=True, timeout=2))
        until(lambda: select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 1)
        lab.set_nb_cfg(1)
        lab.ack("c")
        assert ping.result(PATIENCE).unanswered == ()


def test_a_site_pings_when_nobody_else_does():
    with Sandbox(northd=True) as lab:
        lab.start_controller("survivor")
        lab.start_controller("victim").kill()
        start = time.monotonic()
        with ovn.connect(lab.sb, lab.nb, down_after=2) as site:
            until(lambda: site.status().nb_cfg)
            assert time.monotonic() - start >= 1
            until(lambda: not site.agents["victim"].alive)
            assert site.agents["survivor"].alive


def test_a_site_leaves_the_pings_to_whoever_sends_them():
    with Sandbox(northd=True) as lab, ovn.connect(lab.sb, lab.nb, down_after=4) as site:
        start, nb_cfg = time.monotonic(), 0
        while time.monotonic() - start < 2.5:
            set_northbound_counter(lab, nb_cfg := nb_cfg + 1)
            until(lambda nb_cfg=nb_cfg: site.status().nb_cfg == nb_cfg)
            until(lambda: site.status().unpinged_for > 0.2)
        assert select(lab, "NB_Global", "nb")[0]["external_ids"] == ["map", []]


def test_the_status_tells_how_long_nobody_has_pinged(lab):
    lab.add_chassis("c", heartbeat=time.time() - 600)
    with ovn.connect(lab.sb, lab.nb, down_after=1, ping_every=None) as site:
        assert site.status().unpinged_for == pytest.approx(600, abs=PATIENCE)
        lab.set_nb_cfg(1)
        until(lambda: site.status().unpinged_for < PATIENCE)
        until(lambda: site.status().unpinged_for > 1.5)
    assert select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 0


def test_the_status_names_the_table_in_which_answers_are_switched_off(lab, site):
    switch_answers_off(lab)
    assert "NB_Global has options:" in until(lambda: site.status().problem)
