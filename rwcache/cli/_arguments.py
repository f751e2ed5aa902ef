"""The command's flags."""

import argparse
import os
from collections.abc import Sequence
from typing import Any, NoReturn

from rwcache import __version__
from rwcache.cli import _values

_COMMANDS = ("agents", "show", "check", "watch", "exporter", "ping", "delete", "prune", "sandbox")


class UsageError(ValueError):
    """Bad flags. `program` is the command, with the subcommand if the parser got that far."""

    def __init__(self, message: str, program: str) -> None:
        super().__init__(message)
        self.program = program


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, self.prog)


class _CriticalOrCertificate(argparse.Action):
    """For `check`, -c is the threshold of every monitoring plugin, and ovn-sbctl's certificate."""

    def __call__(self, parser: Any, namespace: Any, text: Any, flag: str | None = None) -> None:
        try:
            threshold = None if os.path.exists(text) else _values.threshold(text)
        except argparse.ArgumentTypeError as error:
            if text[:1].isdigit() and not any(map(str.isalpha, text)):
                raise argparse.ArgumentError(self, str(error)) from None
            threshold = None
        if threshold is None:
            namespace.certificate = text
        else:
            namespace.critical = threshold


def command_in(argv: Sequence[str]) -> str | None:
    """Which subcommand is meant, even if the flags cannot be parsed."""
    return next((word for word in argv if word in _COMMANDS), None)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    arguments = _parser().parse_args(argv)
    given = vars(arguments)
    arguments.config = given.pop("config_before", []) + given.pop("config_after", [])
    return arguments


def _parser() -> Parser:
    top = Parser(
        prog="rwcache", description="List, watch and manage OVN agents.", allow_abbrev=False
    )
    _add_connection(top, "config_before")
    _add_version(top)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> Parser:
        parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name != "sandbox":
            _add_connection(parser, "config_after", short_certificate=name != "check")
        return parser

    _add_agents(command("agents", "list the agents"))

    add = command("show", "explain one host: why it is down, and what is on it").add_argument
    add("name", metavar="NAME", help="a host, a chassis or an agent's id")
    add("--format", choices=("text", "json"), default="text")

    _add_check(command("check", "judge the hosts in one line, as a monitoring plugin"))

    add = command("watch", "print the agents, and then changes as they happen").add_argument
    add("--format", choices=("text", "json"), default="text")
    add("--ping", action="store_true", help="keep pinging, so that dead agents show")
    add("--heartbeats", action="store_true", help="also print the answers to pings")

    _add_exporter(command("exporter", "serve metrics to Prometheus, and a status page"))

    add = command("ping", "ask every agent for a sign of life").add_argument
    add(
        "--wait",
        action="store_true",
        help="wait until a new ping is allowed, which can take half of --down-after, and exit with "
        "1 if an answer to it is missing",
    )

    add = command("delete", "remove agents, and tell Neutron").add_argument
    add("ids", nargs="+", metavar="ID", help="an agent's id; an unknown one is no error")
    add("--dry-run", action="store_true", help="only say what would go, and what it carries")
    add("--force", action="store_true", help="also a chassis that is in use")

    add = command("prune", "list, or remove, the chassis that have long been down").add_argument
    add(
        "--down-for",
        type=_values.duration,
        required=True,
        metavar="TIME",
        help="a number and s, m, h, d or w, such as 7d; it counts from --down-after past the last "
        "answer",
    )
    add("--ping", action="store_true", help="ping first if one is due, and wait for the answers")
    add("--yes", action="store_true", help="remove them, and tell Neutron")
    add(
        "--force",
        action="store_true",
        help="also those that carry ports or gateways, or have missed only two pings",
    )

    add = command("sandbox", "run a private OVN until Ctrl-C").add_argument
    count = _values.count
    add("--chassis", type=count, default=3, metavar="N", help="simulated chassis (default: 3)")
    add("--controllers", type=count, default=0, metavar="N", help="real ovn-controllers")
    add("--cluster", action="store_true", help="make the Southbound database a RAFT cluster")
    return top


def _add_version(parser: Parser) -> None:
    parser.add_argument("-V", "--version", action="version", version=f"rwcache {__version__}")


def _add_connection(parser: Parser, config: str, *, short_certificate: bool = True) -> None:
    """These flags can stand on either side of the subcommand, whose values replace the others.

    So they have no defaults here, and each side collects its config files under its own name.
    """
    add = parser.add_argument_group("connection", argument_default=argparse.SUPPRESS).add_argument
    seconds = _values.seconds
    add(
        "--sb",
        metavar="REMOTES",
        help="the Southbound database (default: $OVN_SB_DB, or ovn-sbctl's local socket)",
    )
    add("--nb", metavar="REMOTES", help="the Northbound database, for pings (default: $OVN_NB_DB)")
    add(
        "--config-file",
        action="append",
        type=_values.ConfigFile,
        dest=config,
        metavar="FILE",
        help="take these settings from a file of Neutron's; may be repeated",
    )
    add(
        "--config-dir",
        action="append",
        type=_values.ConfigDir,
        dest=config,
        metavar="DIR",
        help="the same, from the *.conf files in a folder",
    )
    add(
        "-t",
        "--timeout",
        type=seconds,
        metavar="S",
        help="for connecting and each change, or for the whole of a check (default: 30)",
    )
    add("--down-after", type=seconds, metavar="S", help="Neutron's agent_down_time (default: 75)")
    add(
        "--probe-interval",
        type=_values.seconds_or_off,
        metavar="S",
        help="0 for none (default: 10)",
    )
    add("-p", "--private-key", metavar="FILE", help="for ssl: remotes")
    add(*["-c"] * short_certificate, "--certificate", metavar="FILE", help="for ssl: remotes")
    add("-C", "--ca-cert", metavar="FILE", help="for ssl: remotes")


def _add_filters(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "-H",
        "--host",
        action="append",
        help="only this host; failing an exact match, letter case and a missing domain are "
        "ignored; may be repeated",
    )
    add(
        "--type",
        action="append",
        type=_values.agent_type,
        help=f"only {', '.join(_values.TYPES)}; may be repeated",
    )
    add("--zone", action="append", help="only this availability zone; may be repeated")


def _add_agents(parser: Parser) -> None:
    add = parser.add_argument
    add("--format", choices=("table", "json", "csv"), default="table")
    add("--long", action="store_true", help="add the counter, pings behind, chassis and mappings")
    _add_filters(parser)
    liveness = parser.add_mutually_exclusive_group().add_argument
    liveness("--alive", action="store_const", const=True, help="only live agents")
    liveness("--down", action="store_const", const=False, dest="alive", help="only dead agents")
    add("--ping", action="store_true", help="ping first if one is due, and wait for the answers")
    add("--check", action="store_true", help="exit with 1 if a match is down, or there is none")


def _add_check(parser: Parser) -> None:
    _add_filters(parser)
    add = parser.add_argument
    add("--ping", action="store_true", help="ping first if one is due, and wait for the answers")
    add(
        "-w",
        "--warning",
        type=_values.threshold,
        metavar="N[%]",
        help="a warning if more agents than this are down (default: 0)",
    )
    add(
        "--critical",
        type=_values.threshold,
        metavar="N[%]",
        help="critical if more than this are down (default: no limit)",
    )
    add(
        "-c",
        action=_CriticalOrCertificate,
        default=argparse.SUPPRESS,
        metavar="N[%]|FILE",
        help="--critical, or with a file --certificate",
    )
    add("-v", "--verbose", action="count", help="list the hosts in trouble, and what is unserved")
    _add_version(parser)
    add(
        "--min-agents",
        type=_values.count,
        default=1,
        metavar="N",
        help="critical if fewer agents match (default: 1)",
    )
    add(
        "--min-datapaths",
        type=_values.count,
        default=0,
        metavar="N",
        help="critical if there are fewer logical switches and routers (default: 0)",
    )
    add(
        "--northd-wait",
        type=_values.seconds,
        default=15.0,
        metavar="S",
        help="critical if a ping waits this long for ovn-northd (default: 15)",
    )


def _add_exporter(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--listen",
        type=_values.address,
        default=f"{_values.LOOPBACK}:9642",
        metavar="HOST:PORT",
        help="where to serve /metrics and the status page (default: %(default)s)",
    )
    add(
        "--ping",
        action=argparse.BooleanOptionalAction,
        help="keep pinging, so that dead agents show (default: if there is a Northbound database)",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--print-rules", action="store_true", help="print Prometheus alert rules, and exit")
    add("--print-unit", action="store_true", help="print a systemd unit, and exit")
