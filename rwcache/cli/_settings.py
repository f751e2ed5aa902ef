"""Where to connect, and how: from the flags, Neutron's files, the environment or the defaults."""

import dataclasses
import os
import time
from argparse import Namespace

from rwcache import ovn
from rwcache._agents.liveness import ANSWER_TIME
from rwcache.cli import _ctl_environment, _neutron_files
from rwcache.ovn._client import remotes, schema
from rwcache.ovn._client.remotes import TlsFiles
from rwcache.ovn._site.pings import PingEvery, ping_interval

TIMEOUT = 30.0
_RUN_FOLDER = "/var/run/ovn"
_TLS_FLAGS = ("private_key", "certificate", "ca_cert")
_GLANCE = 3.0  # at a database that we can do without


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    sb: str
    nb: str | None
    down_after: float
    timeout: float
    answer_time: float  # how long to wait for the answers to a ping
    probe_interval: float
    sb_tls: TlsFiles
    nb_tls: TlsFiles

    def pinging(self, flag: bool | None) -> PingEvery:
        """With --ping we start at once. By default, other clients get their turn first."""
        if flag is None:
            return "auto"
        return ping_interval(self.down_after) if flag else None

    def connect(self, *, ping_every: PingEvery = None, wait: bool = True) -> ovn.Site:
        return ovn.connect(
            self.sb,
            self.nb,
            self.down_after,
            self.timeout,
            private_key=self.sb_tls.private_key,
            certificate=self.sb_tls.certificate,
            ca_cert=self.sb_tls.ca_cert,
            nb_private_key=self.nb_tls.private_key,
            nb_certificate=self.nb_tls.certificate,
            nb_ca_cert=self.nb_tls.ca_cert,
            probe_interval=self.probe_interval,
            ping_every=ping_every,
            wait=wait,
        )

    def without_a_dead_northbound(self) -> tuple["Settings", str]:
        """Drop `nb` if it does not answer at once. The text then says why."""
        if self.nb is not None:
            database, deadline = schema.NORTHBOUND, time.monotonic() + min(self.timeout, _GLANCE)
            try:
                schema.fetch(remotes.parse(self.nb, database.port, self.nb_tls), database, deadline)
            except ovn.UnreachableError as error:
                problem = f"the Northbound database is down, so pings may have stopped: {error}"
                return dataclasses.replace(self, nb=None), problem
        return self, ""


def resolve(
    arguments: Namespace, *, pings: bool = False, watches_northd: bool = False, waits: bool = False
) -> Settings:
    """`nb` is required if the command pings, optional if it watches northd, and otherwise None.

    For a command that `waits` for the databases, the local sockets need not exist yet.
    """
    flags, files = vars(arguments), arguments.config
    neutron = _neutron_files.read(files)
    ctl_sb, ctl_nb = _ctl_environment.read("SB"), _ctl_environment.read("NB")
    sb = flags.get("sb", neutron.sb.remotes or ctl_sb.remotes)
    nb = flags.get("nb", neutron.nb.remotes or ctl_nb.remotes)
    if sb is None and files:
        raise ValueError(f"no ovn_sb_connection in the [ovn] section of {' or '.join(files)}")
    if sb is None:
        path = _local_socket("sb")
        if not waits and _is_missing(path):
            advice = "start it, or pass --sb or set OVN_SB_DB"
            raise ovn.UnreachableError(f"no Southbound database at {path}: {advice}")
        sb = f"unix:{path}"
        # Only now: beside a --sb, the local Northbound database may be another deployment's.
        if nb is None and ((waits and pings) or not _is_missing(_local_socket("nb"))):
            nb = f"unix:{_local_socket('nb')}"
    if pings and nb is None:
        raise ValueError("a ping needs the Northbound database: pass --nb or set OVN_NB_DB")
    if not (pings or watches_northd):
        nb = None

    def tls_files(*sources: _neutron_files.Database) -> TlsFiles:
        files = next((source.tls for source in sources if any(source.tls)), sources[0].tls)
        return TlsFiles(*map(flags.get, _TLS_FLAGS, files))

    return Settings(
        sb=sb,
        nb=nb,
        down_after=flags.get("down_after", neutron.agent_down_time or 75.0),
        timeout=flags.get("timeout", TIMEOUT),
        answer_time=flags.get("timeout", ANSWER_TIME),
        probe_interval=flags.get("probe_interval", 10.0),
        sb_tls=tls_files(neutron.sb, neutron.nb, ctl_sb, ctl_nb),
        nb_tls=tls_files(neutron.nb, neutron.sb, ctl_nb, ctl_sb),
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
