"""Collectors for prometheus-client, which comes with the `prometheus` extra."""

import time
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rwcache import Agent, RWLock
from rwcache._terminal import printable
from rwcache.ovn import ForkedError, Site, Status, UnreachableError
from rwcache.ovn._admin.admin import Look
from rwcache.ovn._admin.lookout import Lookout
from rwcache.ovn._connect import admin_of

__all__ = ["LockCollector", "SiteCollector"]

_PATIENCE = 5.0  # of a scrape with the database; Prometheus gives up after 10 s


class SiteCollector(Collector):
    """A site's agents, its hosts in trouble, and the state of its feed. A scrape holds no lock.

    To serve metrics before the database answers, make the site with `wait=False`.

    A scrape asks the database what the hosts strand if an agent has come, gone or changed state,
    or the last answer is 30 s old. It opens a socket for that, and waits 5 s at most. A
    `CollectorRegistry` takes only one of these collectors.
    """

    def __init__(self, site: Site) -> None:
        if not isinstance(site, Site):
            raise TypeError(f"site must be a Site, as from connect(wait=False), not {site!r}")
        self._site = site
        self._lookout = Lookout(admin_of(site))

    @property
    def site(self) -> Site:
        return self._site

    def describe(self) -> Iterable[Metric]:
        return [*_feed_metrics(None), *_host_metrics(None), *_agent_metrics((), None)]

    def collect(self) -> Iterable[Metric]:
        try:
            agents = list(self._site.agents.version())
        except (ForkedError, UnreachableError):
            agents = []
        # The exporter looks every second, so there a scrape never waits for the database.
        self._lookout.renew(_PATIENCE, unless_within=2.0)
        if look := self._lookout.latest:
            health = look.health
            down = [agent for agent in map(health.agent, health.unlisted) if not agent.alive]
            listed = {agent.id for agent in agents} if down else ()  # the look may be older
            agents += (agent for agent in down if agent.id not in listed)
        # The status comes second. Read first, it could be older than an agent's counter.
        status = self._site.status()
        return [
            *_feed_metrics(status),
            *_host_metrics(look),
            *_agent_metrics(agents, status.nb_cfg),
        ]


def lookout_of(collector: SiteCollector) -> Lookout:
    """For the exporter, whose status page shows what its metrics do."""
    return collector._lookout


class LockCollector(Collector):
    """The `LockStatistics` of some locks, as the metrics `rwcache_lock_*`.

    Each lock's key in `locks` is its label. It raises TypeError for a value that is no RWLock. A
    `CollectorRegistry` takes only one of these collectors.
    """

    def __init__(self, locks: Mapping[str, RWLock]) -> None:
        for name, lock in locks.items():
            if not isinstance(lock, RWLock):
                raise TypeError(f"{name!r} must be an RWLock, such as a cache's `lock`")
        self._locks = dict(locks)

    def collect(self) -> Iterator[Metric]:
        statistics = {name: lock.statistics() for name, lock in self._locks.items()}
        for field, meaning in _LOCK_USERS.items():
            users = GaugeMetricFamily(f"rwcache_lock_{field}", meaning, labels=["lock", "mode"])
            for name, figures in statistics.items():
                modes = [user.mode for user in getattr(figures, field)]
                users.add_metric([name, "read"], modes.count("read"))
                users.add_metric([name, "write"], modes.count("write"))
            yield users
        for field, (suffix, meaning) in _LOCK_FIGURES.items():
            kind = CounterMetricFamily if suffix.endswith("_total") else GaugeMetricFamily
            family = kind(f"rwcache_lock_{suffix}", meaning, labels=["lock"])
            for name, figures in statistics.items():
                family.add_metric([name], float(getattr(figures, field)))
            yield family


# By the field of LockStatistics.
_LOCK_USERS = {"holders": "Threads that hold the lock.", "waiters": "Threads that wait for it."}
_LOCK_FIGURES = {
    "contended": ("contended_total", "Acquisitions that had to wait."),
    "timeouts": ("timeouts_total", "Acquisitions that timed out."),
    "total_wait": ("wait_seconds_total", "Time spent waiting for the lock."),
    "longest_wait": ("longest_wait_seconds", "The longest wait so far."),
    "total_hold": ("hold_seconds_total", "Time held by writers, and by readers who delayed one."),
    "longest_hold": ("longest_hold_seconds", "The longest such hold so far."),
}


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    """What is not known has no sample, because a zero would read as healthy."""
    return GaugeMetricFamily(name, meaning, None if value is None else float(value))


def _feed_metrics(status: Status | None) -> list[Metric]:
    return [
        _gauge(
            "rwcache_feed_connected",
            "1 if the agents are loaded, and the Southbound connection is up.",
            status is not None and status.connected,
        ),
        _gauge(
            "rwcache_feed_stale_seconds",
            "Time since the agents last equalled the database.",
            status.stale_for if status else None,
        ),
        _gauge(
            "rwcache_feed_backlog",
            "Agents whose changes have arrived and are not yet applied.",
            status.backlog if status else None,
        ),
        _gauge(
            "rwcache_northbound_connected",
            "1 if the Northbound connection is up. Without that database nobody can ping.",
            status.nb_connected if status else None,
        ),
        _gauge(
            "ovn_nb_cfg",
            "The number of the latest ping in the Southbound database.",
            status.nb_cfg if status else None,
        ),
        _gauge(
            "ovn_northd_pings_behind",
            "Pings that ovn-northd has not yet passed on to the Southbound database.",
            status.northd_behind if status and status.connected else None,
        ),
        _gauge(
            "ovn_northd_wait_seconds",
            "How long the oldest ping that ovn-northd has not passed on has waited.",
            status.northd_wait if status and status.connected else None,
        ),
        _gauge(
            "ovn_answers_off",
            "1 if enable_chassis_nb_cfg_update=false keeps controllers from answering pings.",
            status.answers_off if status and status.nb_cfg is not None else None,
        ),
    ]


def _host_metrics(look: Look | None) -> list[Metric]:
    """Of the hosts, only one in trouble has samples."""
    meaning = "Time since the hosts in trouble, and what they strand, were last worked out."
    age = _gauge("rwcache_hosts_age_seconds", meaning, look.age if look else None)
    meaning = "Logical switches and routers in the Southbound database."
    datapaths = _gauge("ovn_datapaths", meaning, look.datapaths if look else None)
    unserved_routers = _gauge(
        "ovn_routers_unserved",
        "Routers that need a gateway and have none, with no host known as the cause.",
        len(look.judgment.unserved_routers) if look else None,
    )
    unserved_ports = _gauge(
        "ovn_external_ports_unserved",
        "External ports that have no chassis, though a live gateway has their network.",
        len(look.judgment.unserved_external_ports) if look else None,
    )
    kinds = GaugeMetricFamily(
        "ovn_host_trouble", "1 for a host in trouble of this kind.", labels=["host", "kind"]
    )
    ports = GaugeMetricFamily(
        "ovn_host_stranded_ports", "Running ports that the host does not serve.", labels=["host"]
    )
    routers = GaugeMetricFamily(
        "ovn_host_stranded_routers", "Routers with no other gateway.", labels=["host"]
    )
    summaries = GaugeMetricFamily(
        "ovn_host_report_timestamp_seconds",
        "When this summary of the host's trouble was last true.",
        labels=["host", "summary"],
    )
    if look is not None:
        made_at = time.time() - look.age
        for each in look.judgment.troubles:
            kinds.add_metric([each.host, each.kind.value], 1)
            ports.add_metric([each.host], len(each.impact.stranded_ports))
            routers.add_metric([each.host], len(each.impact.stranded_routers))
            summaries.add_metric([each.host, printable(each.summary)], made_at)
    return [age, datapaths, unserved_routers, unserved_ports, kinds, ports, routers, summaries]


def _agent_metrics(agents: Iterable[Agent], nb_cfg: int | None) -> list[Metric]:
    up = GaugeMetricFamily("ovn_agent_up", "1 if the agent counts as alive.")
    behind = GaugeMetricFamily("ovn_agent_pings_behind", "Pings that the agent has not answered.")
    heartbeat = GaugeMetricFamily(
        "ovn_agent_heartbeat_timestamp_seconds", "When the agent last answered a ping."
    )
    now = time.time()
    for agent in agents:
        labels = {"id": agent.id, "type": agent.type.name.lower(), "host": agent.host}
        up.add_sample(up.name, labels, float(now < agent.expires_at))
        if nb_cfg is not None:
            behind.add_sample(behind.name, labels, float(nb_cfg - agent.nb_cfg))
        if agent.heartbeat_at is not None:
            heartbeat.add_sample(heartbeat.name, labels, agent.heartbeat_at.timestamp())
    return [up, behind, heartbeat]
