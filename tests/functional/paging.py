"""Real controllers, Prometheus and Alertmanager, with every timer at its default.

Each test takes about eight minutes, so the file is named for pytest to leave out:
pytest -rP tests/functional/paging.py
"""

import contextlib
import datetime
import time

import pytest

from rwcache.ovn.sandbox import Sandbox
from tests.functional.command import rwcache
from tests.functional.monitoring import monitoring

pytestmark = pytest.mark.timeout(1500)

HOSTS = [f"compute-{number}" for number in range(1, 5)]
FIRING = 'ALERTS{alertstate="firing"}'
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
def cloud():
    with Sandbox(northd=True) as lab:
        controllers = []
        for number, host in enumerate(HOSTS):
            name = f"chassis-{number}"
            controllers.append(lab.start_controller(name, host=host, external_ids=SLOW_START))
            lab.start_agent(name, f"metadata-{number}", delay=10 - 3 * number)
            lab.add_port(f"vm-{number}", name)
        with monitoring("--ping", "--sb", lab.sb, "--nb", lab.nb) as watch:
            # Before that, even an agent without a counter would be close enough to count as up.
            assert wait_for(lambda: watch.ask("ovn_nb_cfg >= 3"), 240)
            assert wait_for(lambda: len(watch.ask("ovn:agent_up == 1")) == 2 * len(HOSTS), 60)
            yield lab, controllers, watch


def the_only_page(watch, killed_at):
    """Return its labels. Alertmanager also tells of an alert's end, which is no page."""
    ((paged_at, (alert,)),) = [n for n in watch.notifications if n[1][0]["status"] == "firing"]
    assert len(watch.ask(f"count_over_time({FIRING}[1h])")) == 1
    fired_at = datetime.datetime.fromisoformat(alert["startsAt"]).timestamp()
    print(f"\nfired after {fired_at - killed_at:.0f} s, paged after {paged_at - killed_at:.0f} s")
    return alert["labels"]


def test_restarts_page_nobody_and_a_death_pages_once_within_four_minutes():
    with cloud() as (_, controllers, watch):
        for controller in controllers:
            controller.restart()
            assert not wait_for(lambda: watch.notifications, 20)
        assert not wait_for(lambda: watch.notifications, 60)
        controllers[0].kill()
        killed_at = time.time()
        assert wait_for(lambda: watch.notifications, 240)
        # Long enough for Alertmanager to tell of any alert that joins the group.
        assert not wait_for(lambda: watch.notifications[1:], 90)
        labels = the_only_page(watch, killed_at)
    assert (labels["alertname"], labels["host"]) == ("OvnAgentDown", HOSTS[0])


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
        assert wait_for(lambda: watch.notifications, 300)
        assert explanation in rwcache(*command, "--sb", lab.sb, "--nb", lab.nb).stdout
        lab.daemons[daemon].start()
        assert wait_for(lambda: not watch.ask("ALERTS"), 180)
        assert not wait_for(lambda: watch.ask(FIRING), 150)
        assert the_only_page(watch, killed_at)["alertname"] == expected
