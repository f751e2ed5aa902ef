"""Each subcommand, as a subprocess."""

import csv
import json
import shlex
from pathlib import Path

import pytest

from tests.functional.command import (
    INERT,
    NASTY,
    announced,
    read_until,
    running,
    rwcache,
    set_northbound_counter,
    switch_answers_off,
)
from tests.functional.helpers import select, tls_server


@pytest.fixture
def lab(lab):
    lab.set_nb_cfg(5)
    lab.add_chassis("gw", host="h1", gateway=True, zones=["z1"], metadata_id="meta")
    lab.add_chassis("dead", host="h2", nb_cfg=0, heartbeat=1)
    return lab


def test_agents_as_a_table(lab):
    done = rwcache("agents", OVN_SB_DB=lab.sb, OVN_NB_DB=f"unix:{lab.directory}/unused")
    assert (done.returncode, done.stderr) == (0, "")
    assert [line.split()[:5] for line in done.stdout.splitlines()[1:]] == [
        ["gw", "gateway", "h1", "z1", "alive"],
        ["meta", "metadata", "h1", "z1", "alive"],
        ["dead", "controller", "h2", "-", "DOWN"],
    ]


@pytest.mark.parametrize(
    ("flags", "ids", "status"),
    [
        ("--check", "gw meta dead", 1),
        ("--check --host h1", "gw meta", 0),
        ("--type metadata --type 'OVN Controller agent'", "meta dead", 0),
        ("--zone z1 --type gateway", "gw", 0),
        ("--down", "dead", 0),
        ("--alive --check", "gw meta", 1),
        ("--down --check --host h1", "", 0),
        ("--check --host nowhere", "", 1),
        ("--check --host h1 --host nowhere", "gw meta", 1),
        ("--check --zone z1 --zone nowhere", "gw meta", 1),
        ("--check --type neutron", "", 1),
        ("--check --host h2 --zone z1", "", 1),
        ("--host nowhere", "", 0),
    ],
)
def test_filters_and_check(lab, site, flags, ids, status):
    done = rwcache("--sb", lab.sb, "agents", "--format", "json", *shlex.split(flags))
    expected = [site.agents[key].as_dict() for key in ids.split()]
    for fields in expected:
        fields["heartbeat_timestamp"] = fields["heartbeat_timestamp"].isoformat()
    assert (json.loads(done.stdout), done.returncode) == (expected, status)


@pytest.mark.parametrize(
    ("typed", "ids"),
    [
        ("node-1", "long other"),
        ("NODE-1.Example.Test.", "long"),
        ("node-1.third.test", ""),
        ("node", ""),
        ("", ""),
        ("node-2", "short"),
        (" Node-2 ", "short longer"),
        ("h2.example.test", "dead"),
    ],
)
def test_a_host_is_found_by_the_name_that_people_type(lab, typed, ids):
    hosts = ("node-1.example.test", "node-1.other.test", "node-2", "node-2.example.test")
    for name, host in zip(("long", "other", "short", "longer"), hosts, strict=True):
        lab.add_chassis(name, host=host, nb_cfg=0, heartbeat=1)
    done = rwcache("agents", "--sb", lab.sb, "--check", "--format=json", "--host", typed)
    assert ([agent["id"] for agent in json.loads(done.stdout)], done.returncode) == (ids.split(), 1)


def test_the_long_listing(lab):
    lab.update_chassis("dead", nb_cfg=2, bridge_mappings="physnet1:br-ex")
    lab.update_chassis("gw", nb_cfg=7)
    shown = {
        form: rwcache("agents", "--sb", lab.sb, "--long", "--format", form).stdout
        for form in ("table", "csv", "json")
    }
    assert shown["table"].split()[-4:] == ["2", "3", "dead", "physnet1:br-ex"]
    rows = csv.DictReader(shown["csv"].splitlines())
    assert [(row["nb_cfg"], row["pings_behind"]) for row in rows][::2] == [("7", "-2"), ("2", "3")]
    assert [agent["pings_behind"] for agent in json.loads(shown["json"])] == [-2, 0, 3]


def test_text_from_the_database_stays_text(lab):
    lab.add_chassis("odd", host=NASTY, external_ids={"neutron:description": " @cmd"})
    shown = {
        name: rwcache(
            "agents", "--sb", lab.sb, "--host", NASTY, "--format", name, FORCE_COLOR="1"
        ).stdout
        for name in ("table", "csv", "json")
    }
    assert all(text.replace("\n", "").isprintable() for text in shown.values())
    assert INERT in shown["table"]
    (row,) = csv.DictReader(shown["csv"].splitlines())
    assert (row["host"], row["description"]) == (f"'{INERT}", "' @cmd")
    assert json.loads(shown["json"])[0]["host"] == NASTY


def test_stale_liveness_is_pointed_out(lab):
    lab.update_chassis("gw", heartbeat=1)
    assert "no recent ping" in rwcache("agents", "--sb", lab.sb).stderr


def test_a_check_of_nothing_is_pointed_out(lab):
    assert "no agent matches" in rwcache("agents", "--sb", lab.sb, "--host=x", "--check").stderr


def test_ping(lab):
    remotes = {"OVN_SB_DB": lab.sb, "OVN_NB_DB": lab.nb}
    assert rwcache("ping", **remotes).stdout == "pinged: nb_cfg is 1\n"
    done = rwcache("ping", **remotes)
    assert (done.returncode, done.stdout) == (0, "somebody has just pinged: nb_cfg is 1\n")


def test_commands_that_ping_say_that_northd_is_behind(lab):
    remotes = {"OVN_SB_DB": lab.sb, "OVN_NB_DB": lab.nb}
    set_northbound_counter(lab, 6)
    done = rwcache("ping", "--wait", "--timeout=2", **remotes)
    assert (done.returncode, done.stdout) == (1, "not pinged: nb_cfg is 6\n")
    assert "ovn-northd is behind by 1 ping" in done.stderr
    assert "ovn-northd is behind" in rwcache("agents", "--ping", "--timeout=2", **remotes).stderr
    with running("watch", "--ping", "--down-after=2", **remotes) as watcher:
        read_until(watcher.stderr, "ovn-northd is behind by 1 ping")
        assert select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 6
        lab.set_nb_cfg(100)
        read_until(watcher.stderr, "caught up")


def test_commands_name_the_option_that_switches_answers_off(lab):
    remotes = {"OVN_SB_DB": lab.sb, "OVN_NB_DB": lab.nb}
    switch_answers_off(lab)
    lab.update_chassis("gw", nb_cfg=0)
    for words in ("agents", "agents --ping --timeout=2", "ping", "ping --wait --timeout=2"):
        complaint = rwcache(*words.split(), **remotes).stderr
        assert "enable_chassis_nb_cfg_update" in complaint
        assert "no answer from" not in complaint
    with running("watch", **remotes) as watcher:
        read_until(watcher.stderr, "enable_chassis_nb_cfg_update")


def test_deleting_a_controller_announces_every_agent_of_its_chassis(lab):
    assert rwcache("delete", "gw", "--sb", lab.sb).stdout == "deleted gw\n"
    assert sorted(announced(lab)) == ["gw", "meta"]


def test_delete(lab):
    done = rwcache("delete", "dead", "nobody", "--sb", lab.sb)
    assert (done.returncode, done.stdout) == (0, "deleted dead\nnobody was not there\n")
    assert [row["name"] for row in select(lab, "Chassis")] == ["gw"]


def test_delete_says_what_a_chassis_carries_and_can_rehearse(lab):
    lab.add_chassis("busy", host="node-1.example.test", metadata_id="busy-m", ports=["vm1", "vm2"])
    before = (lab.directory / "sb.db").read_bytes()
    done = rwcache("delete", "busy", "meta", "NODE-1", "--dry-run", "--force", "--sb", lab.sb)
    assert done.stdout == "would delete busy\nwould delete meta\nNODE-1 is not there\n"
    assert done.stderr.splitlines() == [
        "rwcache: busy carries 2 bound ports (vm1, vm2)",
        "rwcache: node-1.example.test is a host, and delete takes ids: "
        "busy (controller, alive), busy-m (metadata, alive)",
    ]
    assert (lab.directory / "sb.db").read_bytes() == before
    done = rwcache("delete", "h2", "busy", "--force", "--sb", lab.sb)
    assert (done.returncode, done.stdout) == (0, "h2 was not there\ndeleted busy\n")
    assert "ids: dead (controller, down)" in done.stderr
    assert "busy carried 2 bound ports" in done.stderr


def test_vpn_agents_are_listed_and_go_with_their_chassis(lab):
    lab.update_chassis("gw", vpn_id="tunnel")
    done = rwcache("agents", "--type", "vpn", "--format", "json", "--sb", lab.sb)
    (agent,) = json.loads(done.stdout)
    assert (agent["id"], agent["agent_type"], agent["alive"]) == ("tunnel", "VPN Agent", True)
    assert agent["binary"] == "neutron-ovn-vpn-agent"
    rwcache("delete", "gw", "--sb", lab.sb)
    assert sorted(announced(lab)) == ["gw", "meta", "tunnel"]


def test_watch(lab):
    def next_event():
        return watcher.stdout.readline().split(maxsplit=1)[1].strip()

    with running("watch", "--sb", lab.sb) as watcher:
        assert [next_event().split()[0] for _ in range(3)] == ["added"] * 3
        lab.ack("gw")
        lab.update_chassis("dead", host=NASTY)
        assert next_event() == f"changed   dead (controller on {INERT})"
        lab.daemons["sb"].kill()
        assert next_event() == "disconnected"
        lab.daemons["sb"].start()
        assert next_event() == "connected"


def test_sandbox_answers_pings_and_cleans_up():
    with running("sandbox", "--chassis", "2") as sandbox:
        remotes = dict(shlex.split(sandbox.stdout.readline())[1].split("=") for _ in range(2))
        done = rwcache("agents", "--ping", "--check", "--format", "csv", **remotes)
        assert (done.returncode, done.stderr, len(done.stdout.splitlines())) == (0, "", 5)
        with running("watch", "--format", "json", "--sb", remotes["OVN_SB_DB"]) as watcher:
            assert json.loads(watcher.stdout.readline())["agent"]["alive"]
    assert not Path(remotes["OVN_SB_DB"].removeprefix("unix:")).parent.exists()


def test_tls_flags(lab, tmp_path):
    remote, files, _ = tls_server(lab, tmp_path)
    flags = [f"--{name.replace('_', '-')}={path}" for name, path in files.items()]
    assert "gateway" in rwcache("agents", "--sb", remote, *flags).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "COMMAND"),
        ("agents", "OVN_SB_DB"),
        ("ping --sb {sb}", "OVN_NB_DB"),
        ("agents --sb {nb}", "not OVN_Southbound"),
        ("agents --sb {sb}\x1b.gone", "No such file"),
        ("agents --sb nonsense", "malformed remote"),
        ("agents --sb {sb} --timeout nan", "expected seconds"),
        ("agents --sb {sb} --type router", "choose from controller"),
        ("show nobody --sb {sb}", "no host, chassis or agent is called 'nobody'"),
        ("prune --sb {sb}", "--down-for"),
        ("prune --sb {sb} --down-for 7", "with a unit"),
        ("exporter --sb {sb} --listen localhost", "HOST:PORT"),
        ("exporter --sb {nb} --listen 0 --ping", "OVN_NB_DB"),
        ("sandbox --chassis -1", "expected 0 to"),
    ],
)
def test_an_error_is_one_line(lab, arguments, cause):
    done = rwcache(*arguments.format(sb=lab.sb, nb=lab.nb).split())
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in line
    assert line.isprintable()
