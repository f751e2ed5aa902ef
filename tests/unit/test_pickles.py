"""What a release has pickled opens in every later one."""

import copy
import datetime
import operator
import pickle

import pytest

from rwcache import (
    Agent,
    AgentEvent,
    AgentType,
    CacheEvent,
    Commit,
    DuplicateKeyError,
    EventKind,
    MultiIndex,
    RWCache,
    RWLock,
    UniqueIndex,
)
from tests.support import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/data/*.pickle")), ids=lambda p: p.stem)
def test_a_stored_file_opens(path):
    """Each is named after the release that wrote it, but for format-1, which is from 0.1.0."""
    stored = pickle.loads(path.read_bytes())
    cache, beat = stored["cache"], datetime.datetime(2026, 1, 2, 3, 4, 5, tzinfo=datetime.UTC)
    assert (cache, cache.lock.backend) == ({"a": "xy", "b": "xz"}, "write")
    assert (cache.lookup("first", "x"), cache.lookup("all", "z")) == (["xy", "xz"], ["xz"])
    agent = Agent(
        "hv1", AgentType.GATEWAY, "compute-1", "hv1", ("az1",), "p:br", "rack 4", 7, beat, 1e9
    )
    assert stored["agent"].as_dict() == agent.as_dict()
    assert stored["event"] == AgentEvent(EventKind.WENT_DOWN, agent, agent, merged=True)
    cache["c"] = "yz"
    if not path.stem.startswith(("format-1", "0.1")):
        assert stored["cache event"] == CacheEvent(EventKind.CHANGED, "k", 2, 1)
        with pytest.raises(DuplicateKeyError):
            cache["d"] = "yz"
    if path.stem.startswith(("1.", "2.")):
        assert stored["commit"] == Commit(3, (stored["cache event"],), merged=True)
    if path.stem.startswith("2."):
        assert cache.range_keys("sorted", reverse=True) == ["c", "b", "a"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it, 0))])
def test_caches_that_are_stored_together_still_commit_together(clone):
    lock = RWLock("write")
    caches = [RWCache(lock=lock), RWCache(lock=lock), RWCache()]
    with lock.read():
        first, second, apart = clone(caches)
    assert first.lock is second.lock
    assert first.lock.backend == "write"
    assert first.lock not in (lock, apart.lock, first.copy().lock, clone(caches)[0].lock)


def test_no_pickle_names_a_private_module():
    agent = Agent("a", AgentType.CONTROLLER, "h", "a")
    cache = RWCache(indexes={"all": MultiIndex(list), "one": UniqueIndex(str)})
    stored = pickle.dumps([cache, AgentEvent(EventKind.ADDED, agent), CacheEvent("added", 1, 2)])
    assert b"rwcache._" not in stored
    assert cache.__getstate__()["format"] == 1


class Port:
    host = "unset"

    def __init__(self, cache):
        self.host, self.cache = "h1", cache


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_value_that_refers_to_its_cache_is_indexed_by_its_own_fields(clone):
    cache = RWCache(indexes={"host": operator.attrgetter("host")})
    cache["k"] = Port(cache)
    port = clone(cache["k"])
    assert (port.cache.lookup("host", "h1"), port.cache.generation) == ([port], 0)
    assert clone(cache).version().index_keys("host") == ["h1"]
