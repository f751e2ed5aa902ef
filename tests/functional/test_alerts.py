"""Incidents, and the pages that each must give, judged by `promtool test rules`.

Times are in minutes. An incident is what the exporters say during it, and all is well otherwise.
"""

import itertools
import json
import math
import re
import shlex
from typing import NamedTuple

import pytest

from tests.functional.monitoring import RULES, promtool

pytestmark = pytest.mark.timeout(300)  # the first test to need promtool downloads it

HOSTS = ("h1", "h2", "h3", "h4")
KINDS = ("stranded", "agent", "down", "dropped", "gone", "unmapped")
FIRING = 'ALERTS{alertstate="firing"}'
PAGING = 'ALERTS{alertstate="firing",severity="critical"}'
LINGERS = {"critical": 6.5, "warning": 3.5}  # with the minute until the next scrape


class Page(NamedTuple):
    """It fires once: at `by`, at `until` and between them. It ends once it has lingered."""

    alert: str
    by: float
    until: float | None = None  # for ever
    host: str = ""
    severity: str = "critical"


class Incident:
    """Each method lays one fault over those before it."""

    def __init__(self, *exporters, label=None):
        """With `label`, the targets differ in that too."""
        self._label = label
        self._exporters = exporters or ("a",)
        self._faults = []
        self._step = None
        self.pages = []

    @property
    def end(self):
        """By then, the slowest alert has had the time to fire."""
        return int(max(self._moments(), default=0)) + 11

    @property
    def steps(self):
        """Prometheus's default scrape interval, and a shorter one if that would see more."""
        if self._step:
            return (self._step,)
        return (60, 15) if any(moment % 1 for moment in self._moments()) else (60,)

    def scraped_every(self, seconds):
        self._step = seconds
        return self

    def gives(self, *pages):
        self.pages = pages
        return self

    def sets(self, name, value, start, end=math.inf, **labels):
        """Series that match the pattern `name` and these labels have this value, or None.

        The value may be a function of the minute.
        """
        self._faults.append((name, value, start, end, labels))
        return self

    def troubled(self, host, kind, start, end=math.inf, **labels):
        agent = {"host": host, "type": "metadata" if kind == "agent" else "controller"}
        self.sets("ovn_agent_up", None if kind == "gone" else 0, start, end, **agent, **labels)
        self.sets("ovn_host_trouble", None, start, end, host=host, **labels)
        return self.sets("ovn_host_trouble", 1, start, end, host=host, kind=kind, **labels)

    def dies(self, host, start, end=math.inf, **labels):
        """From `start`, it is down or gone, and strands something."""
        return self.troubled(host, "stranded", start, end, **labels)

    def no_pings(self, start, end=math.inf, **labels):
        return self.sets("ovn_nb_cfg", 1 + start * 60 // 37, start, end, **labels)

    def southbound_lost(self, start, end=math.inf, **labels):
        self.sets("rwcache_feed_connected", 0, start, end, **labels).no_pings(start, end, **labels)
        return self.sets("ovn_northd_.*", None, start, end, **labels)

    def northbound_lost(self, start, end=math.inf, **labels):
        self.sets("rwcache_northbound_connected", 0, start, end, **labels)
        self.no_pings(start, end, **labels)
        return self.sets("ovn_northd_.*", None, start, end, **labels)

    def northd_lost(self, start, end=math.inf):
        self.sets("ovn_northd_wait_seconds", lambda minute: (minute - start) * 60, start, end)
        return self.sets("ovn_northd_pings_behind", 1, start, end).no_pings(start, end)

    def target_vanishes(self, start, end=math.inf, **labels):
        return self.sets(".*", None, start, end, **labels)

    def scrapes_fail(self, start, end=math.inf, **labels):
        return self.target_vanishes(start, end, **labels).sets("up", 0, start, end, **labels)

    def loading(self, start, end):
        self.target_vanishes(start, end).sets("up", 1, start, end)
        return self.sets("rwcache_feed_connected", 0, start, end)

    def exporter_restarts(self, start):
        """One scrape fails, and the next finds it loading."""
        return self.scrapes_fail(start, start + 0.5).loading(start + 0.5, start + 1)

    def exporter_crashes_again_and_again(self, start, end):
        """It is up for 40 s and down for 20 s."""
        for minute in range(start, end):
            self.scrapes_fail(minute + 2 / 3, minute + 1)
        return self

    def moves(self, old, new, moment):
        return self.target_vanishes(moment, instance=old).target_vanishes(0, moment, instance=new)

    def series(self, step, target, end):
        for instance in self._exporters:
            for name, labels, usual in healthy():
                labels = {**target, "instance": instance, **self._more(instance), **labels}
                minutes = (second / 60 for second in range(0, end * 60 + 1, step))
                values = [self._value(name, labels, usual(minute), minute) for minute in minutes]
                if any(value is not None for value in values):
                    yield {"series": name + selector(labels), "values": as_scraped(values)}

    def _more(self, instance):
        return {self._label: instance} if self._label else {}

    def _moments(self):
        return [moment for fault in self._faults for moment in fault[2:4] if moment < math.inf]

    def _value(self, name, labels, value, minute):
        for pattern, faulty, start, end, wanted in self._faults:
            if start <= minute < end and re.fullmatch(pattern, name):
                value = faulty if wanted.items() <= labels.items() else value
        return value(minute) if callable(value) else value


def as_scraped(values):
    """Prometheus marks a series as stale once, when it ends, and has nothing of it after that."""
    pairs = itertools.pairwise([None, *values])
    return " ".join(
        str(now) if now is not None else "_" if before is None else "stale" for before, now in pairs
    )


def healthy():
    for name in ("up", "rwcache_feed_connected", "rwcache_northbound_connected"):
        yield name, {}, lambda minute: 1
    for name in (
        "rwcache_feed_stale_seconds",
        "ovn_northd_pings_behind",
        "ovn_northd_wait_seconds",
        "ovn_answers_off",
        "ovn_routers_unserved",
        "ovn_external_ports_unserved",
    ):
        yield name, {}, lambda minute: 0
    yield "rwcache_hosts_age_seconds", {}, lambda minute: 5
    yield "ovn_datapaths", {}, lambda minute: 100
    yield "ovn_nb_cfg", {}, lambda minute: 1 + minute * 60 // 37
    for host, kind in itertools.product(HOSTS, ("controller", "metadata")):
        yield "ovn_agent_up", {"id": f"{host}-{kind}", "type": kind, "host": host}, lambda minute: 1
    for host, kind in itertools.product(HOSTS, KINDS):
        yield "ovn_host_trouble", {"host": host, "kind": kind}, lambda minute: None


def selector(labels):
    return "{" + ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items()) + "}"


def rolling_restart():
    """Each host's ports are without a chassis for 55 s."""
    incident = Incident()
    for number, host in enumerate(HOSTS):
        start = 10 + 0.75 * number
        incident.dies(host, start, start + 0.92)
    return incident


def down(host, until=None):
    return Page("OvnAgentDown", 11.5, until, host)


def warning(alert, by, until=None, host=""):
    return Page(alert, by, until, host, "warning")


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
    "the exporter restarts slowly": Incident().scrapes_fail(10, 12).loading(12, 13),
    "a host's agents die one after the other": Incident()
    .troubled("h1", "agent", 10)
    .dies("h1", 20)
    .gives(down("h1")),
    "a host dies, and the exporter restarts": Incident()
    .dies("h1", 10)
    .exporter_restarts(20)
    .gives(down("h1")),
    "a host dies, and returns while the exporter is away": Incident()
    .dies("h1", 10, 25)
    .scrapes_fail(15, 35)
    .gives(down("h1", 19.9), Page("OvnExporterDown", 17.5, 34.9)),
    "a host dies while the exporter crashes again and again": Incident()
    .dies("h1", 10, 25)
    .exporter_crashes_again_and_again(5, 27)
    .scraped_every(15)
    .gives(Page("OvnExporterDown", 9.5, 27.5)),
    "a host has been restarted, and later the exporter is lost": Incident()
    .dies("h1", 5, 6)
    .dies("h1", 8, 9)
    .scrapes_fail(10)
    .gives(Page("OvnExporterDown", 12.5)),
    "a host dies, and the exporter moves to another pod": Incident("a", "b", label="pod")
    .dies("h1", 10, 25)
    .moves("a", "b", 15)
    .gives(down("h1", 24.9)),
    "a host dies, and is evacuated and deleted": Incident()
    .dies("h1", 10, 20)
    .troubled("h1", "down", 20, 30)
    .gives(down("h1", 19.9), warning("OvnAgentDown", 21.5, 29.9, "h1")),
    "a router has no gateway, and then a second one": Incident("a", "b")
    .sets("ovn_routers_unserved", 1, 10, 15)
    .sets("ovn_routers_unserved", 2, 15, 20)
    .gives(Page("OvnRouterUnserved", 11.5, 19.9)),
    "a router fails over": Incident().sets("ovn_routers_unserved", 1, 10, 11),
    "an external port has no chassis": Incident("a", "b")
    .sets("ovn_external_ports_unserved", 1, 10, 20)
    .gives(warning("OvnExternalPortUnserved", 12.5, 19.9)),
    "an external port's chassis lacks its network": Incident("a", "b")
    .troubled("h1", "unmapped", 10, 20)
    .gives(warning("OvnExternalPortUnmapped", 12.5, 19.9, "h1")),
    "a live host drops its ports": Incident()
    .troubled("h1", "dropped", 10, 20)
    .exporter_restarts(15)
    .gives(warning("OvnPortsDropped", 12.5, 19.9, "h1")),
    "a restarted controller is slow to claim its ports": Incident()
    .dies("h1", 10, 10.9)
    .troubled("h1", "dropped", 10.9, 12),
    "a dead agent is deleted": Incident()
    .troubled("h1", "agent", 10, 15)
    .sets("ovn_agent_up", None, 15, id="h1-metadata")
    .gives(down("h1", 14.9)),
    "an empty host is stopped, and then deleted": Incident()
    .troubled("h1", "gone", 10, 20)
    .sets("ovn_agent_up", None, 10, host="h1")
    .gives(warning("OvnAgentGone", 15.5, 19.9, "h1")),
    "a host returns, and one of two exporters is on a server that is cut off": Incident("a", "b")
    .dies("h1", 10, 25)
    .dies("h1", 10, instance="a")
    .no_pings(15, instance="a")
    .gives(down("h1", 24.9), warning("OvnExporterDegraded", 26)),
    "the exporter has the agents, but cannot read the ports": Incident()
    .sets("rwcache_hosts_age_seconds", 200, 10, 20)
    .gives(Page("OvnDatabaseLost", 12.5, 19.9)),
    "the exporter crashes again and again before it has loaded": Incident()
    .loading(10, 20)
    .exporter_crashes_again_and_again(10, 20)
    .scraped_every(15)
    .gives(Page("OvnExporterDown", 14.5, 19.9)),
    "the exporter and the database fail by turns": Incident()
    .southbound_lost(10, 16)
    .scrapes_fail(12, 14)
    .gives(Page("OvnOutOfSight", 15, 16), Page("OvnDatabaseLost", 16.5, 16.9)),
    "northd is lost, and the exporter restarts too often to time it": Incident()
    .northd_lost(10, 20)
    .sets("ovn_northd_wait_seconds", 30, 10, 20)
    .gives(Page("OvnNorthdBehind", 14.5, 19.9)),
    "a host dies before two exporters": Incident("a", "b").dies("h1", 10).gives(down("h1")),
    "a host dies, and one of two exporters has lost sight of it": Incident("a", "b")
    .southbound_lost(5, instance="a")
    .dies("h1", 10, instance="b")
    .gives(down("h1"), warning("OvnExporterDegraded", 10.5)),
    "a host returns, and one of two exporters has lost sight of it": Incident("a", "b")
    .dies("h1", 10, 20)
    .dies("h1", 10, instance="a")
    .southbound_lost(15, instance="a")
    .gives(down("h1", 19.9), warning("OvnExporterDegraded", 20.5)),
    "one of two exporters is down": Incident("a", "b")
    .scrapes_fail(10, 20, instance="a")
    .gives(warning("OvnExporterDegraded", 15.5, 19.9)),
    "the Southbound database is lost and returns": Incident("a", "b")
    .southbound_lost(10, 25)
    .dies("h2", 10.5, 25)  # its time ran out, and its answer could not arrive
    .gives(Page("OvnDatabaseLost", 12.5, 24.9)),
    "a host dies, and then the Southbound database": Incident()
    .dies("h1", 10)
    .southbound_lost(15)
    .scrapes_fail(20, 21)
    .gives(down("h1", 19.9), Page("OvnDatabaseLost", 17.5)),
    "the exporter falls behind the database": Incident()
    .sets("rwcache_feed_stale_seconds", 61, 10, 20)
    .gives(Page("OvnDatabaseLost", 12.5, 19.9)),
    "the Northbound database is lost and returns": Incident("a", "b")
    .northbound_lost(10, 25)
    .exporter_restarts(20)
    .gives(Page("OvnNorthboundLost", 11.5, 24.9)),
    "both databases are lost and return": Incident()
    .southbound_lost(10, 25)
    .northbound_lost(10, 25)
    .gives(Page("OvnDatabaseLost", 12.5, 24.9)),
    "northd is lost and returns": Incident("a", "b")
    .northd_lost(10, 25)
    .exporter_restarts(20)
    .gives(Page("OvnNorthdBehind", 13.5, 24.9)),
    "northd falls behind a Southbound database that is failing": Incident()
    .northd_lost(5, 6)
    .northd_lost(9, 10)
    .southbound_lost(10, 20)
    .gives(Page("OvnDatabaseLost", 12.5, 19.9)),
    "northd is always a few pings behind, and passes each on in seconds": Incident()
    .sets("ovn_northd_pings_behind", 3, 5, 20)
    .sets("ovn_northd_wait_seconds", 11, 5, 20),
    "northd seems behind to one of two exporters, whose server is cut off": Incident("a", "b")
    .no_pings(10, instance="a")
    .sets("ovn_northd_pings_behind", 1, 10, instance="a")
    .sets("ovn_northd_wait_seconds", 100, 10, instance="a")
    .gives(warning("OvnExporterDegraded", 21)),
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
    "the Northbound database is restored, and its count is set again": Incident()
    .sets("ovn_nb_cfg", lambda minute: 100 + minute, 0, 10)
    .sets("ovn_nb_cfg", lambda minute: 110 + minute, 15)
    .gives(warning("OvnNorthboundRebuilt", 11.5, 14.9)),
    "a failover loses a ping": Incident().sets("ovn_nb_cfg", 14, 10, 12),
    "the Northbound database is emptied, and its count recovers first": Incident()
    .sets("ovn_nb_cfg", 1, 10, 11)
    .sets("ovn_datapaths", 0, 10, 15)
    .sets("ovn_datapaths", 3, 15, 25)
    .exporter_restarts(18)
    .gives(Page("OvnNorthboundRebuilt", 11.5, 24.9)),
    "most networks are deleted on purpose": Incident().sets("ovn_datapaths", 0, 10),
    "nobody pings": Incident("a", "b")
    .no_pings(10, 25)
    .exporter_restarts(22)
    .gives(warning("OvnNoRecentPing", 20.5, 24.9)),
    "answers are switched off": Incident()
    .sets("ovn_answers_off", 1, 10, 25)
    .no_pings(10, 25)
    .exporter_restarts(22)
    .gives(warning("OvnAnswersOff", 15.5, 24.9)),
}


def question(expression, minute, answers):
    samples = [{"labels": selector(labels), "value": value} for labels, value in answers]
    return {"expr": expression, "eval_time": f"{int(minute * 60)}s", "exp_samples": samples}


def questions(pages, end):
    def labels(page):
        return {"alertname": page.alert, "severity": page.severity} | (
            {"host": page.host} if page.host else {}
        )

    beginnings = f"count_over_time(({FIRING} unless {FIRING} offset 10s)[{end}m:10s])"
    yield question(
        f"sum by (alertname, severity, host) ({beginnings})", end, [(labels(p), 1) for p in pages]
    )
    for page in pages:
        firing = f"count({FIRING} and ALERTS{selector(labels(page))})"
        yield question(firing, page.by, [({}, 1)])
        yield question(firing, page.until or end, [({}, 1)])
        if page.until:
            yield question(firing, page.until + LINGERS[page.severity], [])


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


def test_the_rules_pass_the_linter_and_record_little():
    promtool("check", "rules", "--lint-fatal", RULES)
    assert RULES.read_text().count("- record:") <= 4


# What the monitoring goes through, over and over: each state, and for how many seconds.
LOOPS = {
    "one scrape in five fails": (15, {"scrapes_fail": 15, "works": 60}),
    "every other scrape fails": (60, {"scrapes_fail": 60, "works": 60}),
    "it loads slowly, and soon crashes": (15, {"scrapes_fail": 30, "loading": 30, "works": 60}),
    "it crashes while it loads": (60, {"scrapes_fail": 120, "loading": 120}),
    "the database comes and goes": (15, {"southbound_lost": 15, "works": 60}),
    "it crashes without a database": (60, {"southbound_lost": 180, "scrapes_fail": 60}),
    "its target comes and goes": (15, {"target_vanishes": 30, "works": 45}),
    "each fault in turn": (60, {"scrapes_fail": 360, "southbound_lost": 360, "works": 360}),
}


@pytest.mark.parametrize("name", LOOPS)
def test_something_pages_throughout_an_outage_whatever_befalls_the_monitoring(name, tmp_path):
    """Once the host dies before the monitoring's troubles, and once in the midst of them."""
    step, states = LOOPS[name]
    tests = []
    for death, paged_by in ((2, 4), (10, 15)):
        incident, minute = Incident().dies("h1", death), 5
        for state, seconds in itertools.cycle(states.items()):
            if minute >= 23:
                break
            if state != "works":
                getattr(incident, state)(minute, minute + seconds / 60)
            minute += seconds / 60
        silences = f"count_over_time(absent({PAGING})[{32 - paged_by}m:10s])"
        series = list(incident.series(step, {"job": "rwcache", "region": "east"}, 32))
        asked = [question(silences, 32, [])]
        tests.append({"interval": f"{step}s", "input_series": series, "promql_expr_test": asked})
    judge(tmp_path, *tests)


def test_a_healthy_deployment_hides_nothing_of_another(tmp_path):
    troubled = Incident().dies("h1", 10).northbound_lost(15).scrapes_fail(20)
    pages = [down("h1", 24), Page("OvnNorthboundLost", 16.5, 24), Page("OvnExporterDown", 22.5)]
    series = [
        *troubled.series(60, {"job": "rwcache", "region": "east"}, troubled.end),
        *Incident().series(60, {"job": "rwcache", "region": "west"}, troubled.end),
    ]
    regions = question(f"count by (region) ({FIRING})", 24, [({"region": "east"}, 3)])
    tests = [*questions(pages, troubled.end), regions]
    judge(tmp_path, {"interval": "1m", "input_series": series, "promql_expr_test": tests})


def test_a_lost_northd_hides_nothing_of_another_deployment(tmp_path):
    regions = {"east": Incident().northd_lost(10), "west": Incident().no_pings(10)}
    regions["south"] = Incident().northd_lost(10, 13).scrapes_fail(15)
    regions["north"] = Incident().target_vanishes(25)
    series = [
        each
        for region, incident in regions.items()
        for each in incident.series(60, {"job": "rwcache", "region": region}, 30)
    ]
    expected = {"east": "OvnNorthdBehind", "west": "OvnNoRecentPing"}
    expected |= dict.fromkeys(("south", "north"), "OvnExporterDown")
    answers = [({"region": region, "alertname": name}, 1) for region, name in expected.items()]
    tests = [question(f"count by (region, alertname) ({FIRING})", 30, answers)]
    judge(tmp_path, {"interval": "1m", "input_series": series, "promql_expr_test": tests})


def test_a_page_ends_although_the_target_has_changed_a_label_of_any_name(tmp_path):
    incident = Incident("a", "b", label="node").dies("h1", 10, 25).moves("a", "b", 15)
    series = list(incident.series(60, {"job": "rwcache"}, 32))
    paged = [({"alertname": "OvnAgentDown"}, 1)]
    tests = [question(f"group by (alertname) ({FIRING})", at, paged) for at in (14, 16, 19, 24)]
    tests.append(question(FIRING, 31, []))
    judge(tmp_path, {"interval": "1m", "input_series": series, "promql_expr_test": tests})


@pytest.mark.parametrize("label", ["host", "kind"])
def test_a_target_label_that_hides_the_hosts_pages_once(label, tmp_path):
    series = []
    for each in Incident("a", "b").dies("h1", 2).series(60, {"job": "rwcache"}, 5):
        # As Prometheus does when it scrapes.
        name = each["series"].replace(f",{label}=", f",exported_{label}=")
        series.append(each | {"series": name.replace("{", f'{{{label}="x",')})
    tests = [question(f"count by (alertname) ({PAGING})", 5, [({"alertname": "OvnLabelClash"}, 1)])]
    judge(tmp_path, {"interval": "1m", "input_series": series, "promql_expr_test": tests})


def test_every_alert_has_an_incident():
    alerts = {page.alert for incident in INCIDENTS.values() for page in incident.pages}
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == alerts | {"OvnLabelClash"}


def test_a_page_names_what_is_stranded_now_and_quotes_the_hosts_name(tmp_path):
    host, job = "-x'; $(reboot) \"\\'", {"job": "rwcache"}
    ours, report = {**job, "host": host}, "ovn_host_report_timestamp_seconds"
    values = {
        ("rwcache_feed_connected", selector(job)): "1x5",
        ("rwcache_hosts_age_seconds", selector(job)): "1x5",
        ("ovn_host_trouble", selector({**ours, "kind": "stranded"})): "1x5",
        (report, selector({**ours, "summary": "strands 2 ports"})): "0 60 stale",
        (report, selector({**ours, "summary": "strands 1 port"})): "_ _ 120+60x3",
        (report, selector({**job, "host": "other", "summary": "strands more"})): "999x5",
    }
    series = [{"series": "".join(key), "values": text} for key, text in values.items()]
    show = shlex.join(["rwcache", "show", "--", host])
    expected = {
        "exp_labels": {**ours, "severity": "critical"},
        "exp_annotations": {
            "summary": f"{host} strands 1 port",
            "description": f"To see why, and what depends on it, run: {show}",
        },
    }
    tests = [{"eval_time": "4m", "alertname": "OvnAgentDown", "exp_alerts": [expected]}]
    judge(tmp_path, {"interval": "1m", "input_series": series, "alert_rule_test": tests})


@pytest.mark.parametrize(("count", "words"), [(1, "1 router"), (1200, "1200 routers")])
def test_the_page_for_routers_counts_them(count, words, tmp_path):
    incident = Incident("a", "b").sets("ovn_routers_unserved", count, 0)
    annotations = {
        "summary": f"No chassis holds the gateway of {words}",
        "description": "Start a gateway that has the external network, or schedule the routers "
        "on one. To see which they are, run: rwcache check --verbose",
    }
    labels = {"job": "rwcache", "severity": "critical"}
    expected = [{"exp_labels": labels, "exp_annotations": annotations}]
    tests = [{"eval_time": "2m", "alertname": "OvnRouterUnserved", "exp_alerts": expected}]
    series = list(incident.series(60, {"job": "rwcache"}, 2))
    judge(tmp_path, {"interval": "1m", "input_series": series, "alert_rule_test": tests})
