"""Incidents, and the pages that each must give, judged by `promtool test rules`.

Times are in minutes. An incident is what the exporters say during it, and all is well otherwise.
"""

import json
import math
import re
import shlex
from typing import NamedTuple

import pytest

from rwcache.ovn._rows import DELETED_CHASSIS
from tests.functional.monitoring import RULES, promtool

pytestmark = pytest.mark.timeout(300)  # the first test to need promtool downloads it

HOSTS = ("h1", "h2", "h3", "h4")
FIRING = 'ALERTS{alertstate="firing"}'


class Page(NamedTuple):
    """It fires once: at `by`, at `until` and between them. Two minutes later it has ended."""

    alert: str
    by: float
    until: float | None = None  # for ever
    host: str = ""


class Incident:
    """Each method lays one fault over those before it."""

    def __init__(self, *exporters):
        self._exporters = exporters or ("a",)
        self._faults = []
        self.pages = []

    @property
    def end(self):
        """By then, the slowest alert has had the time to fire."""
        return int(max(self._moments(), default=0)) + 11

    @property
    def steps(self):
        """Prometheus's default scrape interval, and a shorter one if that would see more."""
        return (60, 15) if any(moment % 1 for moment in self._moments()) else (60,)

    def gives(self, *pages):
        self.pages = pages
        return self

    def sets(self, name, value, start, end=math.inf, **labels):
        """Series that match the pattern `name` and these labels have this value, or None."""
        self._faults.append((name, value, start, end, labels))
        return self

    def dies(self, host, start, end=math.inf, **labels):
        """From `start`, its agents count as down."""
        return self.sets("ovn_agent_up", 0, start, end, host=host, **labels)

    def leaves(self, host, start, end=math.inf, **labels):
        return self.sets("ovn_agent_up", None, start, end, host=host, **labels)

    def no_pings(self, start, end=math.inf, **labels):
        return self.sets("ovn_nb_cfg", 0, start, end, **labels)

    def southbound_lost(self, start, end=math.inf, **labels):
        self.sets("rwcache_feed_connected", 0, start, end, **labels).no_pings(start, end, **labels)
        return self.sets("ovn_northd_pings_behind", None, start, end, **labels)

    def northbound_lost(self, start, end=math.inf, **labels):
        self.sets("rwcache_northbound_connected", 0, start, end, **labels)
        self.no_pings(start, end, **labels)
        return self.sets("ovn_northd_pings_behind", None, start, end, **labels)

    def northd_lost(self, start, end=math.inf):
        return self.sets("ovn_northd_pings_behind", 1, start, end).no_pings(start, end)

    def target_vanishes(self, start, end=math.inf, **labels):
        return self.sets(".*", None, start, end, **labels)

    def scrapes_fail(self, start, end=math.inf, **labels):
        return self.target_vanishes(start, end, **labels).sets("up", 0, start, end, **labels)

    def exporter_restarts(self, start):
        """One scrape fails, and the next finds it loading."""
        self.scrapes_fail(start, start + 0.5).target_vanishes(start + 0.5, start + 1)
        self.sets("up", 1, start + 0.5, start + 1)
        return self.sets("rwcache_feed_connected", 0, start + 0.5, start + 1)

    def series(self, step, target, end):
        for instance in self._exporters:
            for name, labels, usual in healthy():
                labels = {**target, "instance": instance, **labels}
                minutes = (second / 60 for second in range(0, end * 60 + 1, step))
                values = [self._value(name, labels, usual(minute), minute) for minute in minutes]
                text = " ".join("stale" if value is None else str(value) for value in values)
                yield {"series": name + selector(labels), "values": text}

    def _moments(self):
        return [moment for fault in self._faults for moment in fault[2:4] if moment < math.inf]

    def _value(self, name, labels, value, minute):
        for pattern, faulty, start, end, wanted in self._faults:
            if start <= minute < end and re.fullmatch(pattern, name):
                value = faulty if wanted.items() <= labels.items() else value
        return value


def healthy():
    for name in ("up", "rwcache_feed_connected", "rwcache_northbound_connected"):
        yield name, {}, lambda minute: 1
    for name in ("rwcache_feed_stale_seconds", "ovn_northd_pings_behind", "ovn_answers_off"):
        yield name, {}, lambda minute: 0
    yield "ovn_nb_cfg", {}, lambda minute: 1 + minute * 60 // 37
    for host in HOSTS:
        for kind in ("gateway" if host == "h1" else "controller", "metadata"):
            yield "ovn_agent_up", {"id": f"{host}-{kind}", "type": kind, "host": host}, lambda _: 1
    for agent_id, kind, host in SUCCESSORS:
        yield "ovn_agent_up", {"id": agent_id, "type": kind, "host": host}, lambda _: None


SUCCESSORS = [
    ("reinstalled", "metadata", "h2"),
    ("migrated", "neutron", "h3"),
    ("h4-controller", "gateway", "h4"),
]


def selector(labels):
    return "{" + ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items()) + "}"


def rolling_restart():
    """Each host's rows go for a moment, and then its agents take 40 s to answer."""
    incident = Incident()
    for number, host in enumerate(HOSTS):
        start = 10 + 0.75 * number
        incident.leaves(host, start, start + 0.25).dies(host, start + 0.25, start + 0.92)
    return incident


def down(host, until=None):
    return Page("OvnAgentDown", 11.5, until, host)


INCIDENTS = {
    "nothing happens": Incident(),
    "every controller restarts in turn": rolling_restart(),
    "a rack dies and returns": Incident()
    .dies("h1", 10, 25)
    .dies("h2", 10, 25)
    .dies("h3", 10, 25)
    .gives(down("h1", 24.9), down("h2", 24.9), down("h3", 24.9)),
    "one scrape shows a host as down": Incident().dies("h1", 10, 11),
    "one scrape fails": Incident().scrapes_fail(10, 11),
    "one scrape finds no database": Incident().southbound_lost(10, 11).northbound_lost(20, 21),
    "a bad scrape is the last before an outage": Incident()
    .dies("h1", 10)
    .northd_lost(10)
    .scrapes_fail(10.5)
    .gives(Page("OvnExporterDown", 13.5)),
    "a host's agents die one after the other": Incident()
    .dies("h1", 10, type="metadata")
    .dies("h1", 20)
    .gives(down("h1")),
    "a host dies, and the exporter restarts": Incident()
    .dies("h1", 10)
    .exporter_restarts(20)
    .gives(down("h1")),
    "a host dies, and returns while the exporter is away": Incident()
    .dies("h1", 10, 25)
    .scrapes_fail(15, 35)
    .gives(down("h1", 34.9), Page("OvnExporterDown", 17.5, 34.9)),
    "a host dies, and is pruned": Incident()
    .dies("h1", 10)
    .leaves("h1", 20)
    .gives(down("h1", 19.9)),
    "a host dies before two exporters": Incident("a", "b").dies("h1", 10).gives(down("h1")),
    "a host dies, and one of two exporters has lost sight of it": Incident("a", "b")
    .southbound_lost(5, instance="a")
    .dies("h1", 10, instance="b")
    .gives(down("h1"), Page("OvnExporterDegraded", 10.5)),
    "a host returns, and one of two exporters has lost sight of it": Incident("a", "b")
    .dies("h1", 10, 20)
    .dies("h1", 10, instance="a")
    .southbound_lost(15, instance="a")
    .gives(down("h1", 19.9), Page("OvnExporterDegraded", 20.5)),
    "one of two exporters is down": Incident("a", "b")
    .scrapes_fail(10, 20, instance="a")
    .gives(Page("OvnExporterDegraded", 15.5, 19.9)),
    "a gateway is stopped for 70 minutes, and the exporter restarts": Incident()
    .leaves("h1", 10, 80)
    .exporter_restarts(30)
    .gives(Page("OvnAgentGone", 15.5, 79.9, "h1")),
    "a metadata agent does not come back": Incident()
    .leaves("h1", 10, type="metadata")
    .gives(Page("OvnAgentGone", 15.5, host="h1")),
    "agents get new ids and types": Incident()
    .leaves("h2", 10, type="metadata")
    .sets("ovn_agent_up", 1, 12, id="reinstalled")
    .leaves("h3", 10, type="metadata")
    .sets("ovn_agent_up", 1, 12, id="migrated")
    .leaves("h4", 10, type="controller")
    .sets("ovn_agent_up", 1, 10, host="h4", type="gateway"),
    "the Southbound database is lost and returns": Incident("a", "b")
    .southbound_lost(10, 25)
    .dies("h2", 10.5, 25)  # its time ran out, and its answer could not arrive
    .gives(Page("OvnDatabaseLost", 11.5, 24.9)),
    "a host dies, and then the Southbound database": Incident()
    .dies("h1", 10)
    .southbound_lost(15, 25)
    .scrapes_fail(20, 21)
    .gives(down("h1"), Page("OvnDatabaseLost", 16.5, 24.9)),
    "the exporter falls behind the database": Incident()
    .sets("rwcache_feed_stale_seconds", 61, 10, 20)
    .gives(Page("OvnDatabaseLost", 11.5, 19.9)),
    "the Northbound database is lost and returns": Incident("a", "b")
    .northbound_lost(10, 25)
    .exporter_restarts(20)
    .gives(Page("OvnNorthboundLost", 11.5, 24.9)),
    "both databases are lost and return": Incident()
    .southbound_lost(10, 25)
    .northbound_lost(10, 25)
    .gives(Page("OvnDatabaseLost", 11.5, 24.9)),
    "northd is lost and returns": Incident("a", "b")
    .northd_lost(10, 25)
    .exporter_restarts(20)
    .gives(Page("OvnNorthdBehind", 12.5, 24.9)),
    "northd is behind for a moment": Incident().northd_lost(10, 11),
    "the exporter is lost and returns": Incident()
    .scrapes_fail(10, 25)
    .gives(Page("OvnExporterDown", 12.5, 24.9)),
    "the exporter is lost, and then its target vanishes": Incident()
    .scrapes_fail(10, 20)
    .target_vanishes(20, 25)
    .gives(Page("OvnExporterDown", 12.5, 24.9)),
    "the target vanishes and returns": Incident()
    .target_vanishes(10, 25)
    .gives(Page("OvnExporterDown", 12.5, 24.9)),
    "nobody pings": Incident("a", "b")
    .no_pings(10, 25)
    .exporter_restarts(22)
    .gives(Page("OvnNoRecentPing", 20.5, 24.9)),
    "answers are switched off": Incident()
    .sets("ovn_answers_off", 1, 10, 25)
    .dies("h1", 11, 25)
    .no_pings(10, 25)
    .exporter_restarts(22)
    .gives(Page("OvnAnswersOff", 15.5, 24.9)),
}


def question(expression, minute, answers):
    samples = [{"labels": selector(labels), "value": value} for labels, value in answers]
    return {"expr": expression, "eval_time": f"{int(minute * 60)}s", "exp_samples": samples}


def questions(pages, end):
    def labels(page):
        return {"alertname": page.alert} | ({"host": page.host} if page.host else {})

    beginnings = f"count_over_time(({FIRING} unless {FIRING} offset 10s)[{end}m:10s])"
    yield question(f"sum by (alertname, host) ({beginnings})", end, [(labels(p), 1) for p in pages])
    for page in pages:
        firing = f"count({FIRING} and ALERTS{selector(labels(page))})"
        yield question(firing, page.by, [({}, 1)])
        yield question(firing, page.until or end, [({}, 1)])
        if page.until:
            yield question(firing, page.until + 2, [])


def judge(folder, *tests):
    plan = {"rule_files": [str(RULES)], "evaluation_interval": "10s", "tests": tests}
    (folder / "incident.yml").write_text(json.dumps(plan))
    promtool("test", "rules", folder / "incident.yml")


@pytest.mark.parametrize("name", INCIDENTS)
def test_an_incident_gives_its_pages_and_no_others(name, tmp_path):
    incident = INCIDENTS[name]
    tests = [
        {
            "name": f"scraped every {step} s",
            "interval": f"{step}s",
            "input_series": list(incident.series(step, {"job": "rwcache"}, incident.end)),
            "promql_expr_test": list(questions(incident.pages, incident.end)),
        }
        for step in incident.steps
    ]
    judge(tmp_path, *tests)


def test_a_healthy_deployment_hides_nothing_of_another(tmp_path):
    troubled = Incident().dies("h1", 10).northbound_lost(20).scrapes_fail(30)
    pages = [down("h1"), Page("OvnNorthboundLost", 21.5), Page("OvnExporterDown", 32.5)]
    series = [
        *troubled.series(60, {"job": "rwcache", "region": "east"}, troubled.end),
        *Incident().series(60, {"job": "rwcache", "region": "west"}, troubled.end),
    ]
    regions = question(f"count by (region) ({FIRING})", troubled.end, [({"region": "east"}, 3)])
    tests = [*questions(pages, troubled.end), regions]
    judge(tmp_path, {"interval": "1m", "input_series": series, "promql_expr_test": tests})


def test_every_alert_has_an_incident():
    alerts = {page.alert for incident in INCIDENTS.values() for page in incident.pages}
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == alerts


AWKWARD = "-x'; $(reboot) '"
SHOW = shlex.join(["rwcache", "show", "--", AWKWARD])


@pytest.mark.parametrize(
    ("host", "description"),
    [
        (AWKWARD, f"To see which, why, and what the host carries, run: {SHOW}"),
        (DELETED_CHASSIS, "Their host is unknown. For their ids, run: rwcache check"),
    ],
    ids=["quoted", "orphan"],
)
def test_the_command_suits_any_hosts_name(tmp_path, host, description):
    agent = selector({"job": "rwcache", "id": "c", "type": "controller", "host": host})
    series = [
        {"series": f"ovn_agent_up{agent}", "values": "0x5"},
        {"series": 'rwcache_feed_connected{job="rwcache"}', "values": "1x5"},
    ]
    expected = {
        "exp_labels": {"job": "rwcache", "host": host, "severity": "critical"},
        "exp_annotations": {
            "summary": f"OVN agents on {host} do not answer pings",
            "description": description,
        },
    }
    tests = [{"eval_time": "2m", "alertname": "OvnAgentDown", "exp_alerts": [expected]}]
    judge(tmp_path, {"interval": "1m", "input_series": series, "alert_rule_test": tests})
