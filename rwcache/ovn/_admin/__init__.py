"""What depends on each host, which hosts are in trouble, and what may be deleted.

`inventory` and `fetch` make plain `records`, which `impact` and `judgment` judge without a server.
The command and the collector ask an `Admin`.
"""

from rwcache.ovn._admin.admin import FAILOVER_PAUSE, Admin, Faults, Look
from rwcache.ovn._admin.impact import Impact, Port, Role, combined
from rwcache.ovn._admin.judgment import Judgment, Trouble, TroubleKind
from rwcache.ovn._admin.lookout import Lookout
from rwcache.ovn._admin.records import Address

__all__ = [
    "FAILOVER_PAUSE",
    "Address",
    "Admin",
    "Faults",
    "Impact",
    "Judgment",
    "Look",
    "Lookout",
    "Port",
    "Role",
    "Trouble",
    "TroubleKind",
    "combined",
]
