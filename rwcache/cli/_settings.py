"""Where to connect, and how: from the flags, Neutron's files, the environment or the defaults."""

import dataclasses
import os
from argparse import Namespace

from rwcache import ovn
from rwcache.cli import _neutron_files, _output
from rwcache.ovn._commands import ping_interval

_RUN_FOLDER = "/var/run/ovn"
_TLS_FLAGS = ("private_key", "certificate", "ca_cert")
_ANSWER_TIME = 15.0  # Python agents answer a ping after up to 10 s


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    sb: str
    nb: str | None
    down_after: float
    timeout: float
    answer_time: float  # how long to wait for the answers to a ping
    probe_interval: float
    private_key: str | None
    certificate: str | None
    ca_cert: str | None

    def connect(self, *, keep_pinging: bool = False) -> ovn.Site:
        return ovn.connect(
            self.sb,
            self.nb,
            self.down_after,
            self.timeout,
            private_key=self.private_key,
            certificate=self.certificate,
            ca_cert=self.ca_cert,
            probe_interval=self.probe_interval,
            ping_every=ping_interval(self.down_after) if keep_pinging else None,
        )


def resolve(
    arguments: Namespace, *, pings: bool = False, watches_northd: bool = False, waits: bool = False
) -> Settings:
    """`nb` is required if the command pings, optional if it watches northd, and otherwise None.

    For a command that `waits` for the databases, the local sockets need not exist yet.
    """
    flags, files = vars(arguments), arguments.config_files
    neutron = _neutron_files.read(files)
    sb = flags.get("sb", neutron.sb.remotes or os.environ.get("OVN_SB_DB") or None)
    nb = flags.get("nb", neutron.nb.remotes or os.environ.get("OVN_NB_DB") or None)
    if sb is None and files:
        raise ValueError(f"no ovn_sb_connection in the [ovn] section of {' or '.join(files)}")
    if sb is None:
        path = _local_socket("sb")
        if not waits and _is_missing(path):
            raise ValueError(f"no Southbound database at {path}: pass --sb or set OVN_SB_DB")
        sb = f"unix:{path}"
        # Only now: beside a --sb, the local Northbound database may be another deployment's.
        if nb is None and ((waits and pings) or not _is_missing(_local_socket("nb"))):
            nb = f"unix:{_local_socket('nb')}"
    if pings and nb is None:
        raise ValueError("a ping needs the Northbound database: pass --nb or set OVN_NB_DB")
    if not (pings or watches_northd):
        nb = None

    # One set of TLS files serves both connections.
    offered = [db.tls for db, at in ((neutron.sb, sb), (neutron.nb, nb)) if "ssl:" in (at or "")]
    offered = [tls for tls in offered if any(tls)] or [neutron.sb.tls]
    if offered[0] != offered[-1]:
        _output.note("the ovn_sb_* TLS files are used for the Northbound database too")
    key, certificate, ca_cert = map(flags.get, _TLS_FLAGS, offered[0])
    return Settings(
        sb=sb,
        nb=nb,
        down_after=flags.get("down_after", neutron.agent_down_time or 75.0),
        timeout=flags.get("timeout", 30.0),
        answer_time=flags.get("timeout", _ANSWER_TIME),
        probe_interval=flags.get("probe_interval", 10.0),
        private_key=key,
        certificate=certificate,
        ca_cert=ca_cert,
    )


def _local_socket(side: str) -> str:
    """Where ovn-sbctl and ovn-nbctl look."""
    return os.path.join(os.environ.get("OVN_RUNDIR") or _RUN_FOLDER, f"ovn{side}_db.sock")


def _is_missing(path: str) -> bool:
    """A socket that we may not look at is not missing: connecting will name the real cause."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
