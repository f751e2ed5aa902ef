"""Names for what users store, and for its absence."""

import enum
from typing import Any, Final

# The compiled classes are not generic, since mypyc would give every instance a `__dict__`.
# The public mappings are, and keep track of the user's types.
Key = Any
Value = Any


class Missing(enum.Enum):
    MISSING = enum.auto()


MISSING: Final = Missing.MISSING
