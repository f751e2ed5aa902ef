"""Real controllers, Prometheus and Alertmanager, with every timer at its default.

Each test waits for up to twenty minutes, so the file is named for pytest to leave out:
pytest -rP -n 7 tests/functional/paging.py
"""

import contextlib
import time

import pytest
from oslo_concurrency import lockutils

from rwcache.ovn.sandbox import Sandbox, _programs
from tests.functional.browser import visit
from tests.functional.command import rwcache
from tests.functional.monitoring import monitoring

pytestmark = pytest.mark.timeout(1800)

HOSTS = [f"compute-{number}" for number in range(1, 5)]
FIRING = 'ALERTS{alertstate="firing"}'
PAGING = 'ALERTS{alertstate="firing",severity="critical"}'
LINGERING = 480  # seconds in which a page ends, once its cause has
SLOW_START = {"ovn-ofctrl-wait-before-clear": "8000"}


def wait_for(condition, seconds):
    """Return whether it came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(1)
    return True


@contextlib.contextmanager
def cloud(**timers):
    with contextlib.ExitStack() as turn, Sandbox(northd=True) as lab:
        # Several clouds can wait side by side, but would starve each other while they start.
        turn.enter_context(lockutils.lock("paging", external=True, lock_path=_programs.root()))
        controllers = {}
        for number, host in enumerate(HOSTS):
            name = f"chassis-{number}"
            controllers[host] = lab.start_controller(name, host=host, external_ids=SLOW_START)
            lab.start_agent(name, f"metadata-{number}", delay=10 - 3 * number)
            lab.add_port(f"vm-{number}", name)
        gateway = {"host": "net-1", "gateway": True, "bridge_mappings": "physnet1:br-ex"}
        controllers["net-1"] = lab.start_controller("gateway", **gateway)
        lab.add_router("edge", ["gateway"])
        with monitoring("--ping", "--sb", lab.sb, "--nb", lab.nb, **timers) as watch:
            turn.close()
            # Before that, even an agent without a counter would be close enough to count as up.
            assert wait_for(lambda: watch.ask("ovn_nb_cfg >= 2"), 240)
            assert wait_for(lambda: len(watch.ask("ovn_agent_up == 1")) == 2 * len(HOSTS) + 1, 60)
            yield lab, controllers, watch


def the_only_page(watch, killed_at):
    """Wait for Alertmanager to tell of its end, which is no page. Return the alert."""
    back_at = time.time()
    assert wait_for(lambda: watch.notifications[-1][1][0]["status"] == "resolved", LINGERING)
    assert not wait_for(lambda: watch.ask(FIRING), 60)
    (paged_at, (alert,)), (ended_at, _) = watch.notifications
    assert len(watch.ask(f"count_over_time({FIRING}[1h])")) == 1
    print(f"\npaged after {paged_at - killed_at:.0f} s: {alert['annotations']['summary']}")
    print(f"ended {ended_at - back_at:.0f} s after the cure")
    return alert


@pytest.mark.parametrize(
    ("host", "fault", "label", "stranded"),
    [
        ("compute-1", "kill", "compute-1", "1 port"),
        ("compute-2", "stop", "compute-2", "1 port"),
        ("net-1", "stop", "gateway", "1 router"),  # its router knows only the chassis's name
    ],
    ids=["killed", "stopped", "gateway"],
)
def test_restarts_page_nobody_and_an_outage_pages_once(host, fault, label, stranded):
    with cloud() as (_, controllers, watch):
        for controller in controllers.values():
            controller.restart()
            assert not wait_for(lambda: watch.notifications, 20)
        assert not wait_for(lambda: watch.notifications, 60)
        getattr(controllers[host], fault)()
        killed_at = time.time()
        assert wait_for(lambda: watch.notifications, 270)
        (row,) = visit(watch.status_page).rows
        assert host in " ".join(row)
        # Long enough for Alertmanager to tell of any alert that joins the group.
        assert not wait_for(lambda: watch.notifications[1:], 70)
        controllers[host].start()
        alert = the_only_page(watch, killed_at)
        assert visit(watch.status_page).headline == "All hosts are up"
    assert alert["labels"].items() >= {"alertname": "OvnAgentDown", "severity": "critical"}.items()
    assert alert["labels"]["host"] == label
    assert host in alert["annotations"]["summary"]
    assert alert["annotations"]["summary"].endswith(f"strands {stranded}")


def test_a_host_that_dies_while_the_exporter_crashes_every_minute_gives_one_page():
    """The exporter's page stands in for the host's, since no news lasts long enough for that."""
    with cloud(scrape_interval=15) as (_, controllers, watch):
        controllers["compute-1"].kill()
        killed_at = time.time()
        while time.time() < killed_at + 420:
            watch.exporter.kill()
            time.sleep(20)
            watch.exporter.start()
            time.sleep(40)
        assert watch.ask(PAGING)
        assert watch.ask('ovn_host_trouble{host="compute-1",kind="stranded"}')
        controllers["compute-1"].start()
        assert the_only_page(watch, killed_at)["labels"]["alertname"] == "OvnExporterDown"


@pytest.mark.parametrize(
    ("daemon", "expected", "command", "explanation"),
    [
        ("sb", "OvnDatabaseLost", ["check"], "sb.sock"),
        ("nb", "OvnNorthboundLost", ["check", "--ping"], "nb.sock"),
        ("northd", "OvnNorthdBehind", ["check", "--ping"], "ovn-northd is behind"),
    ],
    ids=["sb", "nb", "northd"],
)
def test_a_loss_in_the_control_plane_pages_once_and_blames_no_host(
    daemon, expected, command, explanation
):
    with cloud() as (lab, _, watch):
        lab.daemons[daemon].kill()
        killed_at = time.time()
        assert wait_for(lambda: watch.notifications, 330)
        assert explanation in rwcache(*command, "--sb", lab.sb, "--nb", lab.nb).stdout
        lab.daemons[daemon].start()
        assert the_only_page(watch, killed_at)["labels"]["alertname"] == expected
