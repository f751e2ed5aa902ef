"""Lock or copy? Readers of a table of agents, against the writers that keep it current."""

import rwcache.ovn  # noqa: F401 - first, because it imports python-ovs without eventlet's warning
