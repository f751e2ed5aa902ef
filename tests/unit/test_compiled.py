"""What compiled code could get wrong. These tests run on both forms."""

import ast
import contextlib
import gc
import importlib.util
import os
import re
import sys
import sysconfig
import threading

import pytest

import rwcache
from rwcache import Agent, AgentRegistry, AgentType, RWCache, RWLock
from tests.support import GREEN, ROOT, assert_free, python

BUILT = importlib.util.find_spec("rwcache._compiled__mypyc") is not None
ASK = "import rwcache; print(rwcache.accelerated)"


def test_the_variable_chooses_the_form():
    assert BUILT or not os.environ.get("RWCACHE_STRICT_BUILD"), "this run was meant to test it"
    is_wanted = os.environ.get("RWCACHE_PURE_PYTHON", "") in ("", "0")
    assert rwcache.accelerated == (BUILT and is_wanted)
    for value, expected in (("1", False), ("0", BUILT), ("", BUILT)):
        assert python("-c", ASK, RWCACHE_PURE_PYTHON=value).stdout == f"{expected}\n"


@pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded build"
)
def test_importing_leaves_the_gil_off(monkeypatch):
    monkeypatch.delenv("PYTHON_GIL", raising=False)
    assert python("-c", "import rwcache, sys; print(sys._is_gil_enabled())").stdout == "False\n"


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_the_variable_is_honoured_under_lazy_imports():
    assert python("-X", "lazy_imports=all", "-c", ASK, RWCACHE_PURE_PYTHON="1").stdout == "False\n"


UPGRADE = """
import rwcache
lock = rwcache.RWLock()
try:
    with lock.read(), lock.write():
        pass
except rwcache.LockUpgradeError:
    print("caught", flush=True)
"""
IN_SUBINTERPRETERS = """
import sys
if sys.version_info >= (3, 13):
    import _interpreters as interpreters
    options = {"config": "legacy"}
else:
    import _xxsubinterpreters as interpreters
    options = {"isolated": False}
for _ in range(2):
    interpreters.run_string(number := interpreters.create(**options), sys.argv[1])
    interpreters.destroy(number)
    exec(sys.argv[1])
"""


def test_each_subinterpreter_has_its_own_exceptions():
    done = python("-c", IN_SUBINTERPRETERS, UPGRADE)
    assert done.stdout == "caught\n" * 4, done.stderr


class Unhashable:
    __hash__ = None


def test_no_path_leaks_or_steals_a_reference():
    key, absent, value = object(), object(), object()
    agent = Agent("a", AgentType.CONTROLLER, "h", "a")
    lock = RWLock()
    cache, registry = RWCache({key: value}, lock=lock), AgentRegistry([agent], lock=lock)
    indexed = RWCache({key: value}, indexes={"same": lambda each: each}, lock=lock)

    def use():
        with lock.read(), lock.read(0), cache.read() as view, registry.read() as agents:
            assert (view[key], next(iter(agents))) == (value, agent)
        with lock.write():
            pass
        with lock.write(), lock.read():
            cache[key] = cache[key]
        with contextlib.ExitStack() as stack:
            stack.enter_context(lock.write(0))
        cache[key] = cache[absent] = cache.get(absent, value)
        del cache[absent]
        assert (cache[key], cache.get(key), cache.get(key=absent)) == (value, value, None)
        assert (indexed.lookup("same", value), indexed.lookup("same", absent)) == ([value], [])
        assert (registry.get("a"), registry.get("b")) == (agent, None)
        for misuse in (
            lambda: cache[absent],
            lambda: cache[Unhashable()],
            lambda: cache.get(Unhashable()),
            lambda: cache.__setitem__(Unhashable(), value),
            lambda: indexed.lookup("same", Unhashable()),
            lambda: indexed.lookup("other", value),
        ):
            with contextlib.suppress(KeyError, TypeError):
                misuse()

    def counts():
        for _ in range(500):
            use()
        gc.collect()
        raw = cache._store.lock
        watched = (key, absent, value, agent, raw, raw.seat(), cache._store, cache._store.log)
        return list(map(sys.getrefcount, watched)), sys.getallocatedblocks()

    counts()
    (references, blocks), (references_after, blocks_after) = counts(), counts()
    assert references_after == references
    assert blocks_after - blocks < 100


MEDDLING = {
    "read": lambda cache: (cache.get("a"), len(cache), list(cache.snapshot())),
    "write": lambda cache: cache.__setitem__("z", 0),
    "clear": RWCache.clear,
    "grow": lambda cache: cache.update(dict.fromkeys(range(100), 0)),
    "version": lambda cache: (cache.version(), cache.__setitem__("z", 0)),
    "lock": lambda cache: cache.lock.acquire_write() and cache.lock.release_write(),
    "raise": lambda cache: 1 / 0,
}


@pytest.mark.parametrize("method", ["hash", "eq", "del"])
@pytest.mark.parametrize("meddling", MEDDLING)
@pytest.mark.parametrize("indexes", [None, {"same": lambda value: value}], ids=["plain", "indexed"])
def test_a_key_that_reenters_corrupts_nothing(threads, method, meddling, indexes):
    cache, countdown = RWCache(indexes=indexes), [0]

    def meddle(where):
        if where == method:
            countdown[0] -= 1
            if countdown[0] == 0:
                MEDDLING[meddling](cache)

    class Key:
        def __hash__(self):
            meddle("hash")
            return 7

        def __eq__(self, other):
            meddle("eq")
            return type(other) is Key

        def __del__(self):
            with contextlib.suppress(RuntimeError, ZeroDivisionError):
                meddle("del")

    operations = (
        lambda: cache[Key()],
        lambda: cache.get(Key()),
        lambda: cache.__setitem__(Key(), Key()),
        lambda: cache.pop(Key()),
        lambda: indexes and cache.lookup("same", Key()),
    )
    for operation in operations:
        for call in range(1, 16):
            countdown[0] = 0
            cache.replace({"a": 1, Key(): Key()})
            countdown[0] = call
            with contextlib.suppress(KeyError, RuntimeError, ZeroDivisionError):
                operation()
            countdown[0] = 0
            assert not cache.lock.statistics().holders
            for key, value in cache.items() if indexes else ():
                assert key in cache.lookup_keys("same", value)
            if indexes:
                filed = [cache.lookup("same", value) for value in cache.index_keys("same")]
                assert sum(map(len, filed)) == len(cache)
    assert_free(cache.lock, threads)


def test_an_object_that_was_never_initialised_raises():
    cache, registry = RWCache.__new__(RWCache), AgentRegistry.__new__(AgentRegistry)
    uses = (cache.read, cache.write, registry.read, lambda: registry.get("a"), lambda: cache["k"])
    for use in (*uses, lambda: cache.__setitem__("k", 0), lambda: cache.lookup("i", 0)):
        with pytest.raises(AttributeError):
            use()


def test_a_subclass_can_override_what_is_compiled():
    class Upper(RWCache):
        def __getitem__(self, key):
            return super().__getitem__(key.upper())

        def __setitem__(self, key, value):
            super().__setitem__(key.upper(), value)

    cache = Upper()
    cache["k"] = 1
    assert (cache["k"], cache.snapshot()) == (1, {"K": 1})


def test_a_subclass_may_use_ordinary_private_names():
    class Ports(RWCache):
        def __init__(self):
            super().__init__()
            self._table = self._raw = self._reader = self._writer = self._versions = "its own"

    cache = Ports()
    with cache.write() as txn:
        txn["k"] = 1
    with cache.read() as view:
        assert cache["k"] == view["k"] == cache.version()["k"] == 1


@pytest.mark.skipif(GREEN, reason="about real threads")
def test_a_thread_that_has_ended_leaves_nothing_behind(threads):
    def use():
        with cache.write(), cache.write(), cache.read():
            cache["k"] = cache["k"]

    def blocks_after(count):
        for _ in range(count):
            thread = threading.Thread(target=use)
            thread.start()
            thread.join()
        gc.collect()
        return sys.getallocatedblocks()

    cache = RWCache({"k": 0})
    before = blocks_after(100)
    assert blocks_after(500) - before < 100


def test_no_compiled_module_has_a_closure_or_a_generator():
    """Without the GIL, mypyc keeps a spare one of each for every thread, and never frees it."""
    table = re.search(r"HOT = ({.*?})", (ROOT / "setup.py").read_text(), re.DOTALL)[1]
    for folder, names in ast.literal_eval(table).items():
        for name in names.split():
            tree = ast.parse((ROOT / "rwcache" / folder / f"{name}.py").read_text())
            for function in ast.walk(tree):
                inside = list(ast.walk(function))[1:] if type(function) is ast.FunctionDef else []
                assert not {ast.FunctionDef, ast.Lambda, ast.Yield} & set(map(type, inside)), name
