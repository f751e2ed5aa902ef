"""`rwcache delete`: removes agents without asking, but says what went with them."""

from argparse import Namespace

from rwcache._terminal import printable
from rwcache.cli import _output, _selection, _settings, _words
from rwcache.ovn import _cargo, _inventory
from rwcache.ovn._census import Census
from rwcache.ovn._inventory import Chassis
from rwcache.ovn._site import parts_of


def delete(arguments: Namespace) -> int:
    with _settings.resolve(arguments).connect() as site:
        roster, _, southbound = parts_of(site)
        census = roster.census()

        def survives(name: str) -> bool:
            return census.is_alive(name) and name not in arguments.ids

        with southbound.reader() as reader:
            everyone = _inventory.read_chassis(reader)
            survey = _cargo.Survey(reader, everyone, survives)
            cargo = {
                c.name: _words.cargo(survey.cargo(c)) for c in everyone if c.name in arguments.ids
            }
        for key in arguments.ids:
            if arguments.dry_run:
                found = key in census.nodes or key in cargo
                print(
                    printable(f"would delete {key}" if found else f"{key} is not there"), flush=True
                )
            else:
                found = site.delete_agent(key)
                print(printable(f"deleted {key}" if found else f"{key} was not there"), flush=True)
            if not found:
                _suggest_ids(key, census, everyone)
            elif cargo.get(key):
                _output.note(f"{key} {'carries' if arguments.dry_run else 'carried'} {cargo[key]}")
    return 0


def _suggest_ids(name: str, census: Census, everyone: list[Chassis]) -> None:
    """A host's name deletes nothing: its old chassis and its new one may both have it."""
    hosts = _selection.hosts_called(name, {chassis.host for chassis in everyone})
    for host in sorted(hosts):
        ids = []
        for chassis in (each for each in everyone if each.host == host):
            if (node := census.nodes.get(chassis.name)) is None:
                ids.append(f"{chassis.name} (a chassis without an agent)")
            for member in node.members if node else ():
                state = "alive" if census.is_alive(member.id) else "down"
                ids.append(f"{member.id} ({member.type.name.lower()}, {state})")
        _output.note(f"{host} is a host, and delete takes ids: {', '.join(ids)}")
