"""The rule of liveness, against Neutron's own agents beside real controllers."""

import contextlib
import queue

import pytest

from rwcache import ovn
from rwcache.ovn._connect import admin_of
from rwcache.ovn.sandbox import Sandbox
from tests.functional.command import rwcache
from tests.neutron.agents import Agents
from tests.neutron.release import VERSION
from tests.neutron.worker import worker
from tests.support import PATIENCE, until

pytestmark = pytest.mark.skipif(VERSION < (29,), reason="older agents have other methods")


@pytest.fixture
def lab():
    with Sandbox(northd=True) as sandbox:
        yield sandbox


@pytest.fixture
def agents(lab, monkeypatch):
    with contextlib.closing(Agents(lab, monkeypatch)) as started:
        yield started


def run(lab, *words):
    return rwcache(*words, OVN_SB_DB=lab.sb, OVN_NB_DB=lab.nb)


def unlisted(site):
    health = admin_of(site).health()
    return {key: health.is_alive(key) for key in health.unlisted}


@pytest.mark.parametrize("kind", ["metadata", "neutron"])
def test_answers_out_of_order_after_a_migration_take_nobody_down(lab, agents, neutron_agent, kind):
    events = queue.Queue()
    lab.start_controller("hv")
    agent_id = getattr(agents, f"start_{kind}")("hv")
    with worker(lab.sb, lab.nb) as driver, ovn.connect(lab.sb, lab.nb) as site:
        site.agents.subscribe(lambda event: event.kind == "went-down" and events.put(event))
        assert site.ping(wait=True, timeout=PATIENCE).unanswered == ()
        agents.delays = iter([2, 0, 0, 0, 0, 0, 0])
        for nb_cfg in range(2, 7):  # once for each port
            driver.nb_ovn.bump_nb_cfg().execute(check_error=True)
            until(lambda nb_cfg=nb_cfg: site.agents["hv"].nb_cfg == nb_cfg)
        until(lambda: site.agents[agent_id].nb_cfg == 2)
        assert all(agent.alive for agent in driver.cache)
        expires_at = site.agents[agent_id].expires_at
        done = run(lab, "check", "--ping")
        assert (done.returncode, "0 of 2 agents down" in done.stdout) == (0, True), done.stdout
        assert expires_at == float("inf")
    assert events.empty()


def test_a_check_that_pings_finds_a_dead_agent(lab, agents):
    lab.start_controller("hv")
    dead = agents.start_metadata("hv")
    agents.kill(dead)
    with ovn.connect(lab.sb, lab.nb, down_after=1) as site:
        until(lambda: not site.agents[dead].alive)
    done = run(lab, "check", "--ping", "--timeout=4", "--down-after=2", "--verbose")
    assert done.returncode == 1, done.stdout  # a warning, since the host runs no port
    assert (
        "1 of 2 agents down" in done.stdout and "has a metadata agent that is down" in done.stdout
    )


def test_a_controllers_restart_revives_no_dead_agent_and_harms_no_live_one(lab, agents):
    controllers = [lab.start_controller(name) for name in ("sick", "well")]
    dead, live = agents.start_metadata("sick"), agents.start_metadata("well")
    agents.kill(dead)
    events = queue.Queue()
    with ovn.connect(lab.sb, lab.nb, down_after=3) as site:
        until(lambda: not site.agents[dead].alive)
        site.agents.subscribe(lambda event: event.agent.alive or events.put(event.agent.id))
        for controller in controllers:
            controller.restart()
        nb_cfg = site.status().nb_cfg
        until(lambda: live in site.agents and site.agents[live].nb_cfg > nb_cfg)
        until(lambda: len(site.agents) == 3)
        assert dead not in site.agents and unlisted(site) == {}
    assert set(events.queue) <= {dead}


def test_a_dead_metadata_agent_beside_a_neutron_agent_is_known(lab, agents, neutron_agent):
    lab.start_controller("hv")
    listed, hidden = agents.start_neutron("hv"), agents.start_metadata("hv")
    with worker(lab.sb, lab.nb) as driver, ovn.connect(lab.sb, lab.nb, down_after=2) as site:
        assert unlisted(site) == {hidden: True}
        agents.kill(hidden)
        until(lambda: unlisted(site) == {hidden: False})
        assert {a.id for a in site.agents.find(alive=True)} == {"hv", listed}
        assert {a.agent_id for a in driver.cache if a.alive} == {"hv", listed}
