"""A Site: one OVN deployment's registry, the state of its feed, and what can be done to it."""

import time
from collections.abc import Iterable, Mapping
from typing import Self

from rwcache._agents.liveness import ANSWER_TIME
from rwcache._agents.registry import AgentRegistry
from rwcache._locking.lock import RWLock
from rwcache.ovn._admin.admin import Admin
from rwcache.ovn._admin.deleting import DeleteAgent
from rwcache.ovn._admin.southbound import Southbound
from rwcache.ovn._client import remotes as _remotes
from rwcache.ovn._client import schema as _schema
from rwcache.ovn._client.link import Connection, borrow
from rwcache.ovn._client.values import is_storable
from rwcache.ovn._follow.lifetime import check_seconds, deadline_for, opening, patience
from rwcache.ovn._follow.status import Service, Status
from rwcache.ovn._mirror.mirror import AGENTS, Mirror, Origin, check_arguments, lifetime_of, start
from rwcache.ovn._mirror.table import Table, extended, monitored
from rwcache.ovn._site import commands as _commands
from rwcache.ovn._site.pings import PingEvery, Pings, check_ping_every
from rwcache.ovn._site.pings import PingResult as PingResult
from rwcache.ovn._site.source import AgentSource
from rwcache.ovn.errors import InUseError


class Site(Service):
    """Made by `connect` or `attach`. Close it, or use it in a `with` block.

    A change that you make through it shows in `agents` when the call returns, unless a reader holds
    the lock for more than 5 s. During an outage, the call waits for the database until the site's
    `timeout`.
    """

    def __init__(
        self,
        origin: Origin,
        nb: Connection | None,
        tables: Mapping[str, Table],
        down_after: float,
        timeout: float,
        lock: RWLock | None,
        tls: _remotes.TlsFiles,
    ) -> None:
        self._sb = origin.connection
        self._source = AgentSource(down_after)
        self._southbound = Southbound(self._sb, tls, timeout)
        self._tables = Mirror(origin, tables, lock, self._source)
        self._agents: AgentRegistry = self._tables[AGENTS]
        self._lifetime = lifetime_of(self._tables)
        self._feed = feed = self._lifetime.follower
        self._pings = Pings(self._source, nb, timeout, lambda: feed.status().connected)
        self._lifetime.endings.insert(0, self._pings.close)

    @property
    def agents(self) -> AgentRegistry:
        """The `AgentRegistry`. A write to it is a TypeError."""
        return self._agents

    @property
    def tables(self) -> Mirror:
        """A `Mirror` of the tables that were asked for, which also has the registry, as "agents".

        They all change in the same commits. Closing this mirror closes the site.
        """
        return self._tables

    def status(self) -> Status:
        """Return a `Status`. This waits for no server or reader, and works in any state."""
        is_open = not (self._feed.is_closed or self._feed.is_forked)
        return self._pings.describe(self._tables.status(), is_open)

    def sync(self, timeout: float | None = None) -> None:
        """As `Mirror.sync`, for the agents and the tables. It asks the Southbound server only."""
        self._tables.sync(timeout)

    async def sync_async(self, timeout: float | None = None) -> None:
        """As `sync`, for an asyncio task."""
        await self._tables.sync_async(timeout)

    def ping(self, *, wait: bool = False, timeout: float = ANSWER_TIME) -> PingResult:
        """Ask every agent for a sign of life, unless any client did in the last `down_after / 2`.

        No ping is sent while the last has not reached the Southbound database, or answers are off.
        With `wait`, return when the live agents have answered, or after `timeout` seconds.
        """
        self._lifetime.check_open()
        check_seconds(timeout=timeout)
        deadline = time.monotonic() + timeout
        result = self._pings.ping(wait, timeout)
        if wait:
            left = max(deadline - time.monotonic(), 0)
            self._feed.wait_for_backlog(min(patience(self._agents.lock), left))
        return result

    def delete_agent(self, agent_id: str, *, force: bool = False) -> bool:
        """Remove an agent, and tell Neutron's workers to forget it. Return whether it had rows.

        A controller goes with its chassis and all its agents; a Python agent takes only its keys.
        Without `force`, raise InUseError for a chassis that ports or routers depend on, and for a
        live one that stands by for any.
        """
        _check_text(agent_id=agent_id)
        command = DeleteAgent(self._source.roster, agent_id)
        if not force:
            self._lifetime.check_open()
            self._southbound.catch_up()
            reason, command.bindings = admin_of(self).use_of(agent_id)
            if reason:
                raise InUseError(f"{agent_id} was not deleted: {reason}; force=True deletes it")
        found = self._change(command)
        # Even with no rows: Neutron lists a vanished agent until it is told otherwise.
        self._southbound.announce_deletions((agent_id, *command.companions))
        return found

    def set_description(self, agent_id: str, text: str) -> None:
        """Store an agent's description in the database. An unknown id is a KeyError."""
        _check_text(agent_id=agent_id, text=text)
        if not self._change(_commands.SetDescription(self._source.roster, agent_id, text)):
            raise KeyError(agent_id)

    def close(self) -> None:
        """As `Mirror.close`. The agents stay readable, and later operations raise ClosedError."""
        self._tables.close()

    def _change(self, command: _commands.AgentCommand) -> bool:
        self._lifetime.check_open()
        self._southbound.execute(command)
        self._feed.wait_for_backlog(patience(self._agents.lock))
        return command.found

    def _start(self, deadline: float | None, ping_every: PingEvery) -> Self:
        try:
            start(self._tables, deadline)
            self._pings.start(ping_every)
        except BaseException:
            self.close()
            raise
        return self


def admin_of(site: Site) -> Admin:
    """For the rwcache command and the collector."""
    return Admin(site.status, site._source, site._pings, site._southbound)


def connect(
    sb: str | Iterable[str],
    nb: str | Iterable[str] | None = None,
    down_after: float = 75.0,
    timeout: float = 30.0,
    *,
    tables: Mapping[str, Table] | None = None,
    wait: bool = True,
    private_key: _remotes.Path | None = None,
    certificate: _remotes.Path | None = None,
    ca_cert: _remotes.Path | None = None,
    nb_private_key: _remotes.Path | None = None,
    nb_certificate: _remotes.Path | None = None,
    nb_ca_cert: _remotes.Path | None = None,
    probe_interval: float = 10.0,
    ping_every: PingEvery = "auto",
    lock: RWLock | None = None,
) -> Site:
    """Connect to a Southbound database, and return a `Site` once its registry equals it.

    Times are in seconds. It raises BadRemoteError, UnreachableError, WrongDatabaseError,
    SchemaError or TlsError.

    Args:
        sb: The Southbound remotes, such as "ssl:db1:6642", in a list or in one string with commas.
        nb: The Northbound remotes. Only pings need them.
        down_after: How old a heartbeat must be for its agent to count as down. Neutron calls this
            `agent_down_time`.
        timeout: The time for this call, and for each later change to the database.
        tables: More Southbound tables for `Site.tables`, as for `mirror`. A site needs all of
            Chassis, Chassis_Private and SB_Global, so those cannot have a `where`.
        wait: If false, return at once and keep trying, for each database by itself. Reading and
            watching then raise UnreachableError until the first load, for which `sync` waits.
        private_key: A PEM file, which `ssl:` remotes need, as they do `certificate` and `ca_cert`.
            The files are read for each connection, so a renewal needs no restart. As in OVN, host
            names are not checked.
        nb_private_key: The Northbound database's own file, if it differs. So are `nb_certificate`
            and `nb_ca_cert`.
        probe_interval: A silent server is noticed after twice this time. Less than 1 counts as 1,
            but 0 turns probes off.
        ping_every: With "auto" and `nb`, ping once nobody has for half of `down_after`, counted
            from the site's start. With a number, ping at the start, and then once nobody has for
            that long. With None, ping only in `Site.ping`.
        lock: An `RWLock` for the registry and the tables.
    """
    deadline, tables = deadline_for(timeout, wait), {} if tables is None else tables
    _check_settings(nb, tables, down_after, ping_every, lock)
    tls = _remotes.TlsFiles(private_key, certificate, ca_cert)
    wanted = [(extended(_schema.SOUTHBOUND, tables), sb, tls)]
    if nb is not None:
        nb_tls = _remotes.TlsFiles(
            nb_private_key or private_key, nb_certificate or certificate, nb_ca_cert or ca_cert
        )
        wanted.append((_schema.NORTHBOUND, nb, nb_tls))
    with opening(wanted, deadline, probe_interval) as links:
        origin = Origin(links[0].connection, links)
        northbound = None if nb is None else links[1].connection
        site = Site(origin, northbound, tables, down_after, timeout, lock, tls)
        return site._start(deadline, ping_every)


def attach(
    sb: object,
    nb: object = None,
    down_after: float = 75.0,
    timeout: float = 30.0,
    *,
    tables: Mapping[str, Table] | None = None,
    ping_every: PingEvery = "auto",
    lock: RWLock | None = None,
) -> Site:
    """As `connect`, on connections that the application has. Closing the site leaves them running.

    `sb` and `nb` are started ovsdbapp Connections, or API objects that have one. Their `notify` is
    called as before, and remotes, TLS and reconnecting stay the application's business. A `where`
    is a ValueError. It is a SchemaError unless they monitor the `tables`, and these columns:

    - Chassis_Private: `name`, `chassis`, `nb_cfg`, `nb_cfg_timestamp` and `external_ids`.
    - Chassis: `name`, `hostname` and `other_config`.
    - SB_Global and NB_Global: `nb_cfg` and `external_ids`. Without SB_Global's `options`, the site
      cannot tell that answers are off.
    """
    deadline, tables = deadline_for(timeout, wait=True), {} if tables is None else tables
    _check_settings(nb, tables, down_after, ping_every, lock)
    needed = {**_schema.AGENT_COLUMNS, "SB_Global": ("nb_cfg", "external_ids")}
    origin = Origin(borrow(sb, monitored(tables, needed)), [])
    northbound = None if nb is None else borrow(nb, _schema.NORTHBOUND.columns)
    site = Site(origin, northbound, tables, down_after, timeout, lock, _remotes.TlsFiles())
    return site._start(deadline, ping_every)


def _check_settings(
    nb: object, tables: Mapping[str, Table], down_after: float, ping_every: PingEvery, lock: object
) -> None:
    check_arguments(tables, lock)
    if AGENTS in tables:
        raise ValueError(f"{AGENTS!r} is the name of the registry, which a site always has")
    check_seconds(down_after=down_after)
    check_ping_every(ping_every, nb)


def _check_text(**values: str) -> None:
    for name, value in values.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} must be text, not {value!r}")
        if not is_storable(value):
            raise ValueError(f"{name} has a character that OVSDB cannot store: {value!r}")
