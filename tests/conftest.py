import os
from pathlib import Path

import pytest

from tests.support import BACKENDS, Threads, note_sleepers

os.environ.setdefault("RWCACHE_OVN_ROOT", str(Path(__file__).parent.parent / ".ovn"))
# python-ovs imports eventlet if it is installed, whose resolver doubles the start of each process.
os.environ["EVENTLET_NO_GREENDNS"] = "yes"


def pytest_addoption(parser):
    parser.addoption("--stress-seconds", type=float, default=3.0)
    parser.addoption("--chaos-faults", type=int, default=8)
    parser.addoption("--schedules", type=int, default=600, help="for each backend")
    parser.addoption("--seed", type=int, default=0, help="the first schedule, or the chaos run")


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def threads(monkeypatch):
    """Starts threads, and fails the test if one of them fails or never ends."""
    note_sleepers(monkeypatch)
    pool = Threads()
    yield pool
    pool.finish()


@pytest.fixture
def lab():
    from rwcache.ovn.sandbox import Sandbox

    with Sandbox() as sandbox:
        yield sandbox
