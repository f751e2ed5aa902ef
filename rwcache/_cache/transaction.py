"""One write block on one store: its changes, and how it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar, TypeVarTuple

from rwcache._cache.store import Block, Store
from rwcache._cache.table import MISSING, Contents, Missing, Table
from rwcache._locking.holds import Failure, Hold
from rwcache._locking.primitives import exclusively

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

EXPIRED = "a view or transaction cannot be used after its with block"
_OUT_OF_ORDER = (
    "write() blocks on this cache did not end in the order in which they began, so all of them "
    "are undone: is a generator suspended inside one?"
)


class Transaction(Block[K], Generic[K, V]):
    """Each change is made under the seat's mutex, because another thread may end the block."""

    __slots__ = ("_hold", "_store")

    def __init__(self, store: Store[K, V], hold: Hold) -> None:
        self._store, self._hold = store, hold
        exclusively(hold.seat.mutex, self._begin)

    def _begin(self) -> None:
        store = self._store
        store.table.refuse_if_changing()
        if store.open and store.open[-1].spoiled:
            raise RuntimeError(_OUT_OF_ORDER)
        Block.__init__(self, len(store.table.log))
        self._hold.on_end = self._end
        store.open.append(self)

    def table(self) -> Table[K, V]:
        """Return the table, if the caller may use this transaction."""
        store, hold = self._store, self._hold
        if self not in store.open or hold.failure is not None:
            raise RuntimeError(EXPIRED)
        if hold.seat is not store.lock.seats.seat:
            raise RuntimeError("a transaction can be used only by the thread that began it")
        if len(store.open) > 1 and self not in store.open[-1:]:
            store.lock.sweep()  # an abandoned block inside this one must be undone first
        if self.spoiled:
            raise RuntimeError(_OUT_OF_ORDER)
        return store.table

    def put(self, key: K, value: V) -> None:
        self._change(Table.put, key, value, self._store.table.indexes.filing(value))

    def pop(self, key: K) -> V | Missing:
        old = self._change(Table.pop, key)
        self.deleted.append(key)
        return old

    def pop_newest(self) -> tuple[K, V]:
        key, value = self._change(Table.pop_newest)
        self.deleted.append(key)
        return key, value

    def setdefault(self, key: K, default: V) -> V:
        value = self.table().items.get(key, MISSING)
        if value is MISSING:
            self.put(key, default)
            return default
        return value

    def put_all(self, items: dict[K, V]) -> None:
        indexes = self.table().indexes
        filings = [indexes.filing(value) for value in items.values()]

        def put_each(table: Table[K, V]) -> None:
            for (key, value), filing in zip(items.items(), filings, strict=True):
                table.put(key, value, filing)

        self._change(put_each)

    def replace(self, contents: Contents[K, V]) -> None:
        self._change(Table.replace, contents)
        self.cleared = True

    def _change(self, change: Callable[[Table[K, V], *Ts], T], *args: *Ts) -> T:
        return exclusively(self._hold.seat.mutex, self._change_wholly, change, args)

    def _change_wholly(self, change: Callable[[Table[K, V], *Ts], T], args: tuple[*Ts]) -> T:
        table = self.table()
        table.refuse_if_changing()
        if (blocks := self._store.open)[-1] is not self:
            for inner in blocks[blocks.index(self) + 1 :]:
                inner.shared = True
        mark = len(table.log)
        try:
            table.changing = True
            return change(table, *args)
        except BaseException:
            self.spoiled = True  # so that it cannot commit if the undo is cut short too
            self._undo(mark)
            self.spoiled = False
            raise
        finally:
            table.changing = False

    def _undo(self, mark: int) -> None:
        table = self._store.table
        self._hold.seat.garbage.append(table.log[mark:])  # the new values may have finalisers
        table.undo(mark)

    def _end(self, failure: Failure | None) -> None:
        """If this raises, the lock calls it again with a failure."""
        if self not in self._store.open:
            return
        self._store.table.refuse_if_changing()
        try:
            self._finish(failure)
        except Exception:
            if failure is not None:
                self._finish_or_give_up(failure)
            raise

    def _finish_or_give_up(self, failure: Failure) -> None:
        """A signal handler does not raise twice; a broken key does, and would keep the lock."""
        try:
            if self in self._store.open:
                self._finish(failure)
        except (RecursionError, MemoryError):
            raise
        except Exception as cause:
            self._store.give_up(cause)
            self._store.open.clear()

    def _finish(self, failure: Failure | None) -> None:
        store, table = self._store, self._store.table
        # A block that is cut off was suspended, so what it shares was done by the one around it.
        cut_off = failure is GeneratorExit and self.shared and len(store.open) > 1
        try:
            table.changing = True
            if store.open[-1] is not self or cut_off:
                for block in store.open:
                    block.spoiled, block.mark = True, 0
            if failure is not None:
                self._undo(self.mark)
            elif self.spoiled:
                raise RuntimeError(_OUT_OF_ORDER)
            elif len(store.open) > 1:
                store.open[-2].absorb(self)
            else:
                table.check_unique()
                store.loads.cancel(None if self.cleared else self.deleted)
                store.commit()
            store.announce(self._hold.seat.garbage)
            store.open.remove(self)
        finally:
            table.changing = False


def atomically(store: Store[K, V], step: Callable[[Transaction[K, V], *Ts], T], *args: *Ts) -> T:
    """Be a whole write block around `step`."""
    lock = store.lock
    hold = Hold(lock.seats.seat, True)
    try:
        lock.acquire_write(hold, None)
        result = step(Transaction(store, hold), *args)
        lock.end(hold)
    except BaseException:
        hold.failure = BaseException  # needs no stack, unlike the call
        lock.end(hold)
        raise
    return result
