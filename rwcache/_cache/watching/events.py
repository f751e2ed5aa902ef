"""What watchers and subscribers are told, and how a commit's changes become that."""

import dataclasses
import enum
import math
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from rwcache._cache.store.entries import Entry
from rwcache._cache.store.log import Changes

K = TypeVar("K")
V = TypeVar("V")
E = TypeVar("E")


class EventKind(enum.StrEnum):
    """What happened to a key. Only a registry of agents has `went-down` and `came-up`."""

    ADDED = "added"
    CHANGED = "changed"
    REMOVED = "removed"
    WENT_DOWN = "went-down"
    CAME_UP = "came-up"


@dataclasses.dataclass(frozen=True)
class CacheEvent(Generic[K, V]):
    """What happened to one key.

    There is no event for a key that ends up with an equal value of the same type, unless one of its
    index keys has changed.

    Attributes:
        value: The value after the event, or the last one of a removed key.
        previous: The value that the write replaced or removed, or None.
        merged: Whether this event sums up several writes.
    """

    kind: EventKind
    key: K
    value: V
    previous: V | None = None
    merged: bool = False


@dataclasses.dataclass(frozen=True)
class Commit(Generic[E]):
    """All that one transaction did, and the generation that it led to.

    `events` is empty if the transaction left every value equal. `merged` says that this sums up
    several transactions, because the watcher or the cache's own feed fell behind.
    """

    generation: int
    events: tuple[E, ...]
    merged: bool = False


class Narrator(Generic[E]):
    """Turns one table's changes into events, on the consumer's thread.

    A moment is a `time.time()`. The methods give None for a step of work that has no event, so
    that an event loop can pause between any two steps.
    """

    needs_start = False
    ask_every = math.inf  # how soon, in seconds, `wait_for` notices what only the clock has changed

    def start(self, known: Iterable[Entry], moment: float) -> Iterable[None]:
        """`known` is what the consumer is taken to know already."""
        return ()

    def pass_time(self, moment: float, merged: Changes) -> Iterable[E | None]:
        """What the clock alone did until then. It cannot tell for the keys of a merged batch."""
        return ()

    def events(self, changes: Changes, merged: bool) -> Iterable[E | None]:
        raise NotImplementedError

    def patience(self) -> float:
        """How many seconds may pass without a call of `pass_time`."""
        return math.inf


class CacheNarrator(Narrator[CacheEvent[Any, Any]]):
    def events(self, changes: Changes, merged: bool) -> Iterator[CacheEvent[Any, Any] | None]:
        for key, (old, new) in changes.items():
            if old and not new:
                yield CacheEvent(EventKind.REMOVED, key, old.value, old.value, merged)
            elif new and not old:
                yield CacheEvent(EventKind.ADDED, key, new.value, None, merged)
            elif old and new and not _is_same(old, new):
                yield CacheEvent(EventKind.CHANGED, key, new.value, old.value, merged)
            else:
                yield None


def _is_same(old: Entry, new: Entry) -> bool:
    """Equal values can differ in what an index reads, and one object can have been mutated."""
    was, now = old.value, new.value
    try:
        is_equal = was is now or (type(was) is type(now) and bool(was == now))
        return is_equal and old.index_keys == new.index_keys
    except Exception:  # arrays, for one, will not say
        return False
