"""Reads our settings from Neutron's configuration files, as Neutron itself would."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from oslo_config import cfg

_TLS_FILES = ("private_key", "certificate", "ca_cert")
_A_YEAR = 365 * 86400
_LONGEST_COMPLAINT = 400  # oslo.config quotes the bad line, however long it is


class Database(NamedTuple):
    remotes: str | None = None
    tls: tuple[str | None, ...] = (None, None, None)  # the key, the certificate and the CA's


class NeutronSettings(NamedTuple):
    sb: Database = Database()
    nb: Database = Database()
    agent_down_time: int | None = None


def read(paths: Sequence[str]) -> NeutronSettings:
    """A later file overrides an earlier one. Raise a ValueError that names the file at fault."""
    try:
        return _read(paths)
    except (cfg.Error, OSError, ValueError, RecursionError) as error:
        # Not every error has a file name in it.
        culprit = next(paths[n - 1] for n in range(len(paths), 0, -1) if _can_read(paths[: n - 1]))
        reason = textwrap.shorten(str(error), _LONGEST_COMPLAINT)
        raise ValueError(f"cannot use the config file {culprit}: {reason}") from error


def _can_read(paths: Sequence[str]) -> bool:
    try:
        _read(paths)
    except (cfg.Error, OSError, ValueError, RecursionError):
        return False
    return True


def _read(paths: Sequence[str]) -> NeutronSettings:
    conf = cfg.ConfigOpts()
    conf.register_opt(cfg.IntOpt("agent_down_time", min=1, max=_A_YEAR))
    conf.register_opt(cfg.StrOpt("state_path", default="/var/lib/neutron"))  # for $state_path
    for side in ("sb", "nb"):
        for name in ("connection", *_TLS_FILES):
            conf.register_opt(cfg.StrOpt(f"ovn_{side}_{name}"), group="ovn")
    # Only the files that were named: none from the usual folders, and no OS_* variables.
    flags = [f"--config-file={path}" for path in paths]
    conf(flags, prog="rwcache", default_config_files=[], default_config_dirs=[], use_env=False)

    def database(side: str) -> Database:
        tls = tuple(conf.ovn[f"ovn_{side}_{name}"] or None for name in _TLS_FILES)
        return Database(conf.ovn[f"ovn_{side}_connection"] or None, tls)

    return NeutronSettings(database("sb"), database("nb"), conf["agent_down_time"])
