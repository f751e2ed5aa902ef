"""A week of ordinary work, with real controllers and Prometheus, must page nobody.

The timers are five times shorter than their defaults, and each state lasts long enough to page.
That takes about eight minutes, so the file is named for pytest to leave out:
pytest -rP -n 2 tests/functional/ordinary_week.py
"""

import contextlib
import time

import pytest

from rwcache.ovn.sandbox import Sandbox
from tests.functional.command import rwcache
from tests.functional.monitoring import monitoring
from tests.functional.neutron_rows import Cloud
from tests.functional.paging import FIRING, PAGING, wait_for
from tests.support import until

pytestmark = pytest.mark.timeout(1800)

SPEED = 5
DOWN_AFTER = 75 // SPEED
TO_PAGE = 40  # seconds in which trouble that the database shows at once would page
TO_NOTICE = 35  # seconds more for an agent that has only fallen silent
COMPUTES = ("compute-1", "compute-2", "compute-3")


class Week:
    def __init__(self, cloud, watch, flags):
        self.cloud = cloud
        self.watch = watch
        self._flags = flags

    def run(self, *arguments):
        return rwcache(*arguments, *self._flags)

    def stays_quiet(self, after, seconds=TO_PAGE):
        """Neither the alerts nor `check` may be critical, from now until that time has passed."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            done = self.run("check")
            assert done.returncode in (0, 1), (after, done.stdout)
            assert self.watch.ask(PAGING) == [], after
            time.sleep(2)
        print(f"{after}: {done.stdout.partition('|')[0]} {sorted(self.alerts())}")

    def alerts(self):
        found = self.watch.ask(FIRING)
        return {(each["alertname"], each["severity"], each.get("host")) for each in found}

    def pages(self):
        """All that there have been."""
        found = self.watch.ask(f"count_over_time({PAGING}[1h])")
        return [(each["alertname"], each.get("host")) for each in found]

    def ends_all_clear(self):
        assert wait_for(lambda: not self.alerts(), 120), self.alerts()
        done = self.run("check")
        assert done.returncode == 0, done.stdout


@pytest.fixture
def week():
    with Sandbox(northd=True) as lab:
        cloud = Cloud(lab)
        for host in COMPUTES:
            cloud.add_host(host, bridge_mappings="physnet1:br-ex")
        cloud.add_host("net-1", gateway=True, bridge_mappings="physnet1:br-ex,sriov:br-sriov")
        cloud.add_router("net-1")
        flags = ("--sb", lab.sb, "--nb", lab.nb, "--down-after", str(DOWN_AFTER))
        with monitoring("--ping", *flags, speed=SPEED) as watch:
            assert wait_for(lambda: watch.ask("ovn_nb_cfg >= 3"), 120)
            yield Week(cloud, watch, flags)


@contextlib.contextmanager
def switched_off(host):
    """A clean shutdown. The metadata agent starts 45 s after the controller."""
    host.agent.kill()
    host.controller.stop()
    yield
    host.controller.start()
    time.sleep(45 / SPEED)
    host.agent.start()


def test_the_lives_of_vms_and_a_retired_host(week):
    cloud = week.cloud
    one, two, three = (cloud.hosts[name] for name in COMPUTES)
    plain, moved = cloud.boot(one), cloud.boot(one, subports=1)
    trunked = cloud.boot(two, subports=2)
    sriov = cloud.add_external_port("sriov", one, ["net-1"])
    unmapped = cloud.add_external_port("nowhere", two, [])
    week.stays_quiet("VMs are made")

    cloud.shut_off(plain)
    cloud.shut_off(trunked)
    cloud.migrate(moved, three)
    week.stays_quiet("two are shut off, and one migrates")

    cloud.shelve(trunked)
    cloud.take_off_its_host(sriov)
    week.stays_quiet("one is shelved")

    cloud.start(trunked, two)
    cloud.start(plain, two)
    cloud.reboot(two, away=30 / SPEED)
    time.sleep(DOWN_AFTER / SPEED)
    week.stays_quiet("a host reboots, and its VMs stay off", TO_PAGE + 10)
    assert ("OvnPortsDropped", "warning", two.name) in week.alerts()

    cloud.shelve(trunked)
    cloud.take_off_its_host(plain.port)  # deleted, and its owner keeps the port
    cloud.delete_ports(sriov, unmapped)
    week.stays_quiet("one of those is shelved, and the other deleted")
    week.ends_all_clear()
    assert week.pages() == []

    three.agent.kill()
    three.controller.kill()
    assert wait_for(week.pages, TO_NOTICE + TO_PAGE)
    cloud.start(moved, one)  # an evacuation
    assert wait_for(lambda: not week.watch.ask(PAGING), 120)
    week.stays_quiet("a host has crashed, and has been evacuated", 10)
    assert week.run("delete", three.chassis).returncode == 0
    week.stays_quiet("it is retired")

    cloud.delete(moved)
    cloud.delete(trunked)
    week.stays_quiet("the VMs are deleted")
    week.ends_all_clear()
    assert week.pages() == [("OvnAgentDown", three.name)]


def test_maintenance_an_upgrade_and_a_busy_northd(week):
    cloud = week.cloud
    one, two, three = (cloud.hosts[name] for name in COMPUTES)
    vms = [cloud.boot(one, subports=1), cloud.boot(two), cloud.boot(three)]
    cloud.shut_off(cloud.boot(one, subports=1))
    cloud.add_external_port("sriov", two, ["net-1"])
    unmapped = cloud.add_external_port("nowhere", two, [])

    cloud.migrate(vms[0], two)
    one.agent.kill()
    week.stays_quiet("a drained host's metadata agent is stopped", TO_NOTICE + TO_PAGE)
    assert ("OvnAgentDown", "warning", one.name) in week.alerts()
    with switched_off(one):
        week.stays_quiet("the host is switched off", TO_PAGE + 40)
        assert ("OvnAgentGone", "warning", one.name) in week.alerts()
    week.stays_quiet("it is back")
    cloud.migrate(vms[0], one)

    for name in ("nb", "sb", "northd"):
        cloud.lab.daemons[name].restart()
    week.watch.exporter.kill()
    week.watch.exporter.start()
    for host in cloud.hosts.values():
        cloud.upgrade(host)
        week.stays_quiet(f"{host.name} is upgraded", 5)
    cloud.join_ha_group(unmapped, "net-1")  # as Neutron does for a gateway that registers
    week.stays_quiet("the upgrade is over")
    assert ("OvnExternalPortUnmapped", "warning", "net-1") in week.alerts()
    cloud.delete_ports(unmapped)

    with cloud.busy_northd(seconds_a_round=6):
        until(lambda: week.watch.ask("ovn_northd_pings_behind > 0"), "northd to fall behind")
        week.stays_quiet("northd is busy", 3 * TO_PAGE)
    week.ends_all_clear()
    assert week.pages() == []
