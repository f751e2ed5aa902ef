"""What users store, and names for its absence."""

import enum
import operator
from typing import Any, Final

# The compiled classes are not generic, since mypyc would give every instance a `__dict__`.
# The public mappings are, and keep track of the user's types.
Key = Any
Value = Any
IndexKeys = tuple[object, ...]  # what each index function gave for one value


class Missing(enum.Enum):
    MISSING = enum.auto()


MISSING: Final[Any] = Missing.MISSING
NO_LIMIT: Final = 1 << 60
PLACE: Final[Any] = operator.attrgetter("place")


class Entry:
    """One stored value. It never changes once it is in a table."""

    __slots__ = ("born", "index_keys", "key", "place", "value")

    def __init__(self, key: Key, value: Value, index_keys: IndexKeys) -> None:
        self.key = key  # the object that was stored first, as in a dict
        self.value: Final = value
        self.index_keys = index_keys  # a mutable value may give others by the time it is removed
        self.born = 0  # no version of an earlier generation has this entry
        self.place = 0  # in the order of insertion
