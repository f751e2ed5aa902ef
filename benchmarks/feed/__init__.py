"""The speed of the OVN feed and the mirror, on a real database."""

import rwcache.ovn  # noqa: F401  # first, since it imports python-ovs without eventlet's warnings
