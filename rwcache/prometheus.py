"""Collectors for prometheus-client, which comes with the `prometheus` extra."""

import dataclasses
import time
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rwcache import Agent, RWLock
from rwcache.ovn import ForkedError, Site, Status

__all__ = ["LockCollector", "SiteCollector"]


class SiteCollector(Collector):
    """A site's agents and the state of its feed. A scrape holds no lock while it works.

    `site` may be None, and be assigned later: until then, the feed shows as not connected. With
    `expect_nb`, a site that has no Northbound database shows as having lost it.
    """

    def __init__(self, site: Site | None, *, expect_nb: bool = False) -> None:
        self.site = site
        self._expect_nb = expect_nb

    def describe(self) -> Iterable[Metric]:
        return [*_feed_metrics(None), *_agent_metrics((), None)]

    def collect(self) -> Iterable[Metric]:
        site = self.site
        if site is None:
            return self.describe()
        try:
            agents: Iterable[Agent] = site.agents.version()
        except ForkedError:
            agents = ()
        # The status comes second. Read first, it could be older than an agent's counter.
        status = site.status()
        if self._expect_nb and status.nb_connected is None:
            status = dataclasses.replace(status, nb_connected=False)
        return [*_feed_metrics(status), *_agent_metrics(agents, status.nb_cfg)]


class LockCollector(Collector):
    """The statistics of some locks. Each one's key in `locks` is its label."""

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
            "ovn_answers_off",
            "1 if enable_chassis_nb_cfg_update=false keeps controllers from answering pings.",
            status.answers_off if status else None,
        ),
    ]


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
