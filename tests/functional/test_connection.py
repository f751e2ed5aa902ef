"""Remotes, errors, outages and closing."""

import contextlib
import gc
import os
import socket
import threading
import time
import uuid

import pytest
from ovsdbapp.backend.ovs_idl import connection

from rwcache import ovn
from rwcache.ovn.sandbox import Sandbox
from tests.functional.helpers import (
    application,
    listen_on_port,
    serve_schema,
    settle,
    tls_server,
    until_writer_waits,
)
from tests.support import PATIENCE, in_child, until


def resources():
    gc.collect()  # an earlier test's ovsdbapp Connection closes its pipe only then
    uuid.uuid1()  # python-ovs calls it, and the first time libuuid may open a file for good
    return set(threading.enumerate()), set(os.listdir("/dev/fd"))


def fails(kind, pattern, sb, *args, **kwargs):
    """The error names the remote, and nothing is left open."""
    before = resources()
    with pytest.raises(kind, match=pattern) as caught:
        ovn.connect(sb, *args, **kwargs)
    assert (args[0] if args else sb) in str(caught.value)
    assert resources() == before


def has_ipv6():
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6):
            return True
    except OSError:
        return False


def test_connect_returns_in_sync_and_close_leaves_nothing(lab):
    with lab.transaction() as changes:
        for number in range(300):
            changes.add_chassis(f"c{number}")
    before = resources()
    with ovn.connect(lab.sb, lab.nb, ping_every=1) as site:
        assert len(site.agents) == 300
        assert site.status() == ovn.Status(
            connected=True, stale_for=0, backlog=0, remote=lab.sb, problem=""
        )
        site.agents.subscribe(print)
    site.close()
    assert resources() == before
    assert (site.status().connected, site.status().problem, len(site.agents)) == (
        False,
        "closed",
        300,
    )
    with pytest.raises(ovn.OperationError, match="closed"):
        site.delete_agent("c0")


@pytest.mark.parametrize(
    ("address", "written"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "localhost"),
        pytest.param("[::1]", "[::1]", marks=pytest.mark.skipif(not has_ipv6(), reason="no IPv6")),
        pytest.param("[::1]", "::1", marks=pytest.mark.skipif(not has_ipv6(), reason="no IPv6")),
    ],
)
def test_tcp_in_a_list_with_a_dead_remote(lab, address, written):
    lab.add_chassis("c")
    remote = listen_on_port(lab, "tcp", address).replace(address, written)
    with ovn.connect(f'"unix:{lab.directory}/none.sock, {remote},"') as site:
        assert (site.status().remote, len(site.agents)) == (remote, 1)


def test_tls(lab, tmp_path):
    remote, ours, strangers = tls_server(lab, tmp_path)
    with ovn.connect(remote, **ours) as site:
        fails(ovn.TlsError, "not trusted", remote, **strangers)
        fails(
            ovn.TlsError, "TLS failed|rejects", remote, **strangers | {"ca_cert": ours["ca_cert"]}
        )
        # The other connections' files have not displaced ours.
        lab.daemons["sb"].control("ovsdb-server/reconnect")
        lab.add_chassis("c", host="h" * 200_000)
        until(lambda: "c" in site.agents)
        site.set_description("c", "d" * 500_000)
        assert len(until(lambda: site.agents["c"].description)) == 500_000
    junk = tmp_path / "junk.pem"
    junk.write_text("junk")
    for pattern, change in {
        "needs a private key": {"private_key": None},
        "cannot read the certificate .*nowhere": {"certificate": tmp_path / "nowhere"},
        "cannot use the CA certificate .*junk": {"ca_cert": junk},
        "private key .*junk": {"private_key": junk},
        "mismatch": {"private_key": strangers["private_key"]},
    }.items():
        fails(ovn.TlsError, pattern, remote, **ours | change)
    fails(ovn.UnreachableError, "ssl|JSON", remote.replace("ssl:", "tcp:"))
    fails(ovn.TlsError, "TLS", listen_on_port(lab, "tcp").replace("tcp:", "ssl:"), **ours)


def test_errors_name_the_cause_and_the_remote(lab):
    missing = f"unix:{lab.directory}/none.sock"
    fails(ovn.BadRemoteError, "malformed", "tcp:db:port")
    fails(ovn.UnreachableError, "No such file", missing)
    fails(ovn.UnreachableError, "No such file", lab.sb, missing)
    fails(ovn.WrongDatabaseError, "serves 'OVN_Northbound', not OVN_Southbound", lab.nb)
    fails(ovn.WrongDatabaseError, "not OVN_Northbound", lab.sb, lab.sb)
    old = serve_schema(lab, "old", lambda schema: schema["tables"].pop("Chassis_Private"))
    fails(ovn.SchemaError, "lacks the table Chassis_Private", old)


@pytest.mark.parametrize(
    "setting", [{"timeout": 0}, {"down_after": -1}, {"probe_interval": "5"}, {"ping_every": 1}]
)
def test_a_bad_setting_is_named(tmp_path, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        ovn.connect(f"unix:{tmp_path}/none.sock", **setting)


def test_a_frozen_server_times_out_and_is_noticed(lab):
    lab.add_chassis("c")
    with ovn.connect(lab.sb, timeout=2, probe_interval=1) as site:
        lab.daemons["sb"].pause()
        fails(ovn.UnreachableError, "no answer in time", lab.sb, timeout=0.2)
        with pytest.raises(ovn.OperationError, match="did not answer within 2 s"):
            site.set_description("c", "text")
        until(lambda: not site.status().connected)
        lab.daemons["sb"].resume()
        until(lambda: site.status().connected)
        settle(lab, site.agents)


def test_close_frees_callers_that_wait_for_a_frozen_server(lab, threads):
    def attempt():
        with pytest.raises(ovn.OperationError, match="closed"):
            site.set_description("c", "text")

    lab.add_chassis("c")
    with ovn.connect(lab.sb, timeout=10 * PATIENCE) as site:
        lab.daemons["sb"].pause()
        for _ in range(5):
            threads.start(attempt)
        until(lambda: len(site._sb.callers) == 5)
    threads.finish()


def test_reads_go_on_during_an_outage_and_status_says_so(lab, site):
    lab.add_chassis("c")
    settle(lab, site.agents)
    lab.daemons["sb"].kill()
    until(lambda: "refused" in site.status().problem)
    first, second = site.status(), site.status()
    assert not first.connected
    assert 0 < first.stale_for < second.stale_for
    assert site.agents["c"].alive
    lab.daemons["sb"].start()
    until(lambda: site.status().connected)
    assert site.status().stale_for == 0


def test_a_slow_reader_costs_neither_the_connection_nor_memory(lab, site):
    lab.add_chassis("c")
    settle(lab, site.agents)
    with site.agents.read() as agents:
        lab.update_chassis("c", host="first")
        until_writer_waits(site.agents.lock)
        for number in range(200):
            with lab.transaction() as changes:
                changes.update_chassis("c", host=f"h{number}")
                changes.add_chassis(f"brief-{number}")
                changes.remove_chassis(f"brief-{number - 1}")
        site.set_description("c", "a round trip through the IDL's thread")
        status = site.status()
        assert (status.connected, status.backlog, agents["c"].host) == (True, 2, "c")
        assert status.stale_for > 0
    until(lambda: site.agents["c"].description)
    assert {a.id: a.host for a in site.agents} == {"c": "h199", "brief-199": "brief-199"}


def test_a_forked_child_is_told_and_the_parent_unharmed(lab, site):
    registry = site.agents

    def child():
        assert not site.status().connected
        assert "fork" in site.status().problem
        for use in (
            site.ping,
            registry.read,
            registry.find,
            lambda: list(registry),
            lambda: registry["c"],
        ):
            with pytest.raises(ovn.ForkedError):
                use()
        site.close()
        lab.close()
        with ovn.connect(lab.sb) as own:
            assert "c" in own.agents

    lab.add_chassis("c")
    in_child(child)
    settle(lab, registry)
    assert site.status().connected


def test_a_relay_serves_reads_and_writes_and_outlives_its_source(lab):
    lab.add_chassis("c")
    with ovn.connect(lab.start_relay()) as site:
        site.set_description("c", "through the relay")
        until(lambda: site.agents["c"].description)
        lab.daemons["sb"].kill()
        lab.daemons["sb"].start()
        lab.remove_chassis("c")
        until(lambda: site.status().connected and not len(site.agents))


def test_a_cluster_is_read_from_any_member_and_fails_over():
    with Sandbox(cluster=True) as lab:
        lab.add_chassis("c")
        for member in ("sb1", "sb2", "sb3"):
            with ovn.connect(lab.remote(member)) as site:
                until(lambda: "c" in site.agents)
                site.set_description("c", member)
                until(lambda member=member: site.agents["c"].description == member)
        with ovn.connect(lab.sb) as site:
            assert site.status().remote == lab.remote("sb1")
            lab.daemons["sb1"].kill()
            lab.remove_chassis("c")
            until(lambda: not len(site.agents))
            assert site.status().remote != lab.remote("sb1")


def test_a_rebuilt_cluster_is_accepted(tmp_path):
    link = tmp_path / "s"
    with Sandbox(cluster=True) as old, Sandbox(cluster=True) as new:
        for number in range(20):
            old.add_chassis(f"old-{number}")
        new.add_chassis("new")
        link.symlink_to(old.directory / "sb1.sock")
        with ovn.connect(f"unix:{link}") as site:
            link.unlink()
            link.symlink_to(new.directory / "sb1.sock")
            old.close()
            until(lambda: [agent.id for agent in site.agents] == ["new"])


class FussyIdl(connection.OvsdbIdl):
    """An application's IDL, whose own handler fails on one row."""

    def __init__(self, *args):
        super().__init__(*args)
        self.seen = set()

    def notify(self, event, row, updates=None):
        self.seen.add(getattr(row, "name", None))
        if getattr(row, "name", None) == "fatal":
            raise ValueError("the application's own bug")


@pytest.fixture
def fussy(lab):
    with contextlib.ExitStack() as stack:
        yield lambda *tables: stack.enter_context(
            application(lab.sb, "OVN_Southbound", *tables, kind=FussyIdl)
        )


def test_attach_shares_an_applications_connection(lab, fussy):
    lab.add_chassis("before")
    link = fussy("Chassis", "Chassis_Private", "Encap", "SB_Global")
    descriptors = resources()[1]
    with ovn.attach(link) as one, ovn.attach(link) as two:
        assert "before" in one.agents
        assert resources()[1] == descriptors
        with lab.transaction() as changes:
            for name in ("fatal", *"abcdefgh"):
                changes.add_chassis(name)
        until(lambda: len(one.agents) == len(two.agents) == 10)
        assert one.delete_agent("a")
    lab.add_chassis("after")
    until(lambda: "after" in link.idl.seen)
    assert "after" not in one.agents


def test_attach_says_what_the_idl_lacks(fussy):
    with pytest.raises(
        ovn.SchemaError, match="lacks the table Chassis_Private, the table SB_Global"
    ):
        ovn.attach(fussy("Chassis"))
    with pytest.raises(TypeError, match="Connection"):
        ovn.attach(time)
