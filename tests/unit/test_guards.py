"""ExitStack, explicit calls and mere looks: each exit ends its own block, and no other."""

import contextlib
import inspect
import unittest

import pytest

from rwcache import LockTimeout, RWCache, RWLock
from tests.support import assert_free, enter


@pytest.fixture
def cache(backend):
    return RWCache(lock=RWLock(backend))


def test_one_guard_in_two_stacks_never_commits_the_block_that_failed(cache, threads):
    guard, first, second = cache.write(), contextlib.ExitStack(), contextlib.ExitStack()
    first.enter_context(guard)["failed"] = 1
    second.enter_context(guard)["later"] = 2
    with pytest.raises(ZeroDivisionError), first:
        raise ZeroDivisionError
    with pytest.raises(RuntimeError, match="did not end in the order"):
        second.close()
    assert (cache, cache.generation) == ({}, 0)
    assert_free(cache.lock, threads)


def test_a_third_thread_can_close_the_stacks_of_two_others(cache, threads):
    guard, stacks = cache.read(), [contextlib.ExitStack(), contextlib.ExitStack()]
    views = [threads.call(stack.enter_context, guard) for stack in stacks]
    stacks[0].close()
    assert (repr(views[0]), len(views[1])) == ("<CacheView: ended>", 0)
    stacks[1].close()
    assert_free(cache.lock, threads)


def by_stack(guard):
    stack = contextlib.ExitStack()
    stack.enter_context(guard)
    return stack.close


def by_hand(guard):
    guard.__enter__()
    return lambda: guard.__exit__(None, None, None)


def by_hand_and_push(guard):
    guard.__enter__()
    stack = contextlib.ExitStack()
    stack.push(guard)
    return stack.close


def by_unittest(guard):
    case = unittest.TestCase()
    case.enterContext(guard)
    return case.doCleanups


@pytest.mark.parametrize("begin", [by_stack, by_hand, by_hand_and_push, by_unittest])
@pytest.mark.parametrize(
    "look",
    [lambda guard: guard.__exit__, lambda guard: type(guard).__exit__, inspect.getmembers],
    ids=["attribute", "class", "members"],
)
def test_looking_at_a_guard_changes_nothing(cache, threads, look, begin):
    guard = cache.write()
    kept = look(guard)
    assert_free(cache.lock, threads)
    end = begin(guard)
    del kept
    cache["k"] = 1
    with pytest.raises(LockTimeout):
        threads.call(enter, cache.write(timeout=0))
    end()
    assert cache == {"k": 1}
    assert_free(cache.lock, threads)


@pytest.mark.parametrize("begin", [by_stack, by_hand, by_hand_and_push])
def test_the_shared_guard_serves_again_afterwards(cache, begin):
    guard = cache.read()
    begin(guard)()
    assert cache.read() is guard
