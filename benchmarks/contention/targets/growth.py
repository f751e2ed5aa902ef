"""Costs that should not grow with the number of versions, watches, keys or agents."""

import collections
import contextlib
import itertools
import random
from collections.abc import Iterator

from benchmarks.contention.targets.cases import Case, Names
from benchmarks.shared.agents import population
from rwcache import AgentRegistry, RWCache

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


def caches() -> tuple[Names, list[Case]]:
    new, keys = itertools.count(), _shuffled(_KEYS)
    held, watched = _cache(), _cache(_KEYS + _MANY)
    kept = collections.deque([held.version()], maxlen=_MANY)

    def update(cache: Cache, count: int) -> None:
        for key in itertools.islice(keys, count):
            cache[key] = next(new)

    for _ in range(_MANY):  # so that each version is of another generation
        update(held, 100)
        kept.append(held.version())
    watches = [watched.watch(keys=[_KEYS + number]) for number in range(_MANY)]
    plain, small, large, large_keys = _cache(), _cache(), _cache(1_000_000), _shuffled(1_000_000)
    undo = _undo_a_delete
    names = dict(locals())
    put = "{}[next(keys)] = next(new)".format
    # The dearest put is a key's first since the newest version. Dropping the oldest counts too.
    renewing = "kept.append(held.version())\nupdate(held, 100)"
    undoing = "undo(large, next(large_keys))", "undo(small, next(keys))"
    looping = f"{undoing[0]}\nnext(iter(large))", f"{undoing[1]}\nnext(iter(small))"
    return names, [
        Case("put to each key in turn, beside 1,000 versions", "none", put("held"), put("plain")),
        Case("the same, beside 1,000 watches on other keys", "none", put("watched"), put("plain")),
        Case("100 puts, renewing one of 1,000 versions", "none", renewing, "update(plain, 100)"),
        Case("undoing a delete, 1,000,000 keys", "10,000 keys", *undoing),
        Case("  and then starting a loop", "10,000 keys", *looping),  # which may pay for the order
    ]


def registries() -> tuple[Names, list[Case]]:
    large, small = population(50_000), population(5000)
    names: Names = {"large": AgentRegistry(large), "small": AgentRegistry(small), "one": small[7]}
    # Not one id over and over: without the GIL, that slows down even a plain dict.
    names["turns"] = itertools.cycle(small[5000:])
    rewrite = "next(iter({0}))\nwith {0}.write() as txn: txn.put(txn.discard(next(turns).id))"
    return names, [
        Case(work, "10,000 agents", statement.format("large"), statement.format("small"))
        for work, statement in (
            ("get", "{0}.get(one.id)"),
            ("find(host=...)", "{0}.find(host=one.host)"),
            ("a loop, then a write", rewrite),
        )
    ]
