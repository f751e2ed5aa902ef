"""`rwcache check`, as a monitoring system sees it."""

import datetime
import os
import re
import shlex
import time

import pytest

from rwcache import __version__
from tests.functional.command import (
    INERT,
    NASTY,
    rwcache,
    set_last_ping,
    set_northbound_counter,
    switch_answers_off,
)
from tests.functional.helpers import delete_row, named, select, set_option
from tests.support import PATIENCE, until

STATES = ("OK", "WARNING", "CRITICAL", "UNKNOWN")
LINE = re.compile(r"OVN AGENTS (\w+) - [^|\n]+(\|( \w+=\d+(;[\d:]*){0,4})+)?\n")


@pytest.fixture
def lab(lab):
    lab.set_nb_cfg(5)
    set_northbound_counter(lab, 5)
    lab.add_chassis("gw", host="h1", gateway=True, zones=["z1"], metadata_id="meta")
    lab.add_chassis("hv", host="h2")
    lab.add_chassis("dead", host="node-1.example.test", nb_cfg=0, heartbeat=1)
    return lab


def check(lab, flags=""):
    done = rwcache("check", *shlex.split(flags), OVN_SB_DB=lab.sb, OVN_NB_DB=lab.nb)
    assert LINE.fullmatch(done.stdout)[1] == STATES[done.returncode]
    assert "Traceback" not in done.stderr
    return STATES[done.returncode], done.stdout


def test_the_line(lab):
    assert check(lab)[1] == (
        "OVN AGENTS WARNING - node-1.example.test is down, and nothing running is known to depend "
        "on it; 1 of 4 agents down | agents=4;;1:;0 down=1;0;;0;4 northd_behind=0;;0;0\n"
    )
    done = rwcache("--sb", lab.sb, "check", "--zone", "z1")
    assert (done.returncode, done.stdout) == (
        0,
        "OVN AGENTS OK - 0 of 2 agents down | agents=2;;1:;0 down=0;0;;0;2\n",
    )


@pytest.mark.parametrize(
    ("flags", "state", "words"),
    [
        ("--host NODE-1 -c 0", "CRITICAL", "1 of 1 agent down"),
        ("--type neutron", "CRITICAL", "no agent matches"),
        ("--type neutron --min-agents 0", "OK", "0 of 0"),
        ("--host h1 --host h3", "CRITICAL", "no agent matches --host 'h3'"),
        ("--host h1 --min-agents 3", "CRITICAL", "at least 3"),
        ("--critical 1", "WARNING", "down=1;0;1;"),
        ("--warning 0", "WARNING", "down=1;0;;"),
        ("--warning 25% --critical 2", "OK", "down=1;1;2;"),
        ("--critical 24.9%", "CRITICAL", "down=1;0;0;"),
        ("--warning 2 --critical 1", "UNKNOWN", "above --critical"),
        ("--critical many", "UNKNOWN", "a number of agents"),
        ("-w 1 -c 50% -t 20", "OK", "down=1;1;2;"),
        ("-H h2 -w 0:1 -c ~:3", "OK", "down=0;1;3;"),
        ("-c 5:", "UNKNOWN", "a number of agents"),
        ("--host H2", "OK", "0 of 1 agent down; --host 'H2' matched h2 |"),
        ("--nonsense", "UNKNOWN", "unrecognized"),
        ("--sb nonsense", "UNKNOWN", "malformed remote"),
    ],
)
def test_filters_and_thresholds(lab, flags, state, words):
    found, line = check(lab, flags)
    assert (found, words in line) == (state, True), line


def test_bad_usage_is_unknown_and_a_dead_database_is_critical(lab):
    assert rwcache("--timeout", "soon", "check").returncode == 3
    assert rwcache("check").returncode == 2  # a local server takes its socket with it
    for name in ("nb", "sb"):
        lab.daemons[name].kill()
        state, line = check(lab, "--host h1")
        assert (state, f"{name}.sock" in line) == ("CRITICAL", True)


def test_a_dead_metadata_agent_beside_a_neutron_agent_is_a_warning(lab):
    stuck = {"neutron:ovn-metadata-sb-cfg": "1"}
    lab.update_chassis("gw", neutron_agent_id="qos", external_ids=stuck)
    state, line = check(lab, "--host h1 -t 8")
    assert (state, "h1 has a metadata agent that is down" in line) == ("WARNING", True), line
    assert "meta (metadata) is down" in rwcache("show", "h1", "--sb", lab.sb, "-t1").stdout
    rwcache("delete", "meta", "--sb", lab.sb)
    assert check(lab, "--host h1")[0] == "OK"


def test_an_agent_whose_old_answer_landed_last_gets_a_fresh_ping(lab, threads):
    lab.update_chassis("gw", external_ids={"neutron:ovn-metadata-sb-cfg": "2"})
    lab.update_chassis("hv", heartbeat=time.time() - 20)
    lab.update_chassis("gw", heartbeat=time.time() - 20)
    set_last_ping(lab, str(datetime.datetime.now(datetime.UTC)))
    assert "1 of those may only be late: try --ping" in check(lab, "--host h1")[1]
    assert select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 5
    verdict = threads.start(check, lab, "--host h1 --ping --northd-wait 20")
    until(lambda: select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 6, "the ping")
    with lab.transaction() as changes:
        changes.set_nb_cfg(6)
        changes.ack("gw", "hv")
    assert verdict.result()[0] == "OK"


def test_no_recent_ping_is_a_warning_whatever_a_bad_clock_says(lab):
    lab.update_chassis("gw", heartbeat=time.time() - 100)
    lab.update_chassis("hv", heartbeat=time.time() + 86400)
    state, line = check(lab, "--host h1")
    assert (state, "no recent ping" in line) == ("WARNING", True)
    assert check(lab, "--host h1 --down-after 1000")[0] == "OK"
    lab.update_chassis("hv", heartbeat=time.time() + 60)  # our own clock may be a little slow
    assert check(lab, "--host h1")[0] == "OK"


def test_a_northd_that_stays_behind_is_critical(lab):
    state, line = check(lab, "--host h1 --ping --northd-wait 0.3")
    assert (state, "ovn-northd is behind by 1 ping" in line) == ("CRITICAL", True)
    assert "northd_behind=1;" in line
    state, line = check(lab, "--host h1 -t 4")
    assert (state, "too short for --northd-wait" in line) == ("WARNING", True)


def test_a_northd_that_catches_up_is_fine(lab, threads):
    verdict = threads.start(check, lab, "--host h1 --ping --northd-wait 30")
    until(lambda: select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 6, "the ping")
    with lab.transaction() as changes:
        changes.set_nb_cfg(6)
        changes.ack("gw", "hv")
    assert verdict.result()[0] == "OK"


def test_losing_the_northbound_database_does_not_clear_northd(lab, threads):
    verdict = threads.start(check, lab, "--host h1 --ping --northd-wait 30 --timeout 8")
    until(lambda: select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 6, "the ping")
    lab.daemons["nb"].kill()
    assert verdict.result()[0] == "CRITICAL"


def test_switched_off_answers_blame_only_the_agents_that_were_silent_before(lab):
    switch_answers_off(lab)
    for name in ("gw", "hv"):
        lab.update_chassis(name, heartbeat=1)
    lab.set_nb_cfg(9)
    state, line = check(lab, "-c 1")
    assert (state, "enable_chassis_nb_cfg_update" in line) == ("WARNING", True)
    assert "node-1.example.test is down" in line
    lab.transact(delete_row("Chassis", "hv"))
    assert check(lab, "-c 1")[0] == "CRITICAL"


def test_a_host_name_cannot_forge_a_line_or_performance_data(lab):
    lab.update_chassis("dead", host=f"{NASTY}|down=0")
    assert rf"{INERT}\x7cdown=0" in check(lab)[1]


def test_the_version_and_the_reasons(lab):
    assert rwcache("check", "-V").stdout == f"rwcache {__version__}\n"
    _, detail = rwcache("check", "-v", "--sb", lab.sb).stdout.splitlines()
    assert re.match(
        r"node-1.example.test is down, .* \(controller: it has missed 5 pings; ", detail
    )


def test_a_frozen_database_gets_a_verdict(lab, threads):
    verdict = threads.start(check, lab, "--ping --northd-wait 1000 -t 6")
    until(lambda: select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 6, "the ping")
    lab.daemons["sb"].pause()
    assert verdict.result(PATIENCE)[0] == "CRITICAL"  # northd is behind, as far as it can see
    state, line = check(lab, "-t 4")
    assert (state, lab.sb in line) == ("CRITICAL", True)


def test_a_step_that_overruns_the_time_limit_ends_the_check(lab, tmp_path):
    os.mkfifo(tmp_path / "stuck.ini")  # as a file on a dead NFS server
    state, line = check(lab, f"-t 1 --config-file {tmp_path}/stuck.ini")
    assert (state, "no verdict within 1 s" in line) == ("UNKNOWN", True)


def test_a_remote_chassis_is_not_judged(lab):
    set_option(lab, "dead", "is-remote", "true")
    assert "OK - 0 of 3 agents down |" in check(lab)[1]


def test_leftover_rows_and_shared_host_names_are_a_warning(lab):
    lab.remove_chassis("dead")
    for name in ("old", "far", "switch", "marked-switch"):
        lab.add_chassis(name, host="h3" if name == "old" else "h1")
        lab.transact(delete_row("Chassis_Private", name))
    set_option(lab, "far", "is-remote", "true")
    set_option(lab, "marked-switch", "is-vtep", "true")
    row = {"vtep_logical_switches": "ls0"}
    lab.transact({"op": "update", "table": "Chassis", "where": named("switch"), "row": row})
    lab.add_chassis("twin", host="h2")
    state, line = check(lab)
    assert (state, line.partition(" - ")[2].partition(" | ")[0].split("; ")) == (
        "WARNING",
        [
            "h3 has a chassis without a private row, and nothing running is known to depend on it",
            "several chassis have the host name h2",
            "0 of 4 agents down",
        ],
    )
    assert check(lab, "--host h1")[0] == "OK"
    assert "h3 has a chassis without" in check(lab, "--host h3")[1]
