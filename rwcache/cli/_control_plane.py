"""The faults of the control plane that make `alive` unreliable, in every command's words."""

from rwcache import ovn
from rwcache.cli import _output
from rwcache.ovn._admin import words
from rwcache.ovn._connect import parts_of
from rwcache.ovn._site.health import Health

ANSWERS_OFF = (
    "answers to pings are switched off (NB_Global options:enable_chassis_nb_cfg_update=false), "
    "so a live agent cannot be told from a dead one"
)


def northd_behind(pings: int) -> str:
    return (
        f"ovn-northd is behind by {words.counted(pings, 'ping')}, which the Southbound database "
        "has not seen: is ovn-northd running, and is that database writable?"
    )


def no_recent_ping(health: Health) -> str:
    """Return the complaint, or "" if some agent has answered a ping lately, or there is none."""
    if not health.nodes or health.has_recent_answer():
        return ""
    return f"no recent ping: no agent has answered one in the last {health.down_after:g} s"


class FaultLog:
    """For a command that keeps running: says on stderr when a fault begins, and when it ends."""

    def __init__(self, site: ovn.Site, *, connection: bool = False) -> None:
        self._site = site
        self._connection = connection
        self._told: set[str] = set()

    def update(self) -> None:
        status, pings = self._site.status(), parts_of(self._site).pings
        if self._connection:
            lost = f"lost {status.remote}: {status.problem}; serving the last state"
            self._tell(not status.connected, lost, "connected again")
        if self._connection and pings.northbound is not None:
            lost = f"lost the Northbound database: {pings.northbound.problem()}; cannot ping"
            self._tell(not status.nb_connected, lost, "the Northbound database is back")
        self._tell(status.answers_off, ANSWERS_OFF, "answers to pings are on again")
        if (lag := pings.northd_lag()) or status.northd_behind == 0:
            self._tell(bool(lag), northd_behind(lag), "ovn-northd has caught up")

    def _tell(self, holds: bool, beginning: str, end: str) -> None:
        if holds != (end in self._told):
            self._told ^= {end}
            _output.note(beginning if holds else end)
