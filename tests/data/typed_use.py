"""Checked by mypy, in test_docs. An ignore that is not needed is an error there."""

from collections.abc import Sequence
from typing import NamedTuple, assert_type

import rwcache


def use(cache: rwcache.RWCache[str, int], registry: rwcache.AgentRegistry) -> None:
    with cache.write() as txn:
        for mapping in (cache, txn):
            assert_type(mapping.get("k"), int | None)
            assert_type(mapping.get("k", "none"), int | str)
            assert_type(mapping.pop("k"), int)
            assert_type(mapping.pop("k", None), int | None)
            assert_type(mapping.setdefault("k", 1), int)
            assert_type(mapping.lookup_keys("index", 1), Sequence[str])
            mapping.update({"k": 1}, other=2)
        txn.update({"k": "text"})  # type: ignore[arg-type]
        cache.update(k="text")  # type: ignore[call-overload]
    assert_type(cache.version()["k"], int)
    assert_type(cache.wait_for(lambda version: version.get("k")), int)
    assert_type(registry.wait_for(lambda agents: agents.find(host="h")), list[rwcache.Agent])
    assert_type(cache.range("index", low=1, limit=2), Sequence[int])
    print(sorted(cache.index_keys("index")))
    group = rwcache.CacheGroup({"cache": cache, "agents": registry})
    assert_type(group.version()[cache], rwcache.CacheVersion[str, int])
    assert_type(group.watch().next().events[registry], tuple[rwcache.AgentEvent, ...])
    with group.write() as both:
        assert_type(both[registry], rwcache.AgentTransaction)
    with group.read() as views:
        assert_type(views[cache]["k"], int)
    cache.subscribe(lambda event: assert_type(event.value, int))

    @cache.lock.read()
    def decorated(number: int) -> str:
        return str(number)

    assert_type(decorated(1), str)


class Vm(NamedTuple):
    host: str
    tags: tuple[str, ...]


GOOD: rwcache.Indexes[Vm] = {
    "host": lambda vm: vm.host,
    "tag": rwcache.SortedIndex(rwcache.MultiIndex(lambda vm: vm.tags)),
    "key": rwcache.UniqueIndex(rwcache.ByKey(lambda key: key[0])),
}
BAD: rwcache.Indexes[Vm] = {
    "plain": lambda vm: vm.typo,  # type: ignore[attr-defined]
    "unique": rwcache.UniqueIndex(lambda vm: vm.typo),  # type: ignore[attr-defined]
    "both": rwcache.SortedIndex(rwcache.MultiIndex(lambda vm: vm.typo)),  # type: ignore[attr-defined]
}


def index(vms: dict[str, Vm]) -> None:
    rwcache.RWCache(vms, indexes={"a": rwcache.UniqueIndex(lambda vm: vm.typo)})  # type: ignore[attr-defined]
    assert_type(rwcache.RWCache(vms, indexes=GOOD).count("host", "h1"), int)
