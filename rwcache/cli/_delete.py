"""`rwcache delete`: removes agents, but no chassis that is in use unless it is forced to."""

from argparse import Namespace

from rwcache._terminal import printable
from rwcache.cli import _output, _selection, _settings
from rwcache.ovn._admin import words
from rwcache.ovn._admin.admin import Look
from rwcache.ovn._connect import admin_of


def delete(arguments: Namespace) -> int:
    with _settings.resolve(arguments).connect() as site:
        look = admin_of(site).look(arguments.ids)
        judgment, status = look.judgment, 0
        left_behind: set[str] = set()  # the names that ports or routers may still ask for
        for key in arguments.ids:
            if (reason := judgment.why_in_use(key)) and not arguments.force:
                _output.note(f"keeping {key}: {reason}; --force deletes it anyway")
                status = 1
                continue
            if arguments.dry_run:
                found = key in judgment.chassis or key in look.health
                outcome = f"would delete {key}" if found else f"{key} is not there"
            else:
                found = site.delete_agent(key, force=arguments.force)
                outcome = f"deleted {key}" if found else f"{key} was not there"
            print(printable(outcome), flush=True)
            if key in judgment.chassis:
                if carried := words.carried(judgment.impact_of(key)):
                    _output.note(f"{key} {'carries' if arguments.dry_run else 'carried'} {carried}")
                    left_behind |= {key, judgment.host_of(key)}
            elif not found:
                is_explained = any([_say_what_remains(key, look), _suggest_ids(key, look)])
                if not (is_explained or arguments.dry_run):
                    _output.note(
                        "Neutron and any exporter forget only an agent or a host with exactly the "
                        f"name {key!r}; an alert has that name in its label `host`"
                    )
        if left_behind and not arguments.dry_run:
            look = admin_of(site).look(())
            for name in sorted(left_behind):
                _say_what_remains(name, look)
    return status


def _say_what_remains(name: str, look: Look) -> bool:
    """Name what keeps a host that has gone in trouble. Return whether anything does."""
    judgment = look.judgment
    gone = {each.host for each in judgment.troubles} & judgment.impacts.keys()
    hosts = _selection.hosts_called(name, gone - judgment.chassis.keys())
    for host in sorted(hosts):
        impact = judgment.impact_of(host)
        ports = list(dict.fromkeys([*(port.name for port in impact.ports), *impact.stranded_ports]))
        askers = filter(None, (words.listed(ports, "port"), words.routers(impact.stranded_routers)))
        _output.note(
            f"{host} stays in trouble while it is asked for by {' and '.join(askers)}: "
            "delete or move those, which `rwcache show` lists"
        )
    return bool(hosts)


def _suggest_ids(name: str, look: Look) -> bool:
    """A host's name deletes nothing, since it may have two chassis. Return whether it is one."""
    everyone, agents = look.judgment.chassis.values(), look.health.agents()
    hosts = _selection.hosts_called(name, {chassis.host for chassis in everyone})
    for host in sorted(hosts):
        own = (agent for agent in agents if agent.host == host)
        ids = [f"{a.id} ({a.type.name.lower()}, {'alive' if a.alive else 'down'})" for a in own]
        bare = (each for each in everyone if each.host == host and each.name not in look.health)
        ids += [f"{chassis.name} (a chassis without an agent)" for chassis in bare]
        _output.note(f"{host} is a host, and delete takes ids: {', '.join(ids)}")
    return bool(hosts)
