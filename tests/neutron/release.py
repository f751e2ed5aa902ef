"""How the stock cache of the installed Neutron differs from that of the newest."""

from importlib import metadata

VERSION = tuple(int(part) for part in metadata.version("neutron").split(".")[:3])
LISTS_NEUTRON_AGENTS = VERSION >= (27,)
MATCHES_SUBSTRINGS = VERSION < (26, 0, 1)
