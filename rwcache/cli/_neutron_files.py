"""Reads our settings from Neutron's configuration files, as Neutron itself would."""

import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from oslo_config import cfg

from rwcache.cli._values import ConfigDir, ConfigFile

_TLS_FILES = ("private_key", "certificate", "ca_cert")
_A_YEAR = 365 * 86400
_LONGEST_COMPLAINT = 400  # oslo.config quotes the bad line, however long it is
_ERRORS = (cfg.Error, OSError, ValueError, RecursionError)


class Database(NamedTuple):
    remotes: str | None = None
    tls: tuple[str | None, ...] = (None, None, None)  # the key, the certificate and the CA's


class NeutronSettings(NamedTuple):
    sb: Database = Database()
    nb: Database = Database()
    agent_down_time: int | None = None


def read(paths: Sequence[ConfigFile]) -> NeutronSettings:
    """A later file overrides an earlier one, and oslo.config's variables override them all.

    Those count only beside a file, since they are Neutron's. Raise a ValueError that names the
    source at fault.
    """
    try:
        return _read(paths, use_env=bool(paths))
    except _ERRORS as error:
        reason = textwrap.shorten(str(error), _LONGEST_COMPLAINT)
        raise ValueError(f"cannot use {_culprit(paths)}: {reason}") from error


def _culprit(paths: Sequence[ConfigFile]) -> str:
    """Not every error names its source, and some name the wrong one."""
    if _can_read(paths):
        return "the variables $OS_DEFAULT__* and $OS_OVN__*"
    path = next(paths[n - 1] for n in range(len(paths), 0, -1) if _can_read(paths[: n - 1]))
    return f"the config {'folder' if isinstance(path, ConfigDir) else 'file'} {path}"


def _can_read(paths: Sequence[ConfigFile]) -> bool:
    try:
        _read(paths, use_env=False)
    except _ERRORS:
        return False
    return True


def _read(paths: Sequence[ConfigFile], *, use_env: bool) -> NeutronSettings:
    conf = cfg.ConfigOpts()
    conf.register_opt(cfg.IntOpt("agent_down_time", min=1, max=_A_YEAR))
    conf.register_opt(cfg.StrOpt("state_path", default="/var/lib/neutron"))  # for $state_path
    for side in ("sb", "nb"):
        for name in ("connection", *_TLS_FILES):
            conf.register_opt(cfg.StrOpt(f"ovn_{side}_{name}"), group="ovn")
    # Neutron reads neutron.conf unless a file is named, and neutron.conf.d unless a folder is. So
    # one of them implies the other beside it.
    named = [Path(os.path.expanduser(path)) for path in paths]
    files = [path.with_suffix("") for path in named if path.name == "neutron.conf.d"]
    conf(
        [f"{path.flag}={path}" for path in paths],
        prog="rwcache",
        default_config_files=[str(path) for path in files if path.exists()],
        default_config_dirs=[f"{path}.d" for path in named if path.name == "neutron.conf"],
        use_env=use_env,
    )

    def database(side: str) -> Database:
        tls = tuple(conf.ovn[f"ovn_{side}_{name}"] or None for name in _TLS_FILES)
        return Database(conf.ovn[f"ovn_{side}_connection"] or None, tls)

    return NeutronSettings(database("sb"), database("nb"), conf["agent_down_time"])
