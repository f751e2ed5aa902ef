"""Which cluster members we follow, in states that real servers pass through too quickly."""

import types
import uuid

import pytest

from rwcache.ovn._client import cluster
from rwcache.ovn._client.values import Row

CID = uuid.UUID(int=1)


class Client:
    """It has seen index 100."""

    def __init__(self, monkeypatch, remotes):
        self.now = 0
        monkeypatch.setattr(cluster, "time", types.SimpleNamespace(monotonic=lambda: self.now))
        self.vetting = cluster.Vetting("db", None, remotes)
        assert self.follows("a", 100)

    def follows(self, remote, index, **more):
        fields = {"name": "db", "model": "clustered", "schema": "{}", "connected": True}
        fields |= {"cid": CID, "sid": remote, "index": index, "leader": False}
        return not self.vetting.objection(remote, [Row(fields | more)])


@pytest.mark.parametrize("leader", [False, True])
def test_one_stale_member_is_never_followed(monkeypatch, leader):
    client = Client(monkeypatch, 3)
    for _ in range(100):
        client.now += 10
        for alias in ("b", "b by another name"):
            assert not client.follows(alias, 50, sid="b", leader=leader)
    assert client.follows("c", 100)


def test_after_a_restore_only_the_leader_is_followed(monkeypatch):
    client = Client(monkeypatch, 3)
    assert not client.follows("a", 40)
    assert not client.follows("b", 50, leader=True)
    client.now = 100
    assert not client.follows("a", 40)
    assert client.follows("b", 50, leader=True)
    assert not client.follows("a", 40)
    assert client.follows("a", 50)


def test_a_member_that_has_gone_is_no_witness(monkeypatch):
    client = Client(monkeypatch, 3)
    assert not client.follows("a", 50)
    assert not client.follows("b", 50, leader=True)
    client.vetting.unreachable("a")
    client.now = 100
    assert not client.follows("b", 50, leader=True)


def test_a_lone_follower_gets_time_to_catch_up(monkeypatch):
    client = Client(monkeypatch, 1)
    for followed in (False, False, True):
        assert client.follows("a", 50) == followed
        client.now += 10
