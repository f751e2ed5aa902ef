"""`rwcache delete`: removes agents, but no chassis that is in use unless it is forced to."""

from argparse import Namespace

from rwcache._terminal import printable
from rwcache.cli import _output, _selection, _settings
from rwcache.ovn._admin import inventory, usage, words
from rwcache.ovn._admin.inventory import Chassis
from rwcache.ovn._connect import parts_of
from rwcache.ovn._site.health import Health


def delete(arguments: Namespace) -> int:
    with _settings.resolve(arguments).connect() as site:
        source, _, southbound = parts_of(site)
        health = source.health()

        def survives(name: str) -> bool:
            return health.is_alive(name) and name not in arguments.ids

        with southbound.reader() as reader:
            everyone = inventory.read_chassis(reader)
        known = {*health.all_nodes(), *(chassis.name for chassis in everyone)}
        # All are judged first: two gateways that go together cannot stand in for each other.
        usages = usage.of(southbound, arguments.ids, survives)
        status = 0
        for key in arguments.ids:
            impact = usages[key].impact
            if impact.is_in_use and not arguments.force:
                _output.note(f"keeping {key}: {usage.why_kept(impact)}; --force deletes it anyway")
                status = 1
                continue
            if arguments.dry_run:
                found = key in known
                outcome = f"would delete {key}" if found else f"{key} is not there"
            else:
                found = site.delete_agent(key, force=arguments.force)
                outcome = f"deleted {key}" if found else f"{key} was not there"
            print(printable(outcome), flush=True)
            if not found:
                if not _suggest_ids(key, health, everyone) and not arguments.dry_run:
                    _output.note(f"Neutron and any exporter have been told to forget {key}")
            elif carried := words.carried(impact):
                _output.note(f"{key} {'carries' if arguments.dry_run else 'carried'} {carried}")
    return status


def _suggest_ids(name: str, health: Health, everyone: list[Chassis]) -> bool:
    """A host's name deletes nothing: its old chassis and its new one may both have it.

    Return whether it is one.
    """
    hosts = _selection.hosts_called(name, {chassis.host for chassis in everyone})
    for host in sorted(hosts):
        ids = []
        for chassis in (each for each in everyone if each.host == host):
            if (node := health.nodes.get(chassis.name)) is None:
                ids.append(f"{chassis.name} (a chassis without an agent)")
            for member in node.members if node else ():
                state = "alive" if health.is_alive(member.id) else "down"
                ids.append(f"{member.id} ({member.type.name.lower()}, {state})")
        _output.note(f"{host} is a host, and delete takes ids: {', '.join(ids)}")
    return bool(hosts)
