"""Reads our settings from the environment variables that ovn-sbctl and ovn-nbctl read."""

import os
import shlex

from rwcache.cli._arguments import Parser
from rwcache.cli._neutron_files import Database


def read(side: str) -> Database:
    """`side` is "SB" or "NB". Options that say nothing of the connection are ignored."""
    variable = f"OVN_{side}CTL_OPTIONS"
    parser = Parser(add_help=False)
    parser.add_argument("--db", default=os.environ.get(f"OVN_{side}_DB"))
    parser.add_argument("-p", "--private-key")
    parser.add_argument("-c", "--certificate")
    parser.add_argument("-C", "--ca-cert", "--bootstrap-ca-cert")
    try:
        found, _ = parser.parse_known_args(shlex.split(os.environ.get(variable, "")))
    except ValueError as error:
        raise ValueError(f"cannot use ${variable}: {error}") from error
    return Database(found.db or None, (found.private_key, found.certificate, found.ca_cert))
