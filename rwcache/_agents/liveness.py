"""The rule for whether an agent is alive."""

from rwcache._agents.agent import EXPIRED, NEVER


def keeps_up(counter: int, nb_cfg: int) -> bool:
    """One behind is fine: the latest ping may still be on its way.

    Ahead is not: that counter is left over from before the Northbound database was rebuilt.
    """
    return 0 <= nb_cfg - counter <= 1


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
