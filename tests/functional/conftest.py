import contextlib

import pytest

from rwcache import ovn
from tests.functional.helpers import application


@pytest.fixture
def site(lab):
    with ovn.connect(lab.sb, lab.nb) as connected:
        yield connected


@pytest.fixture(params=["own", "borrowed"])
def mirror(request, lab):
    """As ovn.mirror, and closed after the test."""

    def start(tables, remote=lab.sb, database="OVN_Southbound"):
        source = remote
        if request.param == "borrowed":
            source = stack.enter_context(application(remote, database, *tables))
        return stack.enter_context(ovn.mirror(source, tables, database=database))

    with contextlib.ExitStack() as stack:
        yield start
