"""A Site: one OVN deployment's registry, the state of its feed, and what can be done to it."""

import dataclasses
import operator
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple, Self

from rwcache._agents.agent import Agent
from rwcache._agents.liveness import ANSWER_TIME
from rwcache._agents.registry import AgentRegistry, close_subscriptions, withdraw
from rwcache._locking import fork
from rwcache._locking.lock import RWLock
from rwcache.ovn import _commands
from rwcache.ovn._census import Roster
from rwcache.ovn._client import remotes as _remotes
from rwcache.ovn._client import schema as _schema
from rwcache.ovn._client.link import Connection, Link, borrow, join
from rwcache.ovn._feed import Feed
from rwcache.ovn._follower import FORKED, Status
from rwcache.ovn._lifetime import Lifetime, check_seconds, opening, patience
from rwcache.ovn._pings import ANSWERS_OFF, Pings
from rwcache.ovn._rows import Changes
from rwcache.ovn._southbound import Southbound
from rwcache.ovn.errors import ForkedError, OperationError

_fields_of = operator.attrgetter(*(field.name for field in dataclasses.fields(Agent)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class PingResult:
    """True if this call sent the ping.

    It is false if somebody had pinged too recently, or if agents could not answer: `status()`
    tells. After a wait, `unanswered` has the ids of the live agents that did not reach `nb_cfg`.
    """

    sent: bool
    nb_cfg: int
    unanswered: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.sent


class Site:
    """Made by `connect` or `attach`. Close it, or use it in a `with` block."""

    def __init__(
        self,
        sb: Connection,
        nb: Connection | None,
        links: list[Link],
        down_after: float,
        timeout: float,
        lock: RWLock | None,
        tls: _remotes.TlsFiles,
    ) -> None:
        self._agents = AgentRegistry(lock=lock)
        self._sb, self._nb = sb, nb
        self._down_after = down_after
        self._closed = False
        self._pinger: threading.Thread | None = None
        self._roster = Roster(down_after)
        self._southbound = Southbound(sb, tls, timeout)
        self._feed = Feed(sb, self._apply)
        self._pings = Pings(self._feed, self._roster, nb, down_after, timeout)
        self._lifetime = Lifetime(self._feed, links, self._agents.lock)
        fork.register(self._after_fork)

    @property
    def agents(self) -> AgentRegistry:
        return self._agents

    def status(self) -> Status:
        status, northbound = self._feed.status(), self._pings.northbound
        is_open = not (self._closed or self._feed.is_forked)
        return dataclasses.replace(
            status,
            problem=status.problem or (ANSWERS_OFF if self._feed.answers_off else ""),
            nb_cfg=self._roster.nb_cfg,
            northd_behind=self._pings.northd_behind,
            answers_off=self._feed.answers_off,
            nb_connected=None if northbound is None else is_open and northbound.is_connected,
        )

    def ping(self, *, wait: bool = False, timeout: float = ANSWER_TIME) -> PingResult:
        """Ask every agent for a sign of life, unless any client did in the last `down_after / 2`.

        No ping is sent while the last has not reached the Southbound database, or answers are off.
        With `wait`, return when the live agents have answered, or after `timeout` seconds.
        """
        self._check_open()
        check_seconds(timeout=timeout)
        before = self._roster.census() if wait else None
        ping = self._pings.send()
        silent = self._pings.wait_for_answers(ping, before, timeout) if before else ()
        return PingResult(sent=ping.sent, nb_cfg=ping.nb_cfg, unanswered=silent)

    def delete_agent(self, agent_id: str) -> bool:
        """Remove an agent, and tell Neutron's workers to forget it. Return whether it had rows.

        A controller goes with its chassis and all its agents; a Python agent takes only its keys.
        """
        _check_text(agent_id=agent_id)
        command = _commands.DeleteAgent(self._feed.nodes, agent_id)
        found = self._change(command)
        # Even with no rows: Neutron lists a vanished agent until it is told otherwise.
        self._southbound.announce_deletions((agent_id, *command.companions))
        return found

    def set_description(self, agent_id: str, text: str) -> None:
        """Raise KeyError if there is no such agent."""
        _check_text(agent_id=agent_id, text=text)
        if not self._change(_commands.SetDescription(self._feed.nodes, agent_id, text)):
            raise KeyError(agent_id)

    def close(self) -> None:
        """Stop the threads, the sockets and the subscriptions. The agents stay readable."""
        self._closed = True
        self._lifetime.end(self._end_the_rest)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        status = self.status()
        return f"<Site {status.remote!r}: {status.problem or 'connected'}>"

    def _apply(self, changes: Changes, nb_cfg: int | None) -> None:
        agents = self._agents
        records: dict[str, Agent | None] = {}
        # A remote chassis is not ours to judge: ovn-northd does not wait for it either.
        changes = {key: None if node and node.remote else node for key, node in changes.items()}
        for key, node in changes.items():
            # An answer changes one agent of a node, and making an Agent costs more than this.
            fields = node and node.fields(node.member(key), nb_cfg, self._down_after)
            if fields != ((old := agents.get(key)) and _fields_of(old)):
                records[key] = Agent(*fields) if fields else None
        if records:
            with agents.write() as txn:
                if self._closed:
                    return
                for key, agent in records.items():
                    txn.put(agent) if agent else txn.discard(key)
        self._roster.apply(changes, nb_cfg)

    def _change(self, command: _commands.AgentCommand) -> bool:
        self._check_open()
        self._southbound.execute(command)
        self._feed.wait_for_backlog(patience(self._agents.lock))
        return command.found

    def _check_open(self) -> None:
        if self._feed.is_forked:
            raise ForkedError(FORKED)
        if self._closed:
            raise OperationError("the site was closed")

    def _start(self, deadline: float, ping_every: float | None) -> Self:
        try:
            self._lifetime.start(deadline)
            if ping_every is not None:
                pinger = threading.Thread(
                    target=self._pings.keep_sending,
                    args=(ping_every,),
                    name="rwcache-ping",
                    daemon=True,
                )
                pinger.start()
                self._pinger = pinger
        except BaseException:
            self.close()
            raise
        return self

    def _end_the_rest(self, deadline: float) -> None:
        self._pings.close()
        close_subscriptions(self._agents, deadline)
        if self._pinger is not None:
            join(self._pinger, deadline)

    def _after_fork(self) -> None:
        if self._feed.is_forked:
            withdraw(self._agents, lambda: ForkedError(FORKED))


class Parts(NamedTuple):
    """What the rwcache command needs of a site beyond its public members."""

    roster: Roster
    pings: Pings
    southbound: Southbound


def parts_of(site: Site) -> Parts:
    return Parts(site._roster, site._pings, site._southbound)


def connect(
    sb: str | Iterable[str],
    nb: str | Iterable[str] | None = None,
    down_after: float = 75.0,
    timeout: float = 30.0,
    *,
    private_key: _remotes.Path | None = None,
    certificate: _remotes.Path | None = None,
    ca_cert: _remotes.Path | None = None,
    nb_private_key: _remotes.Path | None = None,
    nb_certificate: _remotes.Path | None = None,
    nb_ca_cert: _remotes.Path | None = None,
    probe_interval: float = 10.0,
    ping_every: float | None = None,
    lock: RWLock | None = None,
) -> Site:
    """Connect to a Southbound database, and return once the registry equals it.

    `sb` and `nb` are remotes, or comma lists of them. Only pings need `nb`. `timeout` bounds this
    call and each later operation. All times are in seconds. The TLS files serve both databases,
    except where an `nb_` one is given.
    """
    _check_settings(nb, down_after, timeout, ping_every)
    deadline = time.monotonic() + timeout
    tls = _remotes.TlsFiles(private_key, certificate, ca_cert)
    wanted = [(_schema.SOUTHBOUND, sb)] + ([] if nb is None else [(_schema.NORTHBOUND, nb)])
    nb_tls = _remotes.TlsFiles(
        nb_private_key or private_key, nb_certificate or certificate, nb_ca_cert or ca_cert
    )
    own_tls = {_schema.NORTHBOUND.name: nb_tls}
    with opening(wanted, tls, deadline, probe_interval, own_tls) as links:
        northbound = None if nb is None else links[1].connection
        site = Site(links[0].connection, northbound, links, down_after, timeout, lock, tls)
        return site._start(deadline, ping_every)


def attach(
    sb: object,
    nb: object = None,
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
    site = Site(southbound, northbound, [], down_after, timeout, lock, _remotes.TlsFiles())
    return site._start(time.monotonic() + timeout, ping_every)


def _check_settings(
    nb: object, down_after: float, timeout: float, ping_every: float | None
) -> None:
    check_seconds(down_after=down_after, timeout=timeout)
    if ping_every is not None:
        check_seconds(ping_every=ping_every)
        if nb is None:
            raise ValueError("ping_every needs the Northbound database: pass nb")


def _check_text(**values: str) -> None:
    """ovsdb-server hangs up on a client that sends a NUL or half a surrogate pair."""
    for name, value in values.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} must be text, not {value!r}")
        if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value):
            raise ValueError(f"{name} has a character that OVSDB cannot store: {value!r}")
