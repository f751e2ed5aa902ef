"""Tells whether we have come through fork(), which leaves all our threads behind.

Python's hooks will not do: a server that forks in C, as uWSGI does, runs none of them.
"""

import os

from rwcache._locking import primitives

FORKED = "the connection was inherited through fork(): connect again in the child"


class Process:
    """The one that made this object."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._confirmed_at = primitives.now()

    def has_forked(self) -> bool:
        if os.getpid() != self._pid:
            return True
        self._confirmed_at = primitives.now()
        return False

    def age(self) -> float:
        """In a child: the seconds since the last sign of the parent, which was before the fork."""
        return primitives.now() - self._confirmed_at
