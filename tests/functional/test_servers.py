"""Servers that are slow to reach, that share a name, or that take no changes."""

import socket
import time

import pytest

from rwcache import ovn
from rwcache.ovn._client.jsonrpc import Client
from rwcache.ovn._client.remotes import TlsFiles, parse
from tests.functional.helpers import (
    listen_on_port,
    listen_with_probes,
    proxy,
    read_only_door,
    select,
    settle,
)
from tests.support import PATIENCE, until


@pytest.fixture
def slow_link(lab, threads):
    """The ports take over 3 s to cross it, and the server gives a silent client 2 s."""

    def trickle(data):
        size = len(data) // 30 if b"port-0" in data else len(data)
        for start in range(0, len(data), size):
            yield data[start : start + size]
            time.sleep(0.11 if size < len(data) else 0)

    lab.add_chassis("c", ports=[f"port-{number}" for number in range(50)])
    server = listen_with_probes(lab, 1000)
    with proxy(threads, lab.directory / "slow", server, down=trickle) as remote:
        yield remote
    assert "inactivity probe" not in lab.daemons["sb"].log.read_text()


def test_a_load_over_a_slow_link_keeps_its_connection(slow_link):
    with ovn.mirror(slow_link, {"Port_Binding": ovn.Table(["logical_port"])}) as replica:
        assert len(replica["Port_Binding"]) == 50


@pytest.mark.parametrize("clause", [("logical_port", "!=", ""), ("type", "==", "")])
def test_so_do_the_rows_that_new_conditions_bring(slow_link, clause):
    with ovn.mirror(slow_link, {"Port_Binding": ovn.Table(["logical_port"], where=[])}) as replica:
        replica.set_where("Port_Binding", [clause])
        replica.sync(PATIENCE)
        assert len(replica["Port_Binding"]) == 50


def test_so_does_a_single_question(slow_link):
    query = {"op": "select", "table": "Port_Binding", "where": [], "columns": ["logical_port"]}
    with Client(parse(slow_link, 0, TlsFiles())[0], PATIENCE) as client:
        assert len(client.call("transact", "OVN_Southbound", query)[0]["rows"]) == 50
        assert client.call("list_dbs")


@pytest.fixture
def addresses(monkeypatch):
    """The remotes that the name in tcp:members.test stands for."""

    def resolve(host, *arguments, **options):
        if host != "members.test":
            return real(host, *arguments, **options)
        found = (remote.split(":")[1:] for remote in remotes)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (ip, int(port))) for ip, port in found]

    real, remotes = socket.getaddrinfo, []
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return remotes


def test_each_address_of_a_name_is_a_server_of_its_own(lab, addresses):
    lab.start_relay()
    addresses += [listen_on_port(lab, "tcp", server="relay1"), listen_on_port(lab, "tcp")]
    lab.daemons["relay1"].pause()
    with ovn.connect("tcp:members.test", timeout=10, probe_interval=0) as site:
        lab.daemons["sb"].control("ovsdb-server/reconnect")
        settle(lab, site.agents)
        assert site.status().remote == "tcp:members.test"


def test_a_name_is_resolved_again(lab, addresses):
    lab.start_relay()
    addresses.append(listen_on_port(lab, "tcp", server="relay1"))
    with ovn.connect("tcp:members.test") as site:
        addresses[:] = [listen_on_port(lab, "tcp")]
        lab.daemons["relay1"].kill()
        settle(lab, site.agents)


def test_a_backup_server_is_left_for_the_active_one(lab):
    lab._create("backup", "ovn-nb")
    lab._serve("backup", f"--sync-from={lab.nb}")
    until(lambda: lab._transact("backup", "OVN_Northbound", *NB_GLOBAL)[0]["rows"])
    with ovn.connect(lab.sb, [lab.nb, lab.remote("backup")], ping_every=None) as site:
        lab.daemons["nb"].kill()
        until(lambda: not site.status().nb_connected)
        until(lambda: site.status().nb_connected)
        with pytest.raises(ovn.OperationError, match="read-only"):
            site.ping()
        lab.daemons["nb"].start()
        assert site.ping()
        assert select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 1


NB_GLOBAL = [{"op": "select", "table": "NB_Global", "where": []}]


def test_so_is_a_read_only_southbound_socket(lab):
    lab.add_chassis("c")
    with ovn.connect([read_only_door(lab), lab.sb]) as site:
        site.set_description("c", "text")
        assert (site.agents["c"].description, site.status().remote) == ("text", lab.sb)
