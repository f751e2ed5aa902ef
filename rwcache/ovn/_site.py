"""A Site: one OVN deployment's registry, the state of its feed, and what can be done to it."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import threading
import time
from collections.abc import Iterable
from typing import Any, Self

from rwcache._agents.registry import AgentRegistry
from rwcache._locking import fork
from rwcache._locking.lock import RWLock
from rwcache.ovn import _commands
from rwcache.ovn._client import remotes as _remotes
from rwcache.ovn._client import schema as _schema
from rwcache.ovn._client.link import Link, borrow, execute
from rwcache.ovn._feed import Feed, NorthboundCounter, Status
from rwcache.ovn._rows import Changes
from rwcache.ovn.errors import ForkedError, OperationError, OvnError, UnreachableError

LOG = logging.getLogger("rwcache.ovn")

_ANSWER_TIME = 15.0  # Python agents answer a ping after up to 10 s
_READER_PATIENCE = 5.0  # how long we let a slow reader delay an operation's return, or close()
_FORKED = "this site was inherited through fork(): connect again in the child"
_A_YEAR = 365 * 86400


@dataclasses.dataclass(frozen=True, kw_only=True)
class PingResult:
    """True if this call sent the ping; false if somebody had pinged too recently.

    After a wait, `unanswered` has the ids of the live agents that did not reach `nb_cfg`.
    """

    sent: bool
    nb_cfg: int
    unanswered: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.sent


class Site:
    """Made by `connect` or `attach`. Close it, or use it in a `with` block."""

    def __init__(
        self, sb: Any, nb: Any, down_after: float, timeout: float, lock: RWLock | None
    ) -> None:
        self._agents = AgentRegistry(lock=lock)
        self._sb, self._nb = sb, nb
        self._down_after = down_after
        self._timeout = timeout
        self._closed = threading.Event()
        self._closing = threading.Lock()
        self._links = contextlib.ExitStack()
        self._pinger: threading.Thread | None = None
        self._forked_at: float | None = None
        self._feed = Feed(sb, self._apply)
        self._northbound = None if nb is None else NorthboundCounter(nb)
        fork.register(self._after_fork)

    @property
    def agents(self) -> AgentRegistry:
        return self._agents

    def status(self) -> Status:
        if self._forked_at is None:
            status = self._feed.status()
            sent = self._northbound.nb_cfg if self._northbound else None
            if sent is None or status.nb_cfg is None:
                return status
            return dataclasses.replace(status, northd_behind=max(sent - status.nb_cfg, 0))
        age = time.monotonic() - self._forked_at
        return Status(connected=False, stale_for=age, backlog=0, remote="", problem=_FORKED)

    def ping(self, *, wait: bool = False, timeout: float = _ANSWER_TIME) -> PingResult:
        """Ask every agent for a sign of life, unless any client did in the last `down_after / 2`.

        With `wait`, return when the live agents have answered, or after `timeout` seconds.
        """
        self._check_open()
        _check_seconds(timeout=timeout)
        if self._nb is None:
            raise OperationError("a ping needs the Northbound database: pass nb")
        interval = _commands.ping_interval(self._down_after)
        command = _commands.Ping(self._nb, interval, self._may_ping_after)
        sent, nb_cfg = execute(self._nb, command, self._timeout)
        if not wait:
            return PingResult(sent=sent, nb_cfg=nb_cfg)
        awaited = [agent.id for agent in self._agents if agent.alive]

        def all_answered() -> bool:
            while awaited and not is_silent(awaited[-1]):
                awaited.pop()
            return not awaited

        def is_silent(agent_id: str) -> bool:
            agent = self._agents.get(agent_id)
            return agent is not None and agent.nb_cfg < nb_cfg

        self._feed.wait_until(all_answered, timeout)
        silent = tuple(sorted(filter(is_silent, awaited)))
        return PingResult(sent=sent, nb_cfg=nb_cfg, unanswered=silent)

    def delete_agent(self, agent_id: str) -> bool:
        """Remove an agent, and tell Neutron's workers to forget it. Return whether it had rows.

        A controller goes with its chassis; a Python agent takes only its own keys along.
        """
        _check_text(agent_id=agent_id)
        command = _commands.DeleteAgent(self._sb, self._feed.mirror, agent_id)
        found = self._change(command)
        # Even with no rows: Neutron lists a vanished agent until it is told otherwise.
        announce_deletions(self, (agent_id, *command.companions))
        return found

    def set_description(self, agent_id: str, text: str) -> None:
        """Raise KeyError if there is no such agent."""
        _check_text(agent_id=agent_id, text=text)
        if not self._change(_commands.SetDescription(self._sb, self._feed.mirror, agent_id, text)):
            raise KeyError(agent_id)

    def close(self) -> None:
        """Stop the threads, the sockets and the subscriptions. The agents stay readable."""
        if self._forked_at is not None or not self._closing.acquire(blocking=False):
            return  # after a fork, the sockets are still the parent's
        self._closed.set()
        with self._links:
            if self._northbound:
                self._northbound.close()
            self._feed.close(self._patience())
            self._agents._publisher.close()
        if self._pinger is not None:
            self._pinger.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        status = self.status()
        return f"<Site {status.remote!r}: {status.problem or 'connected'}>"

    def _apply(self, changes: Changes, nb_cfg: int | None) -> None:
        agents = self._agents
        records = {
            key: node and node.agent(node.member(key), nb_cfg, self._down_after)
            for key, node in changes.items()
        }
        records = {key: agent for key, agent in records.items() if agent != agents.get(key)}
        if records:
            with agents.write() as txn:
                if self._closed.is_set():
                    return
                for key, agent in records.items():
                    txn.put(agent) if agent else txn.discard(key)

    def _may_ping_after(self, nb_cfg: int) -> bool:
        """Neutron takes a host for dead after two pings that it had no way to answer."""
        status = self._feed.status()
        return nb_cfg <= (status.nb_cfg or 0) and not status.answers_off

    def _change(self, command: Any) -> bool:
        self._check_open()
        found: bool = execute(self._sb, command, self._timeout)
        self._feed.wait_for_backlog(self._patience())
        return found

    def _patience(self) -> float:
        """The writer cannot finish while our own caller holds the lock."""
        lock = self._agents.lock
        return 0 if lock.is_reading() or lock.is_writing() else _READER_PATIENCE

    def _check_open(self) -> None:
        if self._forked_at is not None:
            raise ForkedError(_FORKED)
        if self._closed.is_set():
            raise OperationError("the site was closed")

    def _start(self, deadline: float, ping_every: float | None) -> None:
        if not self._feed.wait_for_load(deadline - time.monotonic()):
            status = self.status()
            raise UnreachableError(f"{status.remote} was not loaded in time: {status.problem}")
        if ping_every is not None:
            self._pinger = threading.Thread(
                target=self._keep_pinging, args=(ping_every,), name="rwcache-ping", daemon=True
            )
            self._pinger.start()

    def _keep_pinging(self, interval: float) -> None:
        while True:
            try:
                self.ping()
            except OvnError as error:
                if not self._closed.is_set():
                    LOG.warning("A periodic ping failed: %s", error)
            if self._closed.wait(interval):
                return

    def _after_fork(self) -> None:
        if not self._closed.is_set():
            self._forked_at = time.monotonic()
            self._agents._withdraw(lambda: ForkedError(_FORKED))


def announce_deletions(site: Site, agent_ids: Iterable[str]) -> None:
    """Tell Neutron's workers to forget these agents. No chassis row is touched."""
    site._check_open()
    for agent_id in dict.fromkeys(agent_ids):
        for announcement in (agent_id, None):
            execute(site._sb, _commands.AnnounceDeletion(site._sb, announcement), site._timeout)


def connect(
    sb: str | Iterable[str],
    nb: str | Iterable[str] | None = None,
    down_after: float = 75.0,
    timeout: float = 30.0,
    *,
    private_key: _remotes.Path | None = None,
    certificate: _remotes.Path | None = None,
    ca_cert: _remotes.Path | None = None,
    probe_interval: float = 10.0,
    ping_every: float | None = None,
    lock: RWLock | None = None,
) -> Site:
    """Connect to a Southbound database, and return once the registry equals it.

    `sb` and `nb` are remotes, or comma lists of them. Only pings need `nb`. `timeout` bounds this
    call and each later operation. All times are in seconds.
    """
    _check_settings(nb, down_after, timeout, ping_every)
    if probe_interval != 0:
        _check_seconds(probe_interval=probe_interval)
    deadline = time.monotonic() + timeout
    tls = _remotes.TlsFiles(private_key, certificate, ca_cert)
    wanted = [(_schema.SOUTHBOUND, sb)] + ([] if nb is None else [(_schema.NORTHBOUND, nb)])
    parsed = [(db, _remotes.parse(remotes, db.port, tls)) for db, remotes in wanted]
    with contextlib.ExitStack() as opened, contextlib.ExitStack() as on_failure:
        links = []
        for database, remotes in parsed:
            links.append(Link(remotes, database, deadline, probe_interval))
            opened.callback(links[-1].close)
        northbound = None if nb is None else links[1].connection
        site = Site(links[0].connection, northbound, down_after, timeout, lock)
        on_failure.callback(site.close)
        site._links = opened.pop_all()
        for link in links:
            link.start(deadline)
        site._start(deadline, ping_every)
        on_failure.pop_all()
    return site


def attach(
    sb: Any,
    nb: Any = None,
    down_after: float = 75.0,
    timeout: float = 30.0,
    *,
    ping_every: float | None = None,
    lock: RWLock | None = None,
) -> Site:
    """As `connect`, on connections that the application has: no socket is opened or closed.

    `sb` and `nb` are started ovsdbapp Connections, or API objects that have one.
    """
    _check_settings(nb, down_after, timeout, ping_every)
    wanted = {**_schema.AGENT_COLUMNS, "SB_Global": ("nb_cfg", "external_ids")}
    southbound = borrow(sb, wanted)
    northbound = None if nb is None else borrow(nb, _schema.NORTHBOUND.columns)
    site = Site(southbound, northbound, down_after, timeout, lock)
    try:
        site._start(time.monotonic() + timeout, ping_every)
    except BaseException:
        site.close()
        raise
    return site


def _check_settings(
    nb: object, down_after: float, timeout: float, ping_every: float | None
) -> None:
    _check_seconds(down_after=down_after, timeout=timeout)
    if ping_every is not None:
        _check_seconds(ping_every=ping_every)
        if nb is None:
            raise ValueError("ping_every needs the Northbound database: pass nb")


def _check_seconds(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, int | float) or not 0 < value <= _A_YEAR:
            raise ValueError(f"{name} must be a positive number of seconds, not {value!r}")


def _check_text(**values: str) -> None:
    """ovsdb-server hangs up on a client that sends a NUL or half a surrogate pair."""
    for name, value in values.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} must be text, not {value!r}")
        if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value):
            raise ValueError(f"{name} has a character that OVSDB cannot store: {value!r}")
