"""Helpers that order threads by events, and by what a lock itself reports."""

import concurrent.futures
import os
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

from rwcache._cache.loading.loads import Loads
from rwcache._cache.watching.watchers import Watchers
from rwcache._locking import primitives

ROOT = Path(__file__).parent.parent
BACKENDS = ("fair", "write", "read", "oslo")
PATIENCE = 30
GREEN = primitives.is_patched()
# Both have `spawn`, `getcurrent` and `Timeout`.
GREEN_LIBRARY = GREEN and sys.modules[threading.get_ident.__module__.partition(".")[0]]


class Interrupt(BaseException):
    pass


def until(condition, what="a condition"):
    """Poll for a state that no event announces."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.001)
    return value


def until_waiting(lock, count):
    until(lambda: len(lock.statistics().waiters) == count, f"{count} waiters")


ASLEEP = []  # the names of the threads that wait for a bell


def note_sleepers(monkeypatch):
    wait = primitives.Bell.wait

    def noted(bell, seconds):
        name = threading.current_thread().name
        try:
            ASLEEP.append(name)
            return wait(bell, seconds)
        finally:
            if name in ASLEEP:
                ASLEEP.remove(name)

    monkeypatch.setattr(primitives.Bell, "wait", noted)


def until_queued(lock, name):
    """Being listed as a waiter comes a moment before having a place: wait until it sleeps."""
    until(lambda: name in [user.thread for user in lock.statistics().waiters], name)
    until(lambda: name in ASLEEP, f"{name} to sleep")


def breathe():
    """A busy green thread has to yield by itself."""
    if GREEN:
        time.sleep(0)


class Holder:
    """A thread that enters a context manager, and stays until it is told to leave."""

    def __init__(self, threads, manager, name, inside):
        self.entered = threading.Event()
        self._leave = threading.Event()
        self._future = threads.start(self._run, manager, inside, name=name)

    def _run(self, manager, inside):
        with manager as value:
            inside(value)
            self.entered.set()
            assert self._leave.wait(4 * PATIENCE)

    def wait(self):
        assert self.entered.wait(PATIENCE)
        return self

    def leave(self):
        self._leave.set()
        self._future.result(PATIENCE)


class Threads:
    def __init__(self):
        self.stop = threading.Event()
        self._futures = []
        self._holders = []

    def start(self, function, *args, name=None):
        future = concurrent.futures.Future()

        def run():
            try:
                future.set_result(function(*args))
            except BaseException as error:
                future.set_exception(error)

        self._futures.append(future)
        threading.Thread(target=run, name=name, daemon=True).start()
        return future

    def call(self, function, *args):
        """Run on another thread, and return or raise here."""
        future = self.start(function, *args)
        self._futures.remove(future)
        return future.result(PATIENCE)

    def repeat(self, function):
        """Loop until `stop`. The future gives the number of rounds."""

        def loop():
            rounds = 0
            while not self.stop.is_set():
                function()
                rounds += 1
                breathe()
            return rounds

        return self.start(loop)

    def queue(self, manager, name=None, inside=lambda value: None):
        self._holders.append(Holder(self, manager, name, inside))
        return self._holders[-1]

    def hold(self, manager, name=None, inside=lambda value: None):
        return self.queue(manager, name, inside).wait()

    def finish(self):
        self.stop.set()
        for holder in self._holders:
            holder._leave.set()
        for future in self._futures:
            future.result(PATIENCE)


def enter(manager):
    with manager:
        return True


def assert_free(lock, threads):
    now = lock.statistics()
    assert (now.holders, now.waiters) == ((), ())
    assert threads.call(enter, lock.write(timeout=0))
    assert threads.call(enter, lock.read(timeout=0))


def in_child(function):
    """Fork, and fail unless `function` returns in the child."""
    readable, writable = os.pipe()
    pid = os.fork()
    if pid == 0:
        report = b"ok"
        try:
            function()
        except BaseException:
            report = traceback.format_exc().encode()
        finally:
            os.write(writable, report)
            os._exit(0)
    os.close(writable)
    has_reported = False
    try:
        has_reported = select.select([readable], [], [], PATIENCE)[0]
        assert has_reported, "the child hangs"
        assert os.read(readable, 1 << 16).decode() == "ok"
    finally:
        os.close(readable)
        if not has_reported:  # otherwise it ends by itself, and gevent may have reaped it
            os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def environment(**more):
    """Never the OVN databases of whoever runs the tests."""
    theirs = ("OVN_SB_DB", "OVN_NB_DB", "OS_OVN__", "OS_DEFAULT__")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(theirs)}
    nowhere = dict.fromkeys(("OVN_RUNDIR", "OVS_RUNDIR"), str(ROOT / "tests" / "no-sockets"))
    return {"PYTHONPATH": str(ROOT)} | inherited | nowhere | more


def python(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=100,
        check=False,
    )


def table_of(member):
    return member._store.table


def watchers_of(member):
    return table_of(member).listener(Watchers).everyone()


def loads_of(cache):
    return table_of(cache).listener(Loads).by_key
