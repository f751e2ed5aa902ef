"""What a service needs: to start during an outage, to wait for its own writes, and to end."""

import asyncio
import contextlib
import ctypes
import os
import socket
import threading
import time

import pytest
from ovsdbapp.backend.ovs_idl import connection
from ovsdbapp.schema.ovn_southbound.impl_idl import OvnSbApiIdlImpl

from rwcache import RWLock, ovn
from tests.functional.helpers import application, issue, outage, side_door
from tests.support import ASLEEP, PATIENCE, in_child, until

CHASSIS = {"Chassis": ovn.Table(["hostname"], key="name")}


def sync(target, is_async, timeout=PATIENCE):
    return asyncio.run(target.sync_async(timeout)) if is_async else target.sync(timeout)


@pytest.fixture(params=["mirror", "site"])
def start(request):
    """Gives a mirror or a site, and a cache of it that has an entry for each chassis."""

    def start(remote, **options):
        if request.param == "site":
            site = stack.enter_context(ovn.connect(remote, **options))
            return site, site.agents
        replica = stack.enter_context(ovn.mirror(remote, CHASSIS, **options))
        return replica, replica["Chassis"]

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize("is_async", [False, True])
def test_sync_shows_what_another_client_has_committed(lab, mirror, site, is_async):
    replica = mirror(CHASSIS)
    for number in range(20):
        lab.add_chassis(f"c{number}")
        sync(replica, is_async)
        assert f"c{number}" in replica["Chassis"]
        sync(site, is_async)
        assert f"c{number}" in site.agents


def test_sync_shows_a_write_through_ovsdbapp(lab):
    class Api(OvnSbApiIdlImpl):
        _ovsdb_connection = None  # which ovsdbapp keeps in the class

    lab.add_chassis("c")
    with application(lab.sb, "OVN_Southbound", "Chassis", "Encap") as link:
        api = Api(link, auto_index=False)
        with ovn.mirror(link, CHASSIS) as replica:
            for host in map(str, range(50)):
                row = replica["Chassis"]["c"]
                api.db_set("Chassis", row.uuid, ("hostname", host)).execute(check_error=True)
                replica.sync(PATIENCE)
                assert replica["Chassis"]["c"].hostname == host


def test_sync_waits_through_an_outage(lab, mirror, threads):
    replica = mirror(CHASSIS, side_door(lab))
    with outage(lab, lambda: replica.status().connected):
        lab.add_chassis("c")
        waiting = threads.start(lambda: (replica.sync(), list(replica["Chassis"])))
        for is_async in (False, True):
            with pytest.raises(TimeoutError, match=r"side\.sock within 0\.05 s"):
                sync(replica, is_async, 0.05)
    assert waiting.result(PATIENCE) == (None, ["c"])


def test_sync_asks_again_if_its_request_was_lost(lab, mirror, threads):
    replica = mirror(CHASSIS)
    lab.daemons["sb"].pause()
    with pytest.raises(TimeoutError, match="has not answered"):
        replica.sync(0.05)
    waiting = threads.start(replica.sync, name="syncing")
    until(lambda: "syncing" in ASLEEP)
    lab.daemons["sb"].kill()
    lab.daemons["sb"].start()
    assert waiting.result(PATIENCE) is None


def test_sync_waits_for_a_reader_unless_it_is_the_reader(lab, mirror, threads):
    replica = mirror(CHASSIS)
    with replica.lock.read():
        lab.add_chassis("c")
        until(lambda: replica.status().backlog)
        with pytest.raises(RuntimeError, match="holding the lock"):
            replica.sync()
        with pytest.raises(TimeoutError, match="the lock is held"):
            threads.call(replica.sync, 0.05)
    replica.sync(PATIENCE)
    assert "c" in replica["Chassis"]


def test_sync_in_an_applications_notify_is_an_error_and_not_a_hang(lab):
    class Idl(connection.OvsdbIdl):
        def notify(self, event, row, updates=None):
            if row.name == "c":
                with pytest.raises(RuntimeError, match="own thread"):
                    replica.sync()
                refused.set()

    refused = threading.Event()
    with application(lab.sb, "OVN_Southbound", "Chassis", kind=Idl) as link:
        with ovn.mirror(link, CHASSIS) as replica:
            lab.add_chassis("c")
            assert refused.wait(PATIENCE)


def test_many_tasks_wait_without_a_thread_and_the_loop_goes_on(lab, mirror):
    async def main():
        tasks = [asyncio.create_task(replica.sync_async(PATIENCE)) for _ in range(200)]
        await asyncio.sleep(0)
        assert not any(task.done() for task in tasks)
        assert set(threading.enumerate()) == before
        tasks.pop().cancel()
        lab.daemons["sb"].resume()
        await asyncio.gather(*tasks)

    replica = mirror(CHASSIS)
    lab.daemons["sb"].pause()
    before = set(threading.enumerate())
    asyncio.run(main())


def test_a_service_starts_during_an_outage(lab, start):
    lab.add_chassis("c")
    lab.daemons["sb"].kill()
    service, cache = start(lab.sb, wait=False)
    until(lambda: "refused" in service.status().problem)
    for read in (lambda: len(cache), lambda: cache.get("c"), cache.version, cache.watch):
        with pytest.raises(ovn.UnreachableError, match="refused"):
            read()
    assert (service.status().connected, "refused" in repr(service)) == (False, True)
    lab.daemons["sb"].start()
    sync(service, is_async=True)
    assert ("c" in cache, service.status().problem) == (True, "")


def test_a_site_that_does_not_wait_works_without_its_northbound_database(lab):
    lab.daemons["nb"].kill()
    with ovn.connect(lab.sb, lab.nb, wait=False, ping_every=None) as site:
        site.sync(PATIENCE)
        assert (site.status().connected, site.status().nb_connected) == (True, False)
        lab.daemons["nb"].start()
        assert site.ping()


def test_what_waiting_will_not_cure_is_raised_by_the_first_sync(lab, start):
    with pytest.raises(ovn.BadRemoteError):
        start("tcp:db:port", wait=False)
    with pytest.raises(ovn.WrongDatabaseError, match="does not serve OVN_Southbound"):
        start(lab.nb, wait=False)[0].sync(PATIENCE)


def test_close_cuts_short_a_handshake_that_hangs(start, tmp_path):
    import trustme

    before, files = set(threading.enumerate()), issue(trustme.CA(), tmp_path, "client")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        service, _ = start(f"ssl:127.0.0.1:{silent.getsockname()[1]}", wait=False, **files)
        with silent.accept()[0] as client:
            assert client.recv(1)
            began = time.monotonic()
            service.close()
    assert time.monotonic() - began < 2.5  # the handshake alone may take 3 s
    assert set(threading.enumerate()) == before


def test_close_ends_every_wait_and_loses_no_commit(lab, start, threads):
    def is_ended(wait, *arguments):
        with pytest.raises(ovn.OperationError, match="closed"):
            wait(*arguments)

    def never(_):
        asked.release()

    service, cache = start(lab.sb)
    commits, asked = cache.watch(), threading.Semaphore(0)
    for name in "abc":
        lab.add_chassis(name)
        until(lambda name=name: name in cache)
    threads.start(is_ended, cache.wait_for, never)
    threads.start(is_ended, asyncio.run, cache.wait_for_async(never))
    assert all(asked.acquire(timeout=PATIENCE) for _ in range(2))
    service.close()
    threads.finish()
    assert len(list(commits)) == len(cache) == 3
    is_ended(cache.watch)
    is_ended(cache.subscribe, print)
    is_ended(service.sync)


def test_close_ends_a_sync(lab, start, threads):
    def wait():
        with pytest.raises(ovn.ClosedError):
            service.sync()

    service, _ = start(lab.sb)
    lab.daemons["sb"].pause()
    threads.start(wait, name="syncing")
    until(lambda: "syncing" in ASLEEP)
    service.close()
    threads.finish()


def test_a_fork_that_python_is_not_told_of_is_noticed(lab, start, monkeypatch):
    """uWSGI forks its workers in this way."""

    def child():
        assert not service.status().connected
        for use in (lambda: cache["c"], lambda: len(cache), cache.version, service.sync):
            with pytest.raises(ovn.ForkedError):
                use()
        service.close()

    lab.add_chassis("c")
    service, cache = start(lab.sb)
    assert "c" in cache
    monkeypatch.setattr(os, "fork", ctypes.PyDLL(None).fork)
    in_child(child)
    lab.add_chassis("d")
    until(lambda: "d" in cache)


def test_a_child_that_has_our_descriptors_does_not_hold_up_close(lab, start):
    before = set(threading.enumerate())
    service, _ = start(lab.sb, probe_interval=0)
    readable, writable = os.pipe()
    if (child := os.fork()) == 0:
        os.read(readable, 1)
        os._exit(0)
    try:
        service.close()
        assert set(threading.enumerate()) == before
    finally:
        os.write(writable, b"!")
        os.waitpid(child, 0)
        os.close(readable)
        os.close(writable)


def test_a_start_that_would_wait_for_its_own_caller_is_an_error(lab, start):
    lab.add_chassis("c")
    lock = RWLock()
    with lock.read():
        with pytest.raises(RuntimeError, match="holding the lock"):
            start(lab.sb, lock=lock, timeout=PATIENCE)
        service, cache = start(lab.sb, lock=lock, wait=False)
    service.sync(PATIENCE)
    assert "c" in cache


def test_a_start_does_not_hang_behind_a_transaction_of_the_applications(lab, threads):
    lab.add_chassis("c")
    with application(lab.sb, "OVN_Southbound", "Chassis") as link:
        with link.lock:  # as its thread does for as long as a server does not answer
            with pytest.raises(ovn.UnreachableError, match="not loaded in time"):
                threads.call(lambda: ovn.mirror(link, CHASSIS, timeout=0.01))
            replica = threads.call(lambda: ovn.mirror(link, CHASSIS, wait=False))
        with replica:
            replica.sync(PATIENCE)
            assert "c" in replica["Chassis"]


def test_sync_does_not_wait_for_a_connection_that_the_application_has_stopped(lab):
    with application(lab.sb, "OVN_Southbound", "Chassis") as link:
        replica = ovn.mirror(link, CHASSIS)
    with replica, pytest.raises(ovn.UnreachableError, match="has stopped its connection"):
        replica.sync(PATIENCE)


def test_nor_does_a_sync_that_was_waiting_by_then(lab, threads):
    def sync():
        with pytest.raises(ovn.UnreachableError) as caught:
            replica.sync()
        return str(caught.value)

    with application(lab.sb, "OVN_Southbound", "Chassis") as link:
        replica = ovn.mirror(link, CHASSIS)
        lab.daemons["sb"].pause()
        syncing = threads.start(sync)
        until(lambda: link.idl._outstanding_txns, "the request")
    with replica:
        assert "has stopped its connection" in syncing.result(PATIENCE)
