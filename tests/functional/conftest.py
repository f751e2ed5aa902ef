import pytest

from rwcache import ovn


@pytest.fixture
def site(lab):
    with ovn.connect(lab.sb, lab.nb) as connected:
        yield connected
