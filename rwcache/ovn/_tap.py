"""Hooks on an IDL object, beside whatever its owner does with `notify`.

python-ovs notifies row by row and marks no end of an update. But when `run` returns, the tables
hold a committed state: so `notify` only notes rows, and they are read after `run`.
"""

from typing import Any, Protocol


class Listener(Protocol):
    def note(self, row: Any) -> None: ...
    def collect(self, notices_lost: bool) -> None: ...


class Tap:
    """One for each IDL, however many listen. The caller holds the connection's lock to add one."""

    def __init__(self, idl: Any) -> None:
        self._listeners: list[Listener] = []
        self._notify, self._run = idl.notify, idl.run
        idl.notify, idl.run, idl.rwcache_tap = self._on_notify, self._on_run, self

    @classmethod
    def of(cls, idl: Any) -> "Tap":
        return getattr(idl, "rwcache_tap", None) or cls(idl)

    def add(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def remove(self, listener: Listener) -> None:
        """The hooks stay, idle: somebody may have put theirs on top."""
        self._listeners.remove(listener)

    def _on_notify(self, event: str, row: Any, updates: Any = None) -> None:
        for listener in self._listeners.copy():
            listener.note(row)
        self._notify(event, row, updates)

    def _on_run(self) -> Any:
        failed = True  # an exception in `notify` drops the rest of an update's notices
        try:
            changed = self._run()
            failed = False
            return changed
        finally:
            for listener in self._listeners.copy():
                listener.collect(failed)
