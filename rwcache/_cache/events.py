"""What watchers and subscribers are told, and how a commit's changes become that."""

import dataclasses
import enum
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from rwcache._cache.journal import Changes
from rwcache._cache.values import MISSING

K = TypeVar("K")
V = TypeVar("V")
E = TypeVar("E")


class EventKind(enum.StrEnum):
    """The last two occur only in a registry of agents."""

    ADDED = "added"
    CHANGED = "changed"
    REMOVED = "removed"
    WENT_DOWN = "went-down"
    CAME_UP = "came-up"


@dataclasses.dataclass(frozen=True)
class CacheEvent(Generic[K, V]):
    """`value` is the value after the event, or the last one of a removed key.

    `previous` is the value that a write replaced. `merged` says that the subscriber fell so far
    behind that this event sums up several writes.
    """

    kind: EventKind
    key: K
    value: V
    previous: V | None = None
    merged: bool = False


@dataclasses.dataclass(frozen=True)
class Commit(Generic[E]):
    """All that one transaction did, and the generation that it led to.

    `merged` says that the watcher fell so far behind that this sums up several transactions.
    """

    generation: int
    events: tuple[E, ...]
    merged: bool = False


class Narrator(Generic[K, V, E]):
    """Turns changes into events, on the consumer's thread. A moment is a `time.time()`."""

    needs_start = False

    def start(self, items: Mapping[K, V], moment: float) -> None:
        """`items` is what the consumer is taken to know already."""

    def pass_time(self, moment: float, merged: Changes) -> Iterable[E]:
        """What the clock alone did until then. It cannot tell for the keys of a merged batch."""
        return ()

    def events(self, changes: Changes, merged: bool) -> Iterable[E]:
        raise NotImplementedError

    def patience(self) -> float:
        """How many seconds may pass without a call of `pass_time`."""
        return math.inf


class CacheNarrator(Narrator[K, V, CacheEvent[K, V]]):
    def events(self, changes: Changes, merged: bool) -> Iterator[CacheEvent[K, V]]:
        for key, (old, new) in changes.items():
            if old is not MISSING and new is MISSING:
                yield CacheEvent(EventKind.REMOVED, key, old, old, merged)
            elif old is MISSING and new is not MISSING:
                yield CacheEvent(EventKind.ADDED, key, new, None, merged)
            elif old is not MISSING and new is not MISSING and not _is_same(old, new):
                yield CacheEvent(EventKind.CHANGED, key, new, old, merged)


def _is_same(old: object, new: object) -> bool:
    try:
        return old is new or (type(old) is type(new) and bool(old == new))
    except Exception:  # arrays, for one, will not say
        return False
