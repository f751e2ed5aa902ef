"""Agents that take their time, restart or die, beside a real ovn-northd: who gets the blame?"""

import queue

import pytest

from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from tests.functional.command import rwcache, set_last_ping, set_northbound_counter
from tests.functional.helpers import METADATA_COUNTER, external_ids, select, settle
from tests.support import PATIENCE, until


@pytest.fixture
def lab():
    with Sandbox(northd=True) as sandbox:
        yield sandbox


def run(lab, *words):
    return rwcache(*words, OVN_SB_DB=lab.sb, OVN_NB_DB=lab.nb)


def row_of(lab, name):
    return next((row for row in select(lab, "Chassis_Private") if row["name"] == name), None)


def sync(lab, nb_cfg, name):
    """As `ovn-nbctl --wait=hv sync`, which knows nothing of Neutron's limit or its agents."""
    set_northbound_counter(lab, nb_cfg)
    until(lambda: row_of(lab, name)["nb_cfg"] == nb_cfg, "the controller's answer")


def test_a_restart_of_a_real_controller_takes_nobody_down(lab):
    events = queue.Queue()
    controller = lab.start_controller("hv")
    sync(lab, 50, "hv")
    lab.start_agent("hv", "m")
    with ovn.connect(lab.sb, lab.nb) as site:
        assert site.ping(wait=True, timeout=PATIENCE).unanswered == ()
        with site.agents.subscribe(events.put):
            controller.restart()
            until(lambda: "m" in site.agents and site.agents["m"].nb_cfg == 0)
            until(lambda: site.agents["hv"].nb_cfg == 51)
            lab.add_chassis("last")
            seen = [events.get(timeout=PATIENCE)]
            while seen[-1].agent.id != "last":
                seen.append(events.get(timeout=PATIENCE))
        assert [event for event in seen if not event.agent.alive] == []
    assert METADATA_COUNTER not in external_ids(row_of(lab, "hv"))
    done = run(lab, "check")
    assert (done.returncode, "still starting: the metadata agent on hv" in done.stdout) == (0, True)
    assert "m (metadata) is starting" in run(lab, "show", "hv").stdout


def test_a_check_waits_for_a_controller_that_is_starting(lab):
    lab.start_controller("other")
    sync(lab, 50, "other")
    lab.add_chassis("hv", metadata_id="m")
    lab.restart_chassis("hv")
    lab.start_agent("hv", "hv", type="OVN Controller agent", delay=3)
    done = run(lab, "check")
    assert done.returncode == 0, done.stdout


def test_an_agent_that_registers_and_never_answers_is_a_warning(lab):
    lab.start_controller("hv")
    sync(lab, 50, "hv")
    lab.start_agent("hv", "m").kill()
    done = run(lab, "check", "--ping", "-t", "5")
    assert (done.returncode, "no answer from the meta" in done.stdout) == (1, True), done.stdout


def test_pings_are_spaced_from_their_arrival(lab):
    """On first sight too: only the controllers' answers then tell when the last one came."""
    lab.start_controller("hv")
    lab.update_chassis("hv", metadata_id="m")
    lab.daemons["northd"].pause()
    with ovn.connect(lab.sb, lab.nb) as site:
        assert site.ping()
    set_last_ping(lab, "")  # as if northd had been away for long
    lab.daemons["northd"].resume()
    until(lambda: row_of(lab, "hv")["nb_cfg"] == 1)
    with ovn.connect(lab.sb, lab.nb) as site:
        assert (site.ping().sent, site.agents["m"].alive) == (False, True)
        lab.update_chassis("hv", metadata_id="m")
        settle(lab, site.agents)
        assert site.ping().sent


def test_periodic_pings_leave_slow_agents_alive_when_northd_resumes(lab):
    events = queue.Queue()
    lab.start_controller("hv")
    lab.update_chassis("hv", metadata_id="m")
    lab.daemons["northd"].pause()
    with ovn.connect(lab.sb, lab.nb, down_after=8, ping_every=0.05) as site:
        site.agents.subscribe(lambda event: event.kind == "went-down" and events.put(event))
        until(lambda: site.status().northd_behind)
        set_last_ping(lab, "")
        lab.start_agent("hv", "m", delay=0.5)
        lab.daemons["northd"].resume()
        until(lambda: site.agents["m"].nb_cfg >= 2)
    assert events.empty()


@pytest.mark.parametrize("flags", [(), ("--ping",)])
def test_a_check_waits_for_an_agent_that_two_syncs_have_left_behind(lab, flags):
    lab.start_controller("hv")
    lab.update_chassis("hv", metadata_id="m")
    lab.start_agent("hv", "m", delay=3)
    for nb_cfg in (1, 2):
        sync(lab, nb_cfg, "hv")
    done = run(lab, "check", *flags)
    assert (done.returncode, "0 of 2 agents down |" in done.stdout) == (0, True), done.stdout


def test_a_host_that_dies_just_after_a_ping_is_named(lab):
    lab.start_controller("survivor")
    victim = lab.start_controller("victim")
    with ovn.connect(lab.sb, lab.nb) as site:
        assert site.ping(wait=True, timeout=PATIENCE).unanswered == ()
    victim.kill()
    done = run(lab, "ping", "--wait", "--down-after=8", "--timeout=2")
    assert (done.returncode, done.stdout) == (1, "pinged: nb_cfg is 2\n"), done.stderr
    assert "no answer from victim;" in done.stderr
    done = run(lab, "check", "--ping", "-t", "4")
    assert "OK - 0 of 2 agents down; no answer from the controller agent on victim |" in done.stdout
