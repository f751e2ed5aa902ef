import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rwcache import AgentType
from rwcache.ovn.sandbox import Sandbox, SandboxError, _programs
from tests.functional.helpers import METADATA_COUNTER, external_ids, select
from tests.support import environment, until

OWNER = """
import signal, sys
from rwcache.ovn.sandbox import Sandbox
signal.signal(signal.SIGINT, signal.default_int_handler)
lab = Sandbox(northd=True)
lab.daemons["nb"].pause()
print(lab.directory, *(daemon.pid for daemon in lab.daemons.values()), flush=True)
sys.stdin.read()
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes() != b""
    except OSError:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_daemons_end_however_their_owner_does(number):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], env=environment(), text=True, **pipes
    ) as owner:
        directory, *pids = owner.stdout.readline().split()
        assert len(pids) == 3
        assert all(map(is_running, pids))
        owner.send_signal(number)
    until(lambda: not any(map(is_running, pids)) and not Path(directory).exists())


def test_a_failed_transaction_changes_nothing(lab):
    lab.add_chassis("c")
    with pytest.raises(SandboxError, match="constraint violation"), lab.transaction() as changes:
        changes.add_chassis("other")
        changes.add_chassis("c")
    with pytest.raises(TypeError, match="unknown chassis setting 'hostname'"):
        lab.add_chassis("other", hostname="h")
    assert [row["name"] for row in select(lab, "Chassis")] == ["c"]


def test_an_update_keeps_the_options_that_it_does_not_name(lab, site):
    lab.add_chassis("c", gateway=True, zones=["z1"])
    lab.update_chassis("c", zones=["z2"])
    assert until(lambda: site.agents.find(availability_zone="z2"))[0].type.name == "GATEWAY"


def test_a_missing_program_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(_programs, "_PROGRAM_FOLDERS", ())
    with pytest.raises(SandboxError, match=r"cannot find ovsdb-server: install .* ovn-central"):
        Sandbox()


def private_row(lab):
    return next(iter(select(lab, "Chassis_Private")), None)


def test_a_simulated_agent_answers_late_and_can_be_killed(lab):
    lab.add_chassis("c")
    agent = lab.start_agent("c", "m", delay=0.5)
    lab.start_agent("c", "c", type=AgentType.CONTROLLER)
    asked = time.monotonic()
    lab.set_nb_cfg(1)
    until(lambda: external_ids(private_row(lab)).get(METADATA_COUNTER) == "1")
    assert time.monotonic() - asked >= 0.5
    agent.delay = 0
    agent.kill()
    lab.set_nb_cfg(2)
    until(lambda: private_row(lab)["nb_cfg"] == 2)
    assert external_ids(private_row(lab))[METADATA_COUNTER] == "1"


def test_a_simulated_restart_leaves_no_counter(lab):
    lab.set_nb_cfg(5)
    lab.add_chassis("c", vpn_id="v")
    before = private_row(lab)
    lab.restart_chassis("c")
    after = private_row(lab)
    assert (after["nb_cfg"], after["nb_cfg_timestamp"]) == (0, 0)
    assert external_ids(after) == {"neutron:ovn-vpnagent-id": "v"}
    assert (after["chassis"], after["_uuid"] != before["_uuid"]) == (before["chassis"], True)


def test_a_real_controller_carries_ports_and_gateways_through_a_restart():
    def bound():
        rows = select(lab, "Port_Binding")
        return {row["logical_port"] for row in rows if row["chassis"][0] == "uuid"}

    with Sandbox(northd=True) as lab:
        controller = lab.start_controller("hv", gateway=True, bridge_mappings="physnet1:br-ex")
        lab.start_agent("hv", "m")
        lab.add_port("vm", "hv")
        lab.add_router("r", ["hv"])
        assert bound() == {"vm", "cr-lrp-r"}
        before = private_row(lab)["_uuid"]
        controller.restart()
        until(lambda: external_ids(private_row(lab) or {"external_ids": ["map", []]}))
        assert private_row(lab)["_uuid"] != before
        assert external_ids(private_row(lab)) == {"neutron:ovn-metadata-id": "m"}
        until(lambda: bound() == {"vm", "cr-lrp-r"})
        with pytest.raises(SandboxError, match="no chassis 'nobody'"):
            lab.add_port("other", "nobody")


def test_ports_need_northd(lab):
    lab.add_chassis("c")
    with pytest.raises(SandboxError, match="northd=True"):
        lab.add_port("vm", "c")
