"""`rwcache prune`: what it takes, and above all what it leaves."""

import argparse
import contextlib
import datetime
import signal
import sys
import time

import pytest

from rwcache import ovn
from rwcache.cli import _values
from rwcache.ovn._admin.deleting import OutdatedError
from rwcache.ovn._admin.pruning import Pruner
from rwcache.ovn._connect import admin_of
from rwcache.ovn.sandbox import Sandbox
from tests.functional.command import (
    announced,
    read_until,
    rwcache,
    set_last_ping,
    set_northbound_counter,
    started,
    switch_answers_off,
)
from tests.functional.helpers import (
    METADATA_COUNTER,
    chassis_uuid,
    delete_row,
    named,
    read_only_door,
    select,
    set_option,
    tls_server,
)
from tests.support import PATIENCE, until

DAY = 86400
OLD = {"nb_cfg": 10, "heartbeat": time.time() - 8 * DAY}
PRUNE = ("prune", "--down-for", "7d", "--timeout", "3")


def fill(lab):
    lab.set_nb_cfg(50)
    set_northbound_counter(lab, 50)
    lab.add_chassis("live", bridge_mappings="physnet1:br-ex")
    lab.add_chassis("old", host="h-old", metadata_id="old-meta", **OLD)
    return lab


@pytest.fixture
def lab(lab):
    return fill(lab)


def prune(lab, *flags):
    return rwcache(*PRUNE, *flags, OVN_SB_DB=lab.sb, OVN_NB_DB=lab.nb)


def names(lab, table="Chassis_Private"):
    return {row["name"] for row in select(lab, table)}


def listed(done):
    return [line.split()[0] for line in done.stdout.splitlines()[1:]]


def bind(lab, name, column="chassis"):
    """Move every port to this chassis."""
    row = {column: chassis_uuid(lab, name)}
    lab.transact({"op": "update", "table": "Port_Binding", "where": [], "row": row})


@contextlib.contextmanager
def between_listing_and_removal(lab):
    """The command is frozen during the block. Afterwards, the list has its status and stderr."""
    outcome = []
    command = (sys.executable, "-m", "rwcache", *PRUNE, "--yes", "--sb", lab.sb, "--nb", lab.nb)
    with started(*command) as process:
        read_until(process.stderr, "waiting")
        process.send_signal(signal.SIGSTOP)
        yield outcome
        process.send_signal(signal.SIGCONT)
        complaints = process.stderr.read()
        outcome += [process.wait(PATIENCE), complaints]


def test_without_yes_it_only_lists(lab):
    before = (lab.directory / "sb.db").read_bytes()
    done = prune(lab)
    (words,) = (line.split() for line in done.stdout.splitlines()[1:])
    assert (done.returncode, words[:2], words[4:]) == (
        0,
        ["old", "h-old"],
        ["40", "old", "old-meta"],
    )
    assert "--yes" in done.stderr
    assert (lab.directory / "sb.db").read_bytes() == before


def test_it_takes_only_what_has_surely_been_down_that_long(lab):
    def add(name, counter=None, **settings):
        if counter is not None:
            settings.update(metadata_id=f"{name}-meta", external_ids={METADATA_COUNTER: counter})
        lab.add_chassis(name, **OLD | settings)

    add("orphan")
    add("before-a-rebuild", "900", nb_cfg=900)
    add("recent", heartbeat=time.time() - 6 * DAY)
    add("slow-clock", nb_cfg=49)
    add("slow-clock-orphan", nb_cfg=50)
    add("never-answered", heartbeat=0)
    add("agent-answers", "49")
    add("agent-outlived", "30")
    add("agent-outlived-a-rebuild", "30", nb_cfg=900)
    add("agent-unreadable", "many")
    add("replaced-agent-answers", "50", neutron_agent_id="successor")
    add("only-agent-down", "10", nb_cfg=50, heartbeat=time.time())
    add("id-moved-from", metadata_id="moved")
    lab.add_chassis("id-moved-to", metadata_id="moved")
    add("lends-its-chassis")
    lab.add_chassis("borrower")
    lent = chassis_uuid(lab, "lends-its-chassis")
    add("remote")
    set_option(lab, "remote", "is-remote", "true")
    add("fast-clock", heartbeat=time.time() + DAY)
    add("vpn-answers", vpn_id="tunnel", external_ids={"neutron:ovn-vpnagent-sb-cfg": "50"})
    lab.transact(
        {
            "op": "update",
            "table": "Chassis_Private",
            "where": named("borrower"),
            "row": {"chassis": lent},
        },
        delete_row("Chassis", "orphan"),
        delete_row("Chassis", "slow-clock-orphan"),
    )
    privates, chassis = names(lab), names(lab, "Chassis")

    done = prune(lab, "--yes")

    gone = {"old", "orphan", "before-a-rebuild"}
    assert done.returncode == 0, done.stderr
    assert (names(lab), names(lab, "Chassis")) == (privates - gone, chassis - gone)
    assert set(announced(lab)) == gone | {"old-meta", "before-a-rebuild-meta"}
    assert set(done.stdout.splitlines()[-len(gone) :]) == {f"removed {name}" for name in gone}
    for name in (
        "never-answered",
        "fast-clock",
        "agent-answers",
        "only-agent-down-meta",
        "id-moved-from",
    ):
        assert f"keeping {name} " in done.stderr


FAULTS = {
    "ovn-northd is behind": lambda lab: set_northbound_counter(lab, 51),
    "enable_chassis_nb_cfg_update": switch_answers_off,
    "no recent ping": lambda lab: lab.update_chassis("live", heartbeat=time.time() - 100),
    "lost the Northbound": lambda lab: lab.daemons["nb"].kill(),
}


@pytest.mark.parametrize("cause", list(FAULTS)[:3])
def test_it_refuses_while_silence_proves_nothing(lab, cause):
    FAULTS[cause](lab)
    done = prune(lab, "--yes")
    assert (done.returncode, done.stdout, cause in done.stderr) == (1, "", True), done.stderr
    assert names(lab) == {"live", "old"}


@pytest.mark.parametrize("cause", [cause for cause in FAULTS if cause != "no recent ping"])
def test_it_stops_if_a_fault_arises_after_the_listing(lab, cause):
    with between_listing_and_removal(lab) as outcome:
        FAULTS[cause](lab)
    assert (outcome[0], cause in outcome[1]) == (1, True), outcome
    assert names(lab) == {"live", "old"}


def test_whatever_comes_back_after_the_listing_stays(lab):
    for name in ("answers", "agent-answers", "registers-anew", "gets-a-chassis", "gets-a-port"):
        lab.add_chassis(name, metadata_id=f"{name}-meta", **OLD)
    lab.transact(delete_row("Chassis", "gets-a-chassis"))
    with between_listing_and_removal(lab) as outcome:
        lab.ack("answers")
        # The registry shows these three as down still: only the server's comparison saves them.
        lab.update_chassis("agent-answers", external_ids={METADATA_COUNTER: "50"})
        lab.remove_chassis("registers-anew")
        lab.add_chassis("registers-anew", metadata_id="registers-anew-meta", **OLD)
        with lab.transaction() as changes:
            changes.add_chassis("gets-a-chassis")
            changes.operations.pop()  # its Chassis_Private is there already
        lab.add_chassis("neighbour", ports=["vm"])
        bind(lab, "gets-a-port")
    kept = {"live", "answers", "agent-answers", "registers-anew", "gets-a-chassis", "gets-a-port"}
    kept.add("neighbour")
    assert (outcome[0], outcome[1].count("has changed")) == (0, 5), outcome
    assert names(lab) == names(lab, "Chassis") == kept
    assert announced(lab) == ["old", "old-meta"]


def test_changes_that_do_not_matter_hold_nothing_up(lab):
    with between_listing_and_removal(lab) as outcome:
        row = {"options": ["map", [["e2e_timestamp", "1"]]]}
        lab.transact({"op": "update", "table": "SB_Global", "where": [], "row": row})
        set_option(lab, "old", "a-note", "for later")
    assert (outcome[0], names(lab)) == (0, {"live"}), outcome


def test_the_time_counts_from_when_the_chassis_went_down(lab):
    lab.update_chassis("old", heartbeat=time.time() - 3 * 3600)
    assert listed(prune(lab, "--down-after=7200", "--down-for=2h")) == []
    assert listed(prune(lab, "--down-after=7200", "--down-for=50m")) == ["old"]


@pytest.mark.parametrize("column", ["chassis", "additional_chassis"])
def test_the_server_refuses_a_removal_if_a_port_has_come_after_our_last_look(lab, column):
    lab.add_chassis("neighbour", ports=["vm"])
    with ovn.connect(lab.sb) as site:
        admin = admin_of(site)
        pruner = Pruner(admin, DAY, force=False)
        (candidate,), _ = pruner.choose(admin.health(), after_next_ping=False)
        removal = pruner.removal(candidate)
        bind(lab, "old", column)
        with pytest.raises(OutdatedError):
            admin.southbound.execute(removal)
    assert "old" in names(lab, "Chassis")


def test_a_controller_that_has_only_lost_the_database_keeps_its_port_and_router():
    def bound():
        return [row for row in select(lab, "Port_Binding") if row["chassis"][0] == "uuid"]

    with Sandbox(northd=True) as lab:
        controller = lab.start_controller("hv", gateway=True)
        lab.add_port("vm", "hv")
        lab.add_router("r", ["hv"])
        lab.update_controller("hv", {"ovn-remote": f"unix:{lab.directory}/nowhere"})
        until(lambda: controller.control("connection-status").startswith("not connected"))
        fill(lab)
        lab.update_chassis("hv", **OLD)
        done = prune(lab, "--yes")
        assert (done.returncode, names(lab), len(bound())) == (0, {"live", "hv"}, 2), done.stderr
        assert "carries 1 bound port (vm) and the last gateway of 1 router (r)" in done.stderr
        done = prune(lab, "--yes", "--force")
        assert (done.returncode, names(lab), bound()) == (0, {"live"}, []), done.stderr
        assert "hv carries 1 bound port" in done.stderr


def test_a_standby_gateway_goes_only_if_a_live_one_remains():
    with Sandbox(northd=True) as lab:
        fill(lab)
        for name in ("spare", "first", "second", "active"):
            lab.add_chassis(name, gateway=True, **OLD)
        lab.add_router("safe", ["live", "spare"])
        lab.add_router("lost", ["first", "second"])
        lab.add_router("undecided", ["active", "live"])
        done = prune(lab)
    assert listed(done) == ["old", "spare"]
    assert "second): it carries the last gateway of 1 router (lost)" in done.stderr
    assert "active): it carries the active gateway of 1 router (undecided)" in done.stderr


def test_a_host_that_reboots_after_a_week_without_pings_needs_force():
    def run(*flags):
        set_last_ping(lab, "")
        lab.update_chassis("live", heartbeat=OLD["heartbeat"])
        return prune(lab, *flags)

    with Sandbox(northd=True) as lab:
        lab.add_chassis("rebooting", heartbeat=OLD["heartbeat"])
        lab.start_controller("live")
        done = run("--ping")
        assert (listed(done), "keeping rebooting" in done.stderr) == ([], True), done.stderr
        assert "--force" in done.stderr
        done = run("--ping", "--yes")
        assert "only the last 2 pings" in done.stderr
        assert names(lab) == {"live", "rebooting"}
        assert prune(lab, "--yes", "--force").stdout.endswith("removed rebooting\n")


def test_a_dry_run_lists_what_one_more_ping_would_let_go(lab):
    lab.update_chassis("old", nb_cfg=49, metadata_id="old-meta")
    lab.add_chassis("older", **OLD | {"nb_cfg": 48})
    set_last_ping(lab, str(datetime.datetime.now(datetime.UTC)))  # so that ours are not sent
    assert listed(prune(lab)) == []
    assert listed(prune(lab, "--ping")) == ["older"]
    assert listed(prune(lab, "--ping", "--force")) == ["old", "older"]


def test_chassis_that_share_a_multicast_group_all_go_with_their_groups(lab):
    dead = [f"dead{number}" for number in range(5)]
    lab.add_chassis("busy", ports=[f"vm{number}" for number in range(1000)])
    datapath = select(lab, "Datapath_Binding")[0]["_uuid"]
    for name in dead:
        lab.add_chassis(name, **OLD | ({"heartbeat": time.time()} if name < "dead2" else {}))
    for name in (*dead, "live"):
        row = {"address": "239.0.0.1", "datapath": datapath, "chassis": chassis_uuid(lab, name)}
        lab.transact({"op": "insert", "table": "IGMP_Group", "row": row})
    for done in (prune(lab, "--yes"), rwcache("delete", *dead[:2], "--sb", lab.sb)):
        assert done.returncode == 0, done.stderr
    assert names(lab) == {"live", "busy"}
    assert [row["chassis"] for row in select(lab, "IGMP_Group")] == [chassis_uuid(lab, "live")]


def test_a_refusal_is_told_as_one(lab):
    done = prune(lab, "--yes", "--sb", read_only_door(lab))
    assert (done.returncode, names(lab)) == (2, {"live", "old"})
    assert "old was not removed: " in done.stderr
    assert "since this connection is read-only" in done.stderr
    assert "gone" not in done.stderr


def test_through_a_cluster_follower():
    with Sandbox(cluster=True) as lab:
        fill(lab)
        follower = next(name for name in ("sb1", "sb2") if name != lab.leader())
        done = prune(lab, "--yes", "--sb", lab.remote(follower), "--timeout", "5")
        assert (done.returncode, names(lab)) == (0, {"live"}), done.stderr


def test_over_tls_and_without_the_northbound_database(lab, tmp_path):
    remote, files, _ = tls_server(lab, tmp_path)
    flags = [f"--{name.replace('_', '-')}={path}" for name, path in files.items()]
    done = rwcache(*PRUNE, "--yes", "--sb", remote, *flags)
    assert (done.returncode, names(lab), "without --nb" in done.stderr) == (0, {"live"}, True)


@pytest.mark.parametrize("text", ["7d", "7D", " 7 days ", "1w", "168h", "6d 24h", "6.5d720min"])
def test_ways_to_write_a_week(text):
    assert _values.duration(text) == 7 * DAY


@pytest.mark.parametrize("text", ["", "7", "0d", "-7d", "7d3", "1M", "1mo", "1,5d", "infd"])
def test_a_time_that_could_be_misread_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError):
        _values.duration(text)
