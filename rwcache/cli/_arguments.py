"""The command's flags."""

import argparse
import os
from collections.abc import Sequence

from rwcache import AgentType, __version__
from rwcache._terminal import Parser

_TYPES = {kind.name.lower(): kind for kind in AgentType}
_MOST_CHASSIS = 100_000


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) <= 86400:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected seconds, above 0 and at most a day, not {text!r}")


def _seconds_or_off(text: str) -> float:
    return 0 if text == "0" else _seconds(text)


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) <= _MOST_CHASSIS):
        raise argparse.ArgumentTypeError(f"expected 0 to {_MOST_CHASSIS}, not {text!r}")
    return int(text)


def _agent_type(text: str) -> AgentType:
    for name, kind in _TYPES.items():
        if text.lower() in (name, kind.lower()):
            return kind
    raise argparse.ArgumentTypeError(f"unknown type {text!r}: choose from {', '.join(_TYPES)}")


def _connection_flags() -> Parser:
    """No defaults here, so that the flags can stand on either side of the subcommand."""
    flags = Parser(add_help=False, argument_default=argparse.SUPPRESS)
    add = flags.add_argument_group("connection").add_argument
    add("--sb", metavar="REMOTES", help="the Southbound database (default: $OVN_SB_DB)")
    add("--nb", metavar="REMOTES", help="the Northbound database, for pings (default: $OVN_NB_DB)")
    add(
        "--timeout", type=_seconds, metavar="S", help="for connecting and each change (default: 30)"
    )
    add("--down-after", type=_seconds, metavar="S", help="Neutron's agent_down_time (default: 75)")
    add("--probe-interval", type=_seconds_or_off, metavar="S", help="0 for none (default: 10)")
    add("-p", "--private-key", metavar="FILE", help="for ssl: remotes")
    add("-c", "--certificate", metavar="FILE", help="for ssl: remotes")
    add("-C", "--ca-cert", metavar="FILE", help="for ssl: remotes")
    return flags


def parser() -> Parser:
    connection = _connection_flags()
    top = Parser(
        prog="rwcache",
        description="List, watch and manage OVN agents.",
        parents=[connection],
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"rwcache {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *parents: Parser) -> Parser:
        return commands.add_parser(
            name, help=summary, description=summary, parents=list(parents), allow_abbrev=False
        )

    agents = command("agents", "list the agents", connection)
    add = agents.add_argument
    add("--format", choices=("table", "json", "csv"), default="table")
    add("--host", action="append", help="only this host; may be repeated")
    add(
        "--type",
        action="append",
        type=_agent_type,
        help=f"only {', '.join(_TYPES)}; may be repeated",
    )
    add("--zone", action="append", help="only this availability zone; may be repeated")
    liveness = agents.add_mutually_exclusive_group().add_argument
    liveness("--alive", action="store_const", const=True, help="only live agents")
    liveness("--down", action="store_const", const=False, dest="alive", help="only dead agents")
    add("--ping", action="store_true", help="ping first, and wait for the answers")
    add("--check", action="store_true", help="exit with 1 if an agent that matches is down")

    add = command("watch", "print changes as they happen", connection).add_argument
    add("--format", choices=("text", "json"), default="text")
    add("--ping", action="store_true", help="keep pinging, so that dead agents show")
    add("--heartbeats", action="store_true", help="also print the answers to pings")

    add = command("ping", "ask every agent for a sign of life", connection).add_argument
    add("--wait", action="store_true", help="wait for the answers; exit with 1 if any is missing")

    add = command("delete", "remove agents, and tell Neutron", connection).add_argument
    add("ids", nargs="+", metavar="ID")

    add = command("sandbox", "run a private OVN until Ctrl-C").add_argument
    add("--chassis", type=_count, default=3, metavar="N", help="simulated chassis (default: 3)")
    add("--controllers", type=_count, default=0, metavar="N", help="real ovn-controllers")
    add("--cluster", action="store_true", help="make the Southbound database a RAFT cluster")
    return top


def parse(top: Parser, argv: Sequence[str] | None) -> argparse.Namespace:
    arguments = top.parse_args(argv)
    for name in ("sb", "nb"):
        vars(arguments).setdefault(name, os.environ.get(f"OVN_{name.upper()}_DB") or None)
    arguments.pings = arguments.command == "ping" or getattr(arguments, "ping", False)
    if arguments.command != "sandbox" and arguments.sb is None:
        top.error("no Southbound database: pass --sb or set OVN_SB_DB")
    if arguments.pings and arguments.nb is None:
        top.error("a ping needs the Northbound database: pass --nb or set OVN_NB_DB")
    return arguments
