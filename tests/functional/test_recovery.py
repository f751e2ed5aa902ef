"""Whatever keeps us from the database, we say why, keep trying, and come back by ourselves."""

import contextlib
import datetime
import itertools
import json
import os
import resource
import socket
import threading
import time

import pytest
import trustme

from rwcache import ovn
from rwcache._agents.views import AgentTransaction
from rwcache.ovn._client import values
from rwcache.ovn._site.roster import Roster
from rwcache.ovn.sandbox import Sandbox
from rwcache.ovn.sandbox._daemons import call
from tests.functional.helpers import (
    application,
    back_up,
    issue,
    listen_on_port,
    listen_with_probes,
    restore,
    serve_schema,
    serve_tls,
    serving,
    settle,
    until_writer_waits,
)
from tests.support import PATIENCE, python, until


def ids(site):
    return {agent.id for agent in site.agents}


def repoint(link, remote):
    link.with_suffix(".new").symlink_to(remote.removeprefix("unix:"))
    link.with_suffix(".new").replace(link)
    return f"unix:{link}"


@contextlib.contextmanager
def crowded(files=1100):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2 * files), limits[1]))
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(files):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        yield


def test_a_process_with_many_open_files_connects_and_reconnects(lab, site, caplog):
    lab.add_chassis("c")
    with crowded(), ovn.connect(lab.sb, lab.nb) as newcomer:
        lab.daemons["sb"].kill()
        until(lambda: not site.status().connected)
        with crowded(20):  # takes the descriptor that has come free
            lab.daemons["sb"].start()
            for each in (site, newcomer):
                each.set_description("c", repr(id(each)))
                assert each.agents["c"].description == repr(id(each))
            assert newcomer.ping()
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("owner", "method"),
    [(values.RowType, "create"), (Roster, "refresh"), (AgentTransaction, "put")],
)
def test_a_repeating_error_neither_spins_nor_floods(lab, monkeypatch, caplog, owner, method):
    def failing(*arguments):
        if broken.is_set():
            attempts.append(time.monotonic())
            raise MemoryError("for now")
        return working(*arguments)

    broken, attempts, working = threading.Event(), [], getattr(owner, method)
    monkeypatch.setattr(owner, method, failing)
    with ovn.connect(lab.sb, probe_interval=1) as site:
        broken.set()
        lab.add_chassis("c")
        until(lambda: len(attempts) >= 4)
        assert attempts[3] - attempts[0] > 1
        assert "for now" in site.status().problem
        assert site.status().stale_for > 1
        broken.clear()
        until(lambda: "c" in site.agents and site.status().problem == "")
    assert len(caplog.messages) == 1


def test_a_renewed_certificate_is_used_and_an_expired_one_named(lab, tmp_path, monkeypatch):
    authority, now = trustme.CA(), datetime.datetime.now(datetime.UTC)
    remote = serve_tls(lab, issue(authority, tmp_path, "server"))
    monkeypatch.chdir(tmp_path)
    files = {key: path.name for key, path in issue(authority, tmp_path, "client").items()}
    with ovn.connect(remote, **files) as site:
        monkeypatch.chdir("/")  # as a daemon does
        issue(authority, tmp_path, "client", not_after=now - datetime.timedelta(days=1))
        lab.daemons["sb"].stop()
        lab.daemons["sb"].start()
        until(lambda: "certificate" in site.status().problem)
        assert remote in site.status().problem
        (tmp_path / files["private_key"]).unlink()
        until(lambda: "cannot read the private key" in site.status().problem)
        issue(authority, tmp_path, "client")
        lab.add_chassis("c")
        until(lambda: "c" in site.agents and site.status().problem == "")


def test_a_load_that_outlasts_the_servers_probe_keeps_its_connection(lab, monkeypatch):
    def slow(*arguments):
        loads.append(time.sleep(3))
        return refresh(*arguments)

    loads, refresh = [], Roster.refresh
    remote, server = listen_with_probes(lab, 1000), lab.daemons["sb"]
    monkeypatch.setattr(Roster, "refresh", slow)
    with ovn.connect(remote) as site:
        monkeypatch.undo()
        settle(lab, site.agents)
    assert len(loads) == 1
    assert "inactivity probe" not in server.log.read_text()


def test_a_restored_cluster_is_followed_but_never_one_stale_member():
    with Sandbox(cluster=True) as lab:
        lab.add_chassis("old")
        backup = back_up(lab)
        for number in range(20):
            lab.update_chassis("old", host=f"h{number}")
        lab.add_chassis("lost")
        with ovn.connect(lab.sb) as site:
            until(lambda: "lost" in site.agents)
            for name in backup:
                lab.daemons[name].kill()
            restore(lab, {"sb2": backup["sb2"]})
            until(lambda: f"{lab.remote('sb2')}: it is cut off" in site.status().problem)
            assert (site.status().connected, ids(site)) == (False, {"old", "lost"})
            restore(lab, backup)
            until(lambda: "restored from a backup" in site.status().problem)
            until(lambda: site.status().connected)
            assert {agent.id: agent.host for agent in site.agents} == {"old": "old"}
            settle(lab, site.agents)


def test_a_schema_that_loses_a_column_is_named_until_it_is_back(lab, tmp_path):
    other = serve_schema(lab, "other", lambda s: s["tables"]["Chassis"]["columns"].pop("hostname"))
    with ovn.connect(repoint(tmp_path / "s", lab.sb)) as site:
        for remote, cause in ((other, "hostname"), (lab.nb, "does not serve OVN_Southbound")):
            repoint(tmp_path / "s", remote)
            lab.daemons["sb"].control("ovsdb-server/reconnect")
            until(lambda cause=cause: cause in site.status().problem, cause)
        repoint(tmp_path / "s", lab.sb)
        settle(lab, site.agents)


def meddler(lab, threads, path, method, reply):
    """Passes all on to the real server, but answers one method with the chunks of `reply`."""

    def serve(client):
        with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
            server.connect(str(lab.directory / "sb.sock"))
            while request := client.recv(1 << 16):
                if json.dumps(method).encode() in request:
                    for chunk in reply():
                        client.sendall(chunk)
                    continue
                server.sendall(request)
                answer = b""
                while not answer or answer.count(b"{") != answer.count(b"}"):
                    answer += server.recv(1 << 16)
                client.sendall(answer)

    return serving(threads, path, serve)


def endless(start, filling):
    return lambda: itertools.chain([b'{"id":0,"result":' + start], itertools.repeat(filling))


def trickle():
    yield b'{"id":0,"result":"'
    while True:
        yield b"}" * 1000
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("method", "reply", "cause"),
    [
        ("get_schema", endless(b'"', b"}" * 65536), "longer than 16 MiB"),
        ("get_schema", endless(b"[", b"{}," * 20000), "longer than 16 MiB"),
        ("list_dbs", endless(b"", b"[" * 100_000), "nests more than 100 deep"),
        ("list_dbs", lambda: [b'{"id":0,"result":7}'], "not an OVSDB server"),
        ("list_dbs", trickle, "no answer in time"),
        ("monitor_cond_since", endless(b"", b"[" * 100_000), "nests more than 100 deep"),
        ("monitor_cond_since", trickle, "did not send its database in time"),
    ],
)
def test_a_reply_without_end_is_a_typed_error(lab, threads, method, reply, cause):
    timeout = PATIENCE if "MiB" in cause else 2
    with meddler(lab, threads, lab.directory / "meddler", method, reply) as remote:
        with pytest.raises(ovn.UnreachableError, match=cause):
            ovn.connect(remote, timeout=timeout)


def test_a_silent_remote_is_soon_left_for_the_next(lab):
    """Were it given its share of the timeout, or left to the probes, the test would time out."""
    frozen = lab.start_relay()
    lab.daemons["relay1"].pause()
    remotes = ([frozen, lab.sb], [frozen, lab.nb])
    with ovn.connect(*remotes, timeout=3600, probe_interval=0) as site:
        assert site.status().remote == lab.sb
        lab.daemons["sb"].kill()
        until(lambda: f"{frozen}: no answer in time" in site.status().problem)
        lab.daemons["sb"].start()
        settle(lab, site.agents)


@pytest.mark.parametrize("borrowed", [False, True])
def test_a_large_update_is_stale_from_its_arrival(lab, monkeypatch, borrowed):
    def held(*arguments):
        arrived.set()
        assert go.wait(PATIENCE)
        return working(*arguments)

    arrived, go = threading.Event(), threading.Event()
    with contextlib.ExitStack() as stack:
        if borrowed:
            tables = ("Chassis", "Chassis_Private", "SB_Global")
            link = stack.enter_context(application(lab.sb, "OVN_Southbound", *tables))
            site = stack.enter_context(ovn.attach(link))
            owner, method = link.idl.rwcache_tap, "_notify"
        else:
            site, owner, method = stack.enter_context(ovn.connect(lab.sb)), values.RowType, "apply"
        stack.callback(go.set)
        working = getattr(owner, method)
        monkeypatch.setattr(owner, method, held)
        with lab.transaction() as changes:
            for number in range(1000):
                changes.add_chassis(f"c{number}")
        assert arrived.wait(PATIENCE)
        first, second = site.status(), site.status()
        assert (first.connected, len(site.agents)) == (True, 0)
        assert 0 < first.stale_for < second.stale_for
        go.set()
        until(lambda: site.status().stale_for == 0)
        assert len(site.agents) == 1000


def test_close_has_one_deadline_for_all_that_holds_it_up(lab, site, threads):
    inside, leave = threading.Semaphore(0), threading.Event()
    for _ in range(3):
        site.agents.subscribe(lambda event: (inside.release(), leave.wait(PATIENCE)))
    lab.add_chassis("c")
    assert all(inside.acquire(timeout=PATIENCE) for _ in range(3))
    threads.hold(site.agents.read())
    lab.add_chassis("waiting")
    until_writer_waits(site.agents.lock)
    start = time.monotonic()
    site.close()
    elapsed = time.monotonic() - start
    leave.set()
    assert elapsed < 9  # any two of the waits, one after the other, would take 10
    threads.finish()
    until(lambda: "rwcache-writer" not in [thread.name for thread in threading.enumerate()])
    assert ids(site) == {"c"}


CLOSES_AT_EXIT = """
import os, sys, time
from rwcache import ovn

class Owner:
    def __init__(self):
        self.site = ovn.connect(sys.argv[1], sys.argv[2], ping_every=0.01)
        self.site.agents.subscribe(repr)
        self.replica = ovn.mirror(sys.argv[1], {"Chassis": ovn.Table(["name"])})

    def __del__(self, write=os.write, clock=time.monotonic):
        start = clock()
        self.site.close()
        self.replica.close()
        write(1, b"closed" if clock() - start < 5 else b"waited for frozen threads")

owner = Owner()
"""


def test_close_from_a_finaliser_lets_the_interpreter_exit(lab):
    done = python("-c", CLOSES_AT_EXIT, lab.sb, lab.nb)
    assert (done.returncode, done.stdout, done.stderr) == (0, "closed", "")


def test_a_cluster_id_keeps_us_from_another_cluster(tmp_path):
    with Sandbox(cluster=True) as lab, Sandbox() as other:
        where = [["name", "==", "OVN_Southbound"]]
        query = {"op": "select", "table": "Database", "where": where}
        cid = call(lab.directory / "sb1.sock", "transact", "_Server", query)[0]["rows"][0]["cid"][1]
        with pytest.raises(ovn.WrongDatabaseError, match=f"no member of the cluster {cid}"):
            ovn.connect(f"{other.sb},cid:{cid}")
        with ovn.connect(f"cid:{cid.upper()}, {other.sb}, {lab.remote('sb1')}") as site:
            settle(lab, site.agents)
            lab.daemons["sb1"].kill()
            until(lambda: f"{other.sb}: it is no member" in site.status().problem)
            assert not site.status().connected


@pytest.mark.parametrize("variable", ["OVS_RUNDIR", "OVN_RUNDIR"])
def test_a_relative_socket_is_here_or_in_a_run_directory(lab, tmp_path, monkeypatch, variable):
    for name in ("OVS_RUNDIR", "OVN_RUNDIR"):
        monkeypatch.setenv(name, str(lab.directory if name == variable else tmp_path))
    here = tmp_path / ("long" * 30)  # more than a socket's address can hold
    here.mkdir()
    monkeypatch.chdir(here)
    lab.add_chassis("c")
    with ovn.connect("unix:sb.sock") as site:
        assert ids(site) == {"c"}
    (here / "sb.sock").symlink_to(lab.directory / "nb.sock")
    with pytest.raises(ovn.WrongDatabaseError, match="serves 'OVN_Northbound'"):
        ovn.connect("unix:sb.sock")


def test_tls_names_the_host_that_it_wants(lab, tmp_path, threads):
    """A proxy in front of the server routes by that name."""

    def relay(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def route():
        for _ in range(2):  # for the schema, and then for good
            with proxy.accept()[0] as client, socket.create_connection(behind) as server:
                assert b"localhost" in client.recv(1 << 16, socket.MSG_PEEK)
                back = threads.start(relay, server, client)
                relay(client, server)
                back.result(PATIENCE)

    authority = trustme.CA()
    behind = tuple(serve_tls(lab, issue(authority, tmp_path, "server")).split(":")[1:])
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        routing = threads.start(route)
        remote = f"ssl:localhost:{proxy.getsockname()[1]}"
        with ovn.connect(remote, **issue(authority, tmp_path, "client")) as site:
            settle(lab, site.agents)
        routing.result(PATIENCE)


def test_a_tiny_probe_interval_counts_as_a_second(lab):
    remote = " " * 40_000 + listen_on_port(lab, "tcp") + " " * 40_000
    with ovn.connect(remote, probe_interval=0.0005) as site:
        lab.daemons["sb"].pause()
        until(lambda: "does not answer our probes" in site.status().problem)


@pytest.mark.parametrize("step", [3600, -3600])
def test_timeouts_ignore_the_wall_clock(lab, monkeypatch, threads, step):
    clock, steps = time.time, itertools.count()
    lab.add_chassis("c")
    monkeypatch.setattr(time, "time", lambda: clock() + step * next(steps))
    with ovn.connect(lab.sb) as patient, ovn.connect(lab.sb, timeout=2) as hasty:
        lab.daemons["sb"].kill()
        until(lambda: not (patient.status().connected or hasty.status().connected))
        waiting = threads.start(patient.set_description, "c", "in time")
        with pytest.raises(ovn.OperationError, match=r"within 2 s: .*refused"):
            hasty.set_description("c", "too late")
        lab.daemons["sb"].start()
        waiting.result(PATIENCE)
        settle(lab, patient.agents, hasty.agents)
        assert patient.agents["c"].description == hasty.agents["c"].description == "in time"
