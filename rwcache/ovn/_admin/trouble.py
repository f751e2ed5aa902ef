"""The hosts in trouble: why each is, and what it strands. `check` and the exporter report these."""

import dataclasses
import enum
from collections.abc import Container, Mapping

from rwcache.ovn._admin import bridges, failover, words
from rwcache.ovn._admin.impact import Impact, combined
from rwcache.ovn._admin.inventory import Chassis
from rwcache.ovn._admin.reader import Reader
from rwcache.ovn._admin.survey import is_stale_request, survey
from rwcache.ovn._site.health import Health
from rwcache.ovn._site.rows import Node

_STOPPED = "its chassis has left the database, as it does when ovn-controller is stopped"


class Kind(enum.StrEnum):
    """From the worst to the mildest."""

    STRANDED = "stranded"  # it is down, gone or cut off, and ports or routers depend on it
    AGENT = "agent"  # its controller is alive, and one of its Python agents is not
    DROPPED = "dropped"  # it is alive, and ports that were up on it are bound nowhere
    DOWN = "down"  # something on it is down, and nothing is known to depend on that
    GONE = "gone"  # it has no chassis, and nothing that was running depends on it

    @property
    def is_critical(self) -> bool:
        return self in (Kind.STRANDED, Kind.AGENT)


class Condition(enum.StrEnum):
    """Each can follow the host's name."""

    DOWN = "is down"
    REPLACED = "has an old chassis that is down"
    GONE = "has no chassis"
    UNMAPPED = "lacks a bridge mapping"


@dataclasses.dataclass
class Trouble:
    host: str  # or a chassis's name, if nothing tells which host had it
    kind: Kind = Kind.GONE
    agents: list[str] = dataclasses.field(default_factory=list)  # the ids of those that are down
    condition: Condition = Condition.DOWN
    causes: list[str] = dataclasses.field(default_factory=list)  # other than those agents
    impact: Impact = dataclasses.field(default_factory=Impact)
    dropped: list[str] = dataclasses.field(default_factory=list)  # the names of those ports

    def add(self, kind: Kind, impact: Impact | None = None) -> None:
        if impact is not None:
            self.impact = combined([self.impact, impact])
        self.kind = min(self.kind, Kind.STRANDED if self.impact.strands else kind, key=_rank)

    def reasons(self, health: Health) -> list[str]:
        # A controller takes its Python agents down with it, which needs no telling.
        controllers = [k for k in self.agents if (n := health.node(k)) and n.controller.id == k]
        return self.causes + [
            f"{key} ({health.agent(key).type.name.lower()}): {health.verdict(key).reason}"
            for key in controllers or self.agents
        ]

    def summary(self, health: Health) -> str:
        """Return a phrase that can follow the host's name."""
        if self.kind is Kind.DROPPED:
            return words.dropped(self.dropped)
        kinds = sorted({health.agent(key).type.name.lower() for key in self.agents})
        if self.impact.strands or not {"controller", "gateway"}.isdisjoint(kinds) or not kinds:
            return f"{self.condition}, and strands {words.stranded(self.impact)}"
        return f"has a {' and a '.join(kinds)} agent that is down"


def down_agents(
    health: Health, *, answers_off: bool, known: Container[str] = ()
) -> dict[str, Node]:
    """While answers are off, silence proves nothing new. A deleted chassis still does.

    `known` has those that were down already.
    """
    return {
        key: node
        for key, node in health.all_nodes().items()
        if not health.is_alive(key)
        and (not answers_off or node.chassis_row is None or key in known)
    }


def find(
    reader: Reader,
    everyone: list[Chassis],
    health: Health,
    down: Mapping[str, Node],
    former_hosts: Mapping[str, str],
) -> list[Trouble]:
    """Return them, the worst first. `former_hosts` has the host of each name seen earlier."""
    hosts = {**former_hosts, **{chassis.name: chassis.host for chassis in everyone}}
    # A chassis without a private row has no controller that could answer.
    silent = {c.name for c in everyone if c.name in down or c.is_leftover}
    working = {c.name for c in everyone if c.kind == "local"} - silent
    networks = bridges.read_networks(reader)
    in_use, holders = bridges.in_use(networks), failover.holders(reader)
    lacking = [c for c in everyone if c.name in working and c.lacks(in_use)]
    on_duty = {chassis.name for chassis in lacking if chassis.uuid in holders}
    cut_off = bridges.with_cut_off_ports(reader, networks, lacking)
    found = survey(reader, everyone, silent | cut_off, working.__contains__, duties_of=on_duty)
    troubles: dict[str, Trouble] = {}

    def of(name: str) -> Trouble:
        host = hosts.get(name) or name
        return troubles.setdefault(host, Trouble(host))

    for key, node in down.items():
        trouble = of(node.controller.id)
        trouble.agents.append(key)
        is_alone = node.controller.id in working and not _is_superseded(key, node)
        trouble.add(Kind.AGENT if is_alone else Kind.DOWN)
    served = {hosts[name] for name in working}
    for name, impact in found.present.items():
        if name in down:
            if hosts[name] in served:
                of(name).condition = Condition.REPLACED
            if any(each.stuck and each.successors for each in impact.gateways):
                of(name).causes.append(words.NO_FAILOVER)
            of(name).add(Kind.DOWN, impact)
        elif name in silent and impact.strands:
            of(name).causes.append("its chassis has no private row, so no controller answers")
            of(name).add(Kind.DOWN, impact)
        elif name in working and impact.while_alive.strands:
            of(name).condition = Condition.UNMAPPED
            of(name).causes.append(words.unmapped(impact.while_alive))
            of(name).add(Kind.DOWN, impact.while_alive)
        if name in working and impact.dropped_ports:
            of(name).dropped += impact.dropped_ports
            of(name).causes.append(f"it {words.dropped(impact.dropped_ports)}: {words.WHY_DROPPED}")
            of(name).add(Kind.DROPPED)
    occupied = {chassis.host for chassis in everyone} | {chassis.name for chassis in everyone}
    stopped = {n for n, node in health.departed.items() if occupied.isdisjoint((n, node.host))}
    for name in (*sorted(stopped), *sorted(found.absent.keys() - stopped)):
        impact = found.absent.get(name, Impact())
        if name not in stopped and not impact.strands:
            continue
        trouble = of(name)
        if not trouble.agents:
            trouble.condition = Condition.GONE
        if name not in hosts and name not in stopped and is_stale_request(name, impact, everyone):
            waiting = words.stranded(impact)
            trouble.causes.append(f"no chassis has this name, yet it is asked for by {waiting}")
            continue
        trouble.add(Kind.GONE, impact)
        if not trouble.causes:
            trouble.causes.append(_STOPPED if name in stopped else words.absence(name, everyone))
    return sorted(troubles.values(), key=_gravity)


def _is_superseded(agent_id: str, node: Node) -> bool:
    """A metadata agent beside an OVN Neutron agent may be a mere leftover."""
    return not node.lists(agent_id) and agent_id in node.private_row.external_ids.values()


def _rank(kind: Kind) -> int:
    return list(Kind).index(kind)


def _gravity(trouble: Trouble) -> tuple[int, int, int, str]:
    routers, ports = trouble.impact.stranded_routers, trouble.impact.stranded_ports
    return _rank(trouble.kind), -len(routers), -len(ports), trouble.host
