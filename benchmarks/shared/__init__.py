"""What every benchmark uses."""

import rwcache.ovn  # noqa: F401 - first, because it imports python-ovs without eventlet's warning
