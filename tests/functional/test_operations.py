"""Pings, deletions and descriptions; and the life of real ovn-controllers."""

import contextlib
import datetime
import queue
import threading
import time

import pytest
from ovsdbapp.backend.ovs_idl import connection

from rwcache import ovn
from rwcache.ovn._site.commands import LAST_PING
from rwcache.ovn.sandbox import Sandbox
from tests.functional.command import set_last_ping, set_northbound_counter
from tests.functional.helpers import (
    application,
    delete_row,
    external_ids,
    named,
    outage,
    read_only_door,
    select,
    settle,
    side_door,
)
from tests.support import PATIENCE, until


def nb_cfg(lab):
    return select(lab, "NB_Global", "nb")[0]["nb_cfg"]


def forget_last_ping(lab, *sites):
    """Lift the limit on the rate of pings, and return once the sites know."""

    def knows(site):
        with site._pings._nb.lock:
            (row,) = site._pings._nb.idl.rows("NB_Global").values()
            return not row.external_ids[LAST_PING]

    set_last_ping(lab, "")
    until(lambda: all(map(knows, sites)))


def test_many_clients_ping_once(lab, threads):
    with contextlib.ExitStack() as stack:
        sites = [stack.enter_context(ovn.connect(lab.sb, lab.nb)) for _ in range(4)] * 2
        barrier = threading.Barrier(len(sites))
        for expected in range(1, 6):
            pings = [
                threads.start(lambda s: barrier.wait() * 0 or s.ping(), site) for site in sites
            ]
            assert sum(bool(ping.result(PATIENCE)) for ping in pings) == 1
            assert nb_cfg(lab) == expected
            forget_last_ping(lab, *sites)
            lab.set_nb_cfg(expected)
            settle(lab, *(site.agents for site in sites))


@pytest.mark.parametrize(
    ("age", "sent"), [(5, False), (40, True), (-5, False), (-9000, True), (None, True)]
)
def test_neutrons_last_ping_is_respected_unless_it_is_nonsense(lab, age, sent):
    now = datetime.datetime.now(datetime.UTC)
    set_last_ping(lab, "junk" if age is None else str(now - datetime.timedelta(seconds=age)))
    with ovn.connect(lab.sb, lab.nb) as site:
        assert site.ping() == ovn.PingResult(sent=sent, nb_cfg=int(sent))


def test_a_ping_can_wait_and_names_the_silent(lab, site, threads):
    lab.add_chassis("prompt", metadata_id="m")
    lab.add_chassis("silent")
    lab.set_nb_cfg(1)
    lab.ack("prompt")
    settle(lab, site.agents)
    assert site.ping(wait=True, timeout=0.1).unanswered == ("silent",)
    waiting = threads.start(lambda: site.ping(wait=True, timeout=10 * PATIENCE))
    lab.ack("silent")
    assert waiting.result(PATIENCE).unanswered == ()


def test_no_ping_follows_one_that_northd_has_not_passed_on():
    with Sandbox(northd=True) as lab, ovn.connect(lab.sb, lab.nb) as site:
        lab.add_chassis("c", metadata_id="m", heartbeat=1)
        assert (site.status().nb_cfg, site.status().northd_behind) == (0, 0)
        lab.daemons["northd"].pause()
        assert site.ping()
        for _ in range(3):
            forget_last_ping(lab, site)
            assert site.ping() == ovn.PingResult(sent=False, nb_cfg=1)
        assert (nb_cfg(lab), site.status().nb_cfg, site.status().northd_behind) == (1, 0, 1)
        until(lambda: len(site.agents.find(alive=True)) == 2)
        lab.daemons["northd"].resume()
        until(lambda: site.status().northd_behind == 0)
        # The agents have only now been asked. A second ping would leave them two behind.
        assert site.ping() == ovn.PingResult(sent=False, nb_cfg=1)
        with ovn.connect(lab.sb, lab.nb) as newcomer:
            lab.update_chassis("c", nb_cfg=1, heartbeat=time.time())
            settle(lab, newcomer.agents)
            assert not newcomer.ping()
        lab.ack("c")
        settle(lab, site.agents)
        assert site.ping() == ovn.PingResult(sent=True, nb_cfg=2)


def test_after_the_highest_number_comes_zero():
    highest = 2**63 - 1
    with Sandbox(northd=True) as lab:
        set_northbound_counter(lab, highest)
        until(lambda: select(lab, "SB_Global")[0]["nb_cfg"] == highest)
        lab.add_chassis("silent", heartbeat=1)
        lab.start_controller("real")
        with ovn.connect(lab.sb, lab.nb) as site:
            until(lambda: site.agents["real"].nb_cfg == highest)
            assert site.ping() == ovn.PingResult(sent=True, nb_cfg=0)
            until(lambda: site.status().nb_cfg == 0)
            assert site.status().northd_behind == 0
        with ovn.connect(lab.sb, lab.nb, down_after=1, ping_every=0.2) as site:
            until(lambda: 1 <= site.agents["real"].nb_cfg < highest)
            until(lambda: not site.agents["silent"].alive)


def test_a_refusal_is_told_in_plain_words(lab):
    lab.add_chassis("c")
    with ovn.connect(read_only_door(lab)) as site:
        with pytest.raises(ovn.OperationError, match=r"refused the change, since .* read-only"):
            site.delete_agent("c")


def test_a_ping_needs_the_northbound_database(lab):
    with ovn.connect(lab.sb) as site, pytest.raises(ovn.OperationError, match="pass nb"):
        site.ping()


def test_a_description_shows_at_once(lab, site):
    lab.add_chassis("c", metadata_id="m")
    settle(lab, site.agents)
    row = {"external_ids": ["map", [["neutron:description", "from Neutron's API"]]]}
    lab.transact({"op": "update", "table": "Chassis", "where": named("c"), "row": row})
    until(lambda: site.agents["c"].description == "from Neutron's API")
    for agent_id, text in (("m", "ours"), ("c", "é"), ("c", "")):
        site.set_description(agent_id, text)
        assert site.agents[agent_id].description == text
    assert external_ids(select(lab, "Chassis_Private")[0])["neutron:description-metadata"] == "ours"
    with pytest.raises(KeyError):
        site.set_description("nobody", "text")
    with pytest.raises(ValueError, match="cannot store"):
        site.set_description("c", "a\0b")


def test_deleting_a_python_agent_takes_only_its_keys(lab, site):
    lab.add_chassis("c", metadata_id="m", external_ids={"other": "kept"})
    settle(lab, site.agents)
    site.set_description("m", "text")
    assert site.delete_agent("m")
    assert [agent.id for agent in site.agents] == ["c"]
    assert external_ids(select(lab, "Chassis_Private")[0]) == {"other": "kept"}


@pytest.mark.parametrize("missing", [None, "Chassis", "Chassis_Private"])
def test_deleting_a_controller_leaves_no_row_and_can_be_repeated(lab, site, missing):
    lab.add_chassis("c", metadata_id="m")
    if missing:
        lab.transact(delete_row(missing, "c"))
    settle(lab, site.agents)
    assert (site.delete_agent("c"), site.delete_agent("c")) == (True, False)
    assert not any(select(lab, table) for table in ("Chassis", "Chassis_Private", "Encap"))
    assert (len(site.agents), external_ids(select(lab, "SB_Global")[0])) == (0, {})


def test_real_controllers_join_answer_die_return_and_leave():
    def expect(kind, agent_id):
        while (event := events.get(timeout=PATIENCE)).kind == "changed":
            pass
        assert (event.kind, event.agent.id) == (kind, agent_id)

    events = queue.Queue()
    with Sandbox(northd=True) as lab, ovn.connect(lab.sb, lab.nb, down_after=4) as site:
        site.agents.subscribe(events.put)
        victim = lab.start_controller("victim", host="h1", gateway=True, zones=["az1"])
        expect("added", "victim")
        leaver = lab.start_controller("leaver")
        expect("added", "leaver")
        assert site.ping(wait=True, timeout=PATIENCE) == ovn.PingResult(sent=True, nb_cfg=1)
        (agent,) = site.agents.find(type="OVN Controller Gateway agent", availability_zone="az1")
        assert (agent.host, agent.nb_cfg, agent.heartbeat_at is None) == ("h1", 1, False)
        leaver.stop()
        expect("removed", "leaver")
        victim.kill()
        with ovn.connect(lab.sb, lab.nb, down_after=1, ping_every=0.2):
            expect("went-down", "victim")
        victim.start()
        expect("came-up", "victim")


class Listener(connection.OvsdbIdl):
    """Hears announcements as a Neutron worker does."""

    def __init__(self, *args):
        super().__init__(*args)
        self.announced = queue.Queue()

    def notify(self, event, row, updates=None):
        # python-ovs 3.5.0 also notifies of the rows in _Server.
        if agent_id := getattr(row, "external_ids", {}).get("delete_agent"):
            self.announced.put(agent_id)


def test_deleting_a_controller_announces_every_agent_that_goes_with_it(lab, site):
    lab.add_chassis("c", metadata_id="replaced", neutron_agent_id="n")
    lab.add_chassis("copy", metadata_id="shared")
    lab.add_chassis("original", metadata_id="shared")
    settle(lab, site.agents)
    with application(lab.sb, "OVN_Southbound", "SB_Global", kind=Listener) as worker:
        for agent_id in ("c", "copy", "nobody"):
            site.delete_agent(agent_id)
        heard = [worker.idl.announced.get(timeout=PATIENCE) for _ in range(5)]
    assert heard == ["c", "n", "replaced", "copy", "nobody"]


def test_operations_work_on_an_applications_connections(lab):
    lab.add_chassis("c", metadata_id="m")
    with (
        application(lab.sb, "OVN_Southbound", "Chassis", "Chassis_Private", "SB_Global") as sb,
        application(lab.nb, "OVN_Northbound", "NB_Global") as nb,
        ovn.attach(sb, nb) as site,
    ):
        assert (bool(site.ping()), nb_cfg(lab), site.status().northd_behind) == (True, 1, 1)
        site.set_description("m", "text")
        assert site.agents["m"].description == "text"
        assert (site.delete_agent("m"), site.delete_agent("c")) == (True, True)
        assert (len(site.agents), select(lab, "Chassis")) == (0, [])


def test_an_operation_does_not_answer_from_stale_rows(lab, threads):
    with ovn.connect(side_door(lab)) as site:
        with outage(lab, lambda: site.status().connected):
            lab.add_chassis("c")
            deleting = threads.start(site.delete_agent, "c")
        assert deleting.result(PATIENCE)
        assert select(lab, "Chassis") == []


def test_northd_behind_is_unknown_without_the_northbound_database(lab, site):
    with ovn.connect(lab.sb) as alone:
        assert (alone.status().northd_behind, site.status().northd_behind) == (None, 0)
        assert (alone.status().nb_connected, site.status().nb_connected) == (None, True)
    lab.daemons["nb"].kill()
    until(lambda: site.status().northd_behind is None)
    assert (site.status().connected, site.status().nb_connected) == (True, False)
    lab.daemons["nb"].start()
    lab.daemons["sb"].kill()
    until(lambda: site.status().nb_connected and not site.status().connected)


def test_periodic_pings_stop_at_one_without_northd_and_say_so(lab, caplog):
    with ovn.connect(lab.sb, lab.nb, down_after=1, ping_every=0.05):
        until(lambda: "ovn-northd is behind" in caplog.text)
    assert (nb_cfg(lab), len(caplog.messages)) == (1, 1)


def test_after_a_jump_those_that_kept_up_get_time_to_answer(lab):
    events = queue.Queue()
    lab.set_nb_cfg(5)
    lab.add_chassis("dead", nb_cfg=1, heartbeat=1)
    for name in ("prompt", "silent"):
        lab.add_chassis(name, metadata_id=f"{name}-m", heartbeat=1)
    with ovn.connect(lab.sb, down_after=3) as site:
        site.agents.subscribe(events.put)
        start = time.time()
        lab.set_nb_cfg(9)
        lab.ack("prompt")
        news = (e for e in iter(lambda: events.get(timeout=PATIENCE), None) if e.kind != "changed")
        first = [next(news), next(news)]
        assert {(e.kind, e.agent.id) for e in first} == {
            ("went-down", "silent"),
            ("went-down", "silent-m"),
        }
        assert min(event.agent.expires_at for event in first) >= start + 3
        assert {agent.id for agent in site.agents.find(alive=True)} == {"prompt", "prompt-m"}


def test_a_counter_from_before_a_rebuild_proves_nothing(lab, site):
    def alive():
        settle(lab, site.agents)
        return {agent.id for agent in site.agents.find(alive=True)}

    lab.set_nb_cfg(9)
    lab.add_chassis("dead", metadata_id="dead-m", nb_cfg=2, heartbeat=1)
    lab.add_chassis("healthy", heartbeat=1)
    lab.add_chassis("silent", heartbeat=1)
    assert alive() == {"healthy", "silent"}
    assert site.ping(wait=True, timeout=0.1).unanswered == ("healthy", "silent")  # nb_cfg is 1
    lab.set_nb_cfg(1)
    lab.ack("healthy")
    assert alive() == {"healthy", "silent"}
    assert site.ping(wait=True, timeout=0.1).unanswered == ("silent",)
    with ovn.connect(lab.sb) as newcomer:
        assert [agent.id for agent in newcomer.agents.find(alive=True)] == ["healthy"]
    lab.set_nb_cfg(2)  # which meets the dead agents' old counter
    assert alive() == {"healthy", "silent"}
    lab.set_nb_cfg(3)
    lab.ack("dead", "healthy")
    assert alive() == {"healthy", "silent", "dead", "dead-m"}


@pytest.mark.parametrize("text", ["false", "False"])
def test_status_names_the_option_that_switches_answers_off(lab, site, text):
    def set_options(*pairs):
        row = {"options": ["map", pairs]}
        lab.transact({"op": "update", "table": "SB_Global", "where": [], "row": row})

    set_options(["enable_chassis_nb_cfg_update", text])
    until(lambda: site.status().answers_off)
    assert site.status().connected
    assert "enable_chassis_nb_cfg_update=false" in site.status().problem
    assert (bool(site.ping()), nb_cfg(lab)) == (False, 0)
    set_options(["enable_chassis_nb_cfg_update", "true"])
    until(lambda: not site.status().answers_off)
    assert (site.status().problem, bool(site.ping())) == ("", True)
