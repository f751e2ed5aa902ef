"""Admin: all that the command and the collector ask of a site, beyond its public states."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple
from uuid import UUID

from rwcache.ovn._admin import fetch, inventory, words
from rwcache.ovn._admin.judgment import Judgment, judge
from rwcache.ovn._admin.reader import NOTHING, PORTS
from rwcache.ovn._admin.records import Address, Records
from rwcache.ovn._admin.southbound import Southbound
from rwcache.ovn._client.values import Json
from rwcache.ovn._follow.status import Status
from rwcache.ovn._site.health import Health
from rwcache.ovn._site.northd import NORTHD_TIME
from rwcache.ovn._site.pings import ANSWERS_OFF, Pings
from rwcache.ovn._site.source import AgentSource

FAILOVER_PAUSE = 5.0  # between two looks at a router without a gateway. Gateways take 3 s.


class Faults(NamedTuple):
    """What is wrong with the control plane, and so makes `alive` unreliable. "" if nothing is."""

    southbound: str
    northbound: str
    northd: str
    answers_off: str
    no_answers: str


class Look(NamedTuple):
    """The outcome of one look at the database."""

    judgment: Judgment
    health: Health
    down: set[str]  # the ids of the agents that were judged to be
    networks: set[str]  # the physical ones in use
    datapaths: int  # how many logical switches and routers there are
    began_at: float  # by the monotonic clock

    @property
    def age(self) -> float:
        return time.monotonic() - self.began_at

    def confirming(self, earlier: "Look") -> "Look":
        """Leave out what has only just lost its chassis, as in a failover or when it is made."""
        before, judgment = earlier.judgment.unserved, self.judgment
        routers = [each for each in judgment.unserved_routers if each.name in before]
        ports = [each for each in judgment.unserved_external_ports if each.name in before]
        lasting = judgment._replace(unserved_routers=routers, unserved_external_ports=ports)
        return self._replace(judgment=lasting)


class Admin:
    def __init__(
        self, status: Callable[[], Status], source: AgentSource, pings: Pings, sb: Southbound
    ) -> None:
        self.status = status
        self.health = source.roster.health
        self.pings = pings
        self.southbound = sb

    def faults(self, northd_patience: float = NORTHD_TIME, *, wait: bool = False) -> Faults:
        """A site that has just connected must `wait` to see whether ovn-northd is only busy."""
        if wait:
            self.pings.northd_stalls(northd_patience)
        status, health, northd = self.status(), self.health(), self.pings.northd
        faults = Faults("", "", "", ANSWERS_OFF if status.answers_off else "", "")
        if not status.connected:
            faults = faults._replace(southbound=f"lost {status.remote}: {status.problem}")
        if northd and not status.nb_connected:
            faults = faults._replace(northbound=f"lost the Northbound database: {northd.problem()}")
        if status.northd_behind and (status.northd_wait or 0) >= northd_patience:
            faults = faults._replace(
                northd=f"ovn-northd is behind by {words.counted(status.northd_behind, 'ping')}, "
                f"and one has waited {status.northd_wait:.0f} s or more: is it running, "
                "and is the Southbound database writable?"
            )
        if health.entries and not status.answers_off and not health.has_recent_answer():
            faults = faults._replace(
                no_answers=f"no recent ping: no agent has answered in {health.down_after:g} s, "
                "so a dead one may still show as alive; try `rwcache ping`"
            )
        return faults

    def look(self, about: Collection[str] | None = None, timeout: float | None = None) -> Look:
        """Judge every host. Or find all that depends on the hosts of some chassis, idle or not.

        The verdicts then hold only for those hosts, and for the names that no chassis has.
        """
        start = time.monotonic()
        with self.southbound.reader(timeout) as reader:
            vteps = reader.select("Chassis", "", ["vtep_logical_switches", "!=", NOTHING])
            health = self.health()
            down = list(inventory.down_agents(health, answers_off=self.status().answers_off))
            chassis = list(inventory.chassis(self.southbound, {row.uuid for row in vteps}))
            departed = {name: entry.host for name, entry in health.departed.items()}
            records = Records(chassis, down, (), departed, time.time())
            fetcher = fetch.Fetcher(reader, chassis)
            ailing = {agent.chassis for agent in down}
            hosts = {each.uuid for each in chassis if each.name in ailing or each.is_leftover}
            if about is None:
                fetcher.pick_cut_off(records.live().values())
            else:
                fetcher.pick_held(hosts)
                named = {each.host for each in chassis if each.name in about}
                hosts = {each.uuid for each in chassis if each.host in named}
                fetcher.pick_waiting(hosts)
            fetcher.pick_bound(hosts)
            fetcher.pick_unbound()
            bindings = fetcher.bindings()
            datapaths = len(reader.distinct("Datapath_Binding", "tunnel_key"))
        judgment = judge(records._replace(bindings=bindings))
        networks = {name for each in fetcher.networks.values() for name in each}
        return Look(judgment, health, {agent.id for agent in down}, networks, datapaths, start)

    def use_of(self, name: str) -> tuple[str, list[list[Json]]]:
        """Return why a chassis must stay, or else the queries that must find no port as it goes."""
        judgment = self.look([name]).judgment
        if (reason := judgment.why_in_use(name)) or name not in judgment.chassis:
            return reason, []
        with self.southbound.reader() as reader:
            return "", fetch.workload_queries(reader, judgment.chassis[name])

    def hosts(self) -> dict[str, str]:
        """Return the host of each chassis, by its name."""
        return {each.name: each.host for each in inventory.chassis(self.southbound, ())}

    def addresses(self) -> dict[str, list[Address]]:
        """Return the tunnel addresses of each chassis, by its name."""
        found = defaultdict(list)
        with self.southbound.reader() as reader:
            for row in reader.select("Encap", "chassis_name type ip"):
                found[row.chassis_name].append(Address(row.type, row.ip))
        return {name: sorted(addresses) for name, addresses in found.items()}

    def devices(self, ports: Iterable[UUID]) -> dict[UUID, tuple[str, str]]:
        """Return Neutron's owner and id of the device that has each port, such as a server."""
        found = {}
        with self.southbound.reader() as reader:
            for row in reader.by_uuid(PORTS, "external_ids", ports):
                get = row.external_ids.get
                found[row.uuid] = get("neutron:device_owner", ""), get("neutron:device_id", "")
        return found
