"""Changes merged by key, for a consumer that has fallen behind."""

from collections.abc import Container, Mapping
from typing import Generic, TypeVar

T = TypeVar("T")


class Backlog(Generic[T]):
    """Never outgrows the table that it describes: a key that comes and goes leaves nothing."""

    def __init__(self) -> None:
        self.changes: dict[str, T | None] = {}  # None: removed
        self._unseen: set[str] = set()  # keys that the consumer has never had

    def absorb(self, changes: Mapping[str, T | None], new: Container[str]) -> None:
        """`new` has the keys that did not exist before these changes."""
        for key, value in changes.items():
            if key in new and key not in self.changes:
                self._unseen.add(key)
            if value is None and key in self._unseen:
                self._unseen.remove(key)
                self.changes.pop(key, None)
            else:
                self.changes[key] = value
