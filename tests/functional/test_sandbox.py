import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rwcache.ovn.sandbox import Sandbox, SandboxError, _programs
from tests.functional.helpers import select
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
