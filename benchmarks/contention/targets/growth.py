"""Costs that should not grow with the number of versions, watches or keys."""

import collections
import contextlib
import itertools
import random
from collections.abc import Iterator

from benchmarks.contention.targets.cases import Case, Names
from rwcache import RWCache

_KEYS = 10_000
_MANY = 1000
Cache = RWCache[int, int]


def _cache(size: int = _KEYS) -> Cache:
    return RWCache(dict.fromkeys(range(size), -1))


def _shuffled(size: int) -> Iterator[int]:
    """For ever, so that no key comes again before all the others have."""
    return itertools.cycle(random.Random(1).sample(range(size), size))


def _undo_a_delete(cache: Cache, key: int) -> None:
    with contextlib.suppress(InterruptedError), cache.write() as txn:
        del txn[key]
        raise InterruptedError


def cases() -> tuple[Names, list[Case]]:
    new, keys = itertools.count(), _shuffled(_KEYS)
    held, watched = _cache(), _cache(_KEYS + _MANY)
    kept = collections.deque([held.version()], maxlen=_MANY)

    def update(cache: Cache, count: int) -> None:
        for key in itertools.islice(keys, count):
            cache[key] = next(new)

    for _ in range(_MANY):  # so that each version is of another generation
        update(held, 100)
        kept.append(held.version())
    names: Names = {
        "held": held,
        "kept": kept,
        "watched": watched,
        "watches": [watched.watch(keys=[_KEYS + number]) for number in range(_MANY)],
        "plain": _cache(),
        "large": _cache(1_000_000),
        "large_keys": _shuffled(1_000_000),
        "small": _cache(),
        "keys": keys,
        "new": new,
        "update": update,
        "undo": _undo_a_delete,
    }
    found = [
        Case(f"{work}, beside 1,000 {what}", "none", put.format(cache), put.format("plain"))
        for cache, what in (("held", "versions"), ("watched", "watches on other keys"))
        for work, put in (
            ("put to one key", "{}[7] = next(new)"),
            ("put to each key in turn", "{}[next(keys)] = next(new)"),
        )
    ]
    # The dearest put is a key's first since the newest version. Dropping the oldest counts too.
    renewing = "kept.append(held.version())\nupdate(held, 100)"
    large, small = "undo(large, next(large_keys))", "undo(small, next(keys))"
    looping = f"{large}\nnext(iter(large))", f"{small}\nnext(iter(small))"
    return names, [
        *found,
        Case(
            "100 puts, and renewing one of 1,000 versions", "none", renewing, "update(plain, 100)"
        ),
        Case("undoing a delete, 1,000,000 keys", "10,000 keys", large, small),
        Case("  and then starting a loop", "10,000 keys", *looping),  # which may pay for the order
    ]
