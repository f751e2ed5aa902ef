"""The rule for whether an agent is alive."""

from rwcache._agents.agent import EXPIRED, NEVER

ANSWER_TIME = 15.0  # Python agents answer a ping after up to 10 s

_NUMBERS = 1 << 63  # after the highest nb_cfg comes 0


def following(nb_cfg: int) -> int:
    """Return the number of the next ping."""
    return 0 if nb_cfg == _NUMBERS - 1 else nb_cfg + 1


def behind(counter: int, nb_cfg: int) -> int:
    """Return how many pings lead from `counter` to `nb_cfg`: negative if the counter is ahead."""
    pings = nb_cfg - counter
    return pings + _NUMBERS if -_NUMBERS < pings < -_NUMBERS // 2 else pings


def keeps_up(counter: int, nb_cfg: int) -> bool:
    """One behind is fine: the latest ping may still be on its way.

    Ahead is not: that counter is left over from before the Northbound database was rebuilt.
    """
    return 0 <= behind(counter, nb_cfg) <= 1


def is_jump(old: int, new: int) -> bool:
    """Whether nb_cfg has moved in a way that leaves even a prompt agent behind, or ahead."""
    return not keeps_up(old, new)


def expiry(
    counter: int | None, heartbeat: float | None, nb_cfg: int | None, down_after: float
) -> float:
    """Return when an agent goes down. With no `nb_cfg`, only its heartbeat counts."""
    if counter is None:  # unreadable
        return EXPIRED
    if nb_cfg is not None and keeps_up(counter, nb_cfg):
        return NEVER
    return EXPIRED if heartbeat is None else heartbeat + down_after
