"""One write block on one cache: its changes, and how it ends."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Final, TypeVar

from rwcache._cache.audience import Audience
from rwcache._cache.contents import Contents
from rwcache._cache.indexes import IndexFunction
from rwcache._cache.journal import Edit, Journal, Revision
from rwcache._cache.loads import Loads
from rwcache._cache.sources import EXPIRED, Source, State, new_mapping
from rwcache._cache.values import Key, Value
from rwcache._locking.atomic import exclusively
from rwcache._locking.blocks import Protected
from rwcache._locking.holds import Hold, Origin, Seat
from rwcache._locking.raw import RawLock

T = TypeVar("T")
A = TypeVar("A")

_OUT_OF_ORDER: Final = (
    "write() blocks on this cache did not end in the order in which they began, so all of them "
    "are undone: is a generator suspended inside one?"
)


class Shared(Protected):
    """What the blocks on one cache have in common."""

    def __init__(self, lock: RawLock, contents: Contents, kinds: tuple[type, type]) -> None:
        self.lock: Final = lock
        self.journal: Final = Journal(contents)
        self.audience: Final[Audience] = Audience()
        self.loads: Final[Loads[Key, Value]] = Loads()
        self.view_kind: Final = kinds[0]
        self.transaction_kind: Final = kinds[1]
        self.refusal: Callable[[], Exception] | None = None  # once set, the cache must not be used

    def check_usable(self) -> None:
        if (refusal := self.refusal) is not None:
            raise refusal()

    def open_blocks(self, seat: Seat) -> list[Transaction]:
        """That thread's transactions on this cache, outermost first."""
        blocks = [hold for hold in seat.writes if isinstance(hold, Transaction)]
        return [block for block in blocks if block.cache is self and block.revision is not None]


class Transaction(Hold, Source):
    """Each change is made under the seat's mutex, because another thread may end the block."""

    revision: Revision | None = None  # the one that it began in, for as long as it is open
    mark: Edit | None = None  # where the log stood when it began
    mixed = False  # the log beyond the mark has changes that were not made through it
    spoiled = False  # was undone because blocks ended out of order
    # What cancels loads at the commit. The log leaves out deletes of absent keys.
    _deleted: list[Key] | None = None
    _cleared = False

    def __init__(self, cache: Shared, seat: Seat, origin: Origin | None) -> None:
        Hold.__init__(self, seat, True, origin)
        self.cache: Final = cache

    def begin(self) -> object:
        self.open()
        return new_mapping(self.cache.transaction_kind, self)

    def open(self) -> None:
        cache = self.cache
        cache.check_usable()
        cache.journal.refuse_if_changing()
        if len(self.seat.writes) == 1:
            self.revision = cache.journal.revision
        else:  # another thread may be ending a block around this one
            exclusively(self.seat.mutex, self._open_inside_others)

    def _open_inside_others(self) -> None:
        if any(block.spoiled for block in self.cache.open_blocks(self.seat)):
            raise RuntimeError(_OUT_OF_ORDER)
        revision = self.cache.journal.revision
        self.mark, self.revision = revision.log, revision

    def _journal(self) -> Journal:
        """Return the journal, if the caller may use this transaction."""
        cache, seat = self.cache, self.seat
        if self.revision is None or self.failed:
            raise RuntimeError(EXPIRED)
        if not self.alone and seat is not cache.lock.seat():
            raise RuntimeError("a transaction can be used only by the thread that began it")
        if len(seat.writes) > 1 and self._inner_blocks():
            cache.lock.sweep()  # an abandoned one must be undone first
        if self.spoiled:
            raise RuntimeError(_OUT_OF_ORDER)
        return cache.journal

    def _inner_blocks(self) -> list[Transaction]:
        if self in self.seat.writes[-1:]:
            return []
        blocks = self.cache.open_blocks(self.seat)
        return blocks[blocks.index(self) + 1 :] if self in blocks else []

    # Reading

    def get(self, key: Any, default: object) -> Value:
        return self._if_still_open(self._journal().contents.items.get(key, default))

    def size(self) -> int:
        return self._if_still_open(len(self._journal().contents.items))

    def read(self, question: Callable[[State], T]) -> T:
        return self._if_still_open(question(self._journal()))

    def _if_still_open(self, answer: T) -> T:
        if self.failed:  # another thread has ended the block, so the answer may be anyone's
            raise RuntimeError(EXPIRED)
        return answer

    def describe(self, things: str) -> str:
        revision, size = self.revision, len(self.cache.journal.contents.items)
        if revision is None or self.failed:
            return "ended"
        return f"{size} {things}, open since generation {revision.generation}"

    # Changing. The index functions run first, when they may still use the cache.

    def put(self, key: Key, value: Value) -> None:
        self._change(_PUT, self.cache.journal.new_entry(key, value))

    def put_all(self, items: dict[Key, Value]) -> None:
        journal = self._journal()
        self._change(Journal.put_all, [journal.new_entry(*item) for item in items.items()])

    def setdefault(self, key: Key, default: Value) -> Value:
        entry = self._journal().contents.entries.get(key)
        if entry is not None:
            return entry.value
        self.put(key, default)
        return default

    def pop(self, key: Key, default: object) -> Value:
        old = self._change(_POP, key)
        self._invalidate(key)
        return default if old is None else old.value

    def pop_newest(self) -> tuple[Key, Value]:
        old = self._change(Journal.pop_newest, None)
        self._invalidate(old.key)
        return old.key, old.value

    def replace(self, contents: Contents) -> None:
        self._change(Journal.replace, contents)
        self._cleared = True

    def index_functions(self) -> Mapping[str, IndexFunction[Value]]:
        return self._journal().contents.functions

    def _invalidate(self, key: Key) -> None:
        if self._deleted is None:
            self._deleted = []
        self._deleted.append(key)

    def _change(self, change: Callable[[Journal, A], T], argument: A) -> T:
        if self.alone:
            return self._change_wholly(change, argument)
        mutex = self.seat.mutex
        try:  # `exclusively`, written out for speed
            mutex.acquire()
            return self._change_wholly(change, argument)
        finally:
            try:  # noqa: SIM105
                mutex.release()
            except RuntimeError:
                pass

    def _change_wholly(self, change: Callable[[Journal, A], T], argument: A) -> T:
        journal = self._journal()
        journal.refuse_if_changing()
        if len(self.seat.writes) > 1:
            for inner in self._inner_blocks():
                inner.mixed = True
        mark = journal.revision.log
        try:
            journal.changing = True
            return change(journal, argument)
        except BaseException:
            self.spoiled = True  # so that it cannot commit if the undo is cut short too
            self._undo(mark)
            self.spoiled = False
            raise
        finally:
            journal.changing = False

    def _undo(self, mark: Edit | None) -> None:
        journal = self.cache.journal
        self.seat.garbage.append(journal.revision.log)  # the new values may have finalisers
        journal.undo(mark)

    # Ending

    def finish(self) -> object:
        revision = self.revision
        if revision is not None:
            self.cache.journal.refuse_if_changing()
            try:
                self._finish(revision)
            except Exception:
                if self.failed:
                    self._finish_or_give_up(revision)
                raise
        return revision  # its log has the old values

    def _finish(self, revision: Revision) -> None:
        cache = self.cache
        journal = cache.journal
        try:
            journal.changing = True
            outer = self._leave_nest() if len(self.seat.writes) > 1 else None
            if self.failed:
                self._undo(self.mark)
            elif self.spoiled:
                raise RuntimeError(_OUT_OF_ORDER)
            elif outer is not None:
                outer.absorb(self)
            else:
                if journal.contents.has_unique:
                    journal.check_unique()
                if self._cleared or self._deleted is not None:
                    cache.loads.cancel(None if self._cleared else self._deleted)
                journal.commit()
            if cache.audience.is_used and journal.revision is not revision:
                cache.audience.tell(journal, revision)
            self.revision = None  # until now, a write would have been nested in a finished block
        finally:
            journal.changing = False
        if self.mark is not None:
            self.mark = None  # the user's variable keeps us, and must not keep old values

    def _leave_nest(self) -> Transaction | None:
        """Return the block around this one. A log cannot be undone out of order."""
        blocks = self.cache.open_blocks(self.seat)
        # A block that is cut off was suspended, so what is mixed in came from one around it.
        if blocks[-1] is not self or (self.cut_off and self.mixed and len(blocks) > 1):
            for block in blocks:
                block.spoiled, block.mark = True, None
        return blocks[-2] if len(blocks) > 1 else None

    def absorb(self, inner: Transaction) -> None:
        """Take over a block inside this one that has ended well."""
        self.mixed = True
        self._cleared = self._cleared or inner._cleared
        for key in inner._deleted or ():
            self._invalidate(key)

    def _finish_or_give_up(self, revision: Revision) -> None:
        """A signal handler does not raise twice; a broken key does, and would keep the lock."""
        try:
            if self.revision is not None:
                self._finish(revision)
        except (RecursionError, MemoryError):
            raise
        except Exception as cause:
            complaint = (
                f"this cache is unusable: a write could not be finished or undone ({cause!r}). "
                "A key's hash and comparison must keep working until its transaction has ended"
            )
            self.cache.refusal = lambda: RuntimeError(complaint)
            for block in self.cache.open_blocks(self.seat):
                block.revision = None

    def orphan(self) -> None:
        self.failed = True
        if self.held:
            self.cache.journal.changing = False


# Looked up once, since most writes are one of these.
_PUT: Final[Callable[..., None]] = Journal.put
_POP: Final[Callable[..., Any]] = Journal.pop
