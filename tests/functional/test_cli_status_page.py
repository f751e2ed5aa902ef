"""The exporter's status page in a real browser, and its probes."""

import contextlib
import re
import time
import urllib.error

import pytest

from rwcache.ovn.sandbox import Sandbox
from tests.functional.browser import visit
from tests.functional.command import INERT, NASTY, read_until, running
from tests.functional.monitoring import fetch
from tests.support import until

MARKUP = '<img src="x"><script>document.title="run"</script>&amp;'


@contextlib.contextmanager
def exporter(*flags):
    with running("exporter", "--listen", "0", "--no-ping", *flags) as process:
        yield read_until(process.stderr, r"status page (\S+)")[1]


def status(url):
    time.sleep(0.02)
    try:
        return 200, fetch(url)
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def test_the_page_shows_each_incident_and_keeps_names_as_text():
    with Sandbox(northd=True) as lab:
        for name in ("fine", "stopped", "retired"):
            lab.add_chassis(name)
        lab.add_chassis("gw", host=MARKUP + NASTY, gateway=True)
        lab.add_port("vm", "stopped")
        lab.add_router(MARKUP, ["gw"])
        with exporter("--sb", lab.sb, "--nb", lab.nb) as url:
            until(lambda: "All hosts are up" in status(url)[1])
            for name in ("gw", "stopped", "retired"):
                lab.remove_chassis(name)
            until(lambda: "3 hosts in trouble" in status(url)[1])
            page = visit(url)
    assert page.headline == "1 port and 1 router stranded on 2 hosts"
    assert [row[:3] for row in page.rows] == [
        ["gw", "stranded", f"(last on {MARKUP}{INERT}) has no chassis, and strands 1 router"],
        ["stopped", "stranded", "has no chassis, and strands 1 port"],
        ["retired", "gone", "has no chassis, and nothing running is known to depend on it"],
    ]
    assert "ovn-northd\nkeeping up" in page.text
    assert (page.tags & {"img", "script"}, page.addresses) == (set(), {"data:,", "metrics"})


def test_the_page_stays_short_when_very_many_hosts_are_down(lab):
    lab.set_nb_cfg(5)
    with lab.transaction() as changes:
        for number in range(300):
            changes.add_chassis(f"hv{number}", nb_cfg=0, heartbeat=1)
        changes.add_chassis("worst", nb_cfg=0, heartbeat=1, ports=map(str, range(100)))
    with exporter("--sb", lab.sb) as url:
        until(lambda: status(url + "readyz")[0] == 200)
        page = visit(url)
    assert (len(page.rows), page.rows[0][0]) == (200, "worst")
    assert page.rows[0][2:] == ["is down, and strands 100 ports", "1970-01-01 00:00:01"]
    assert "And 101 more hosts" in page.text


def test_the_page_judges_the_pings_by_the_latest_answers(lab):
    lab.add_chassis("hv", heartbeat=1)
    with exporter("--sb", lab.sb) as url:
        until(lambda: "Pings: not answered" in status(url)[1])
        lab.ack()
        until(lambda: re.search(r"\novn_agent_heartbeat\S+ \S+e\+09", status(url + "metrics")[1]))
        assert "All hosts are up" in status(url)[1]


@pytest.mark.parametrize("flags", [(), ("--nb",)])
def test_the_probes_and_the_page_through_an_outage(lab, flags):
    def is_out(url):
        return status(url + "readyz")[0] == 503 and "sb.sock" in status(url)[1]

    lab.add_chassis("hv")
    lab.daemons["sb"].kill()
    with exporter("--sb", lab.sb, *(f"{flag}={lab.nb}" for flag in flags)) as url:
        until(lambda: is_out(url))
        assert (status(url + "healthz"), status(url + "other")[0]) == ((200, "ok\n"), 404)
        lab.daemons["sb"].start()
        until(lambda: status(url + "readyz") == (200, "ok\n"))
        lab.daemons["sb"].kill()
        until(lambda: is_out(url))
        assert "This is how it was" in status(url)[1]
        assert not re.search(r"All hosts are up|\d+ of \d+ agent", status(url)[1])
