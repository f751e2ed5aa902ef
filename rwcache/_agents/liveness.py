"""The numbers of pings, and the time that an answer may take."""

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
    """One behind is fine: a single ping can be lost, as when the database fails just after it.

    Ahead is not: that counter is left over from before the Northbound database was rebuilt.
    """
    return counter == nb_cfg or behind(counter, nb_cfg) == 1
