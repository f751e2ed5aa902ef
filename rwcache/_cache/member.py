"""What a cache and a registry have in common, and what a group needs of each."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from rwcache._cache.store.access import Store
from rwcache._cache.store.sources import new_mapping
from rwcache._cache.store.versions import Version
from rwcache._cache.views import CacheVersion
from rwcache._cache.watching import stream
from rwcache._cache.watching.backlog import Batch
from rwcache._cache.watching.conditions import Condition
from rwcache._cache.watching.events import Commit, Narrator
from rwcache._cache.watching.stream import MAX_BACKLOG, Events, Stream
from rwcache._cache.watching.subscription import Subscription
from rwcache._cache.watching.watch import Watch
from rwcache._cache.watching.watchers import Keys, check_keys
from rwcache._locking.guards import Guarded
from rwcache._locking.lock import RWLock

R = TypeVar("R")  # what read() gives
W = TypeVar("W")  # what write() gives
S = TypeVar("S")  # what version() gives
E = TypeVar("E")  # the events
T = TypeVar("T")


class Kind(NamedTuple):
    """How a kind of member shows its table. The functions take a cache's mappings."""

    narrator: type[Narrator[Any]]
    view: Callable[[Any], Any] | None = None
    transaction: Callable[[Any], Any] | None = None
    version: Callable[[Any], Any] | None = None
    key: Callable[[Any], Hashable] | None = None  # for an item of a user's `keys`

    def keys(self, given: Iterable[Hashable] | None) -> Keys:
        keys = check_keys(given)
        return keys if keys is None or self.key is None else dict.fromkeys(map(self.key, keys))

    def show(self, version: Version) -> Any:
        mapping = new_mapping(CacheVersion, version)
        return mapping if self.version is None else self.version(mapping)


class Member(Guarded[R, W], Generic[R, W, S, E]):
    """One table that can be read, written and followed."""

    __slots__ = ()
    _member_kind: ClassVar[Kind]
    _store: Store
    _lock: RWLock

    @property
    def lock(self) -> RWLock:
        """The lock, which others can share in order to change together with this one."""
        return self._lock

    @property
    def generation(self) -> int:
        """How many transactions have changed this table."""
        return self._store.generation()

    def version(self, *, wait: bool = True) -> S:
        """Return the present state, which never changes and holds no lock.

        Taking it costs the same at any size. The first loop over a version that is out of date
        copies the table. This waits for a write that is under way, and raises RuntimeError inside
        your own. With `wait=False` it gives the state before that write.
        """
        store = self._store
        shown: S = self._member_kind.show(store.present_version() if wait else store.version())
        return shown

    def watch(
        self,
        *,
        initial: bool = False,
        max_backlog: int = MAX_BACKLOG,
        keys: Iterable[Hashable] | None = None,
    ) -> Watch[E]:
        """Return the commits from now on, for a `for` loop or an `async for`.

        A watch has one consumer, and cannot be started inside your own transaction. In the child of
        a `fork()` it is closed.

        Args:
            initial: Whether to begin with a commit that adds all that is there, even if that is
                nothing.
            max_backlog: Once this many changes wait for the consumer, further commits are merged
                into the last one. A transaction is never split.
            keys: Tell only of these keys. A write to other keys does not visit this watch.
        """
        return Watch(_stream(self, initial, max_backlog, keys))

    def subscribe(
        self,
        callback: Callable[[E], object],
        *,
        initial: bool = False,
        keys: Iterable[Hashable] | None = None,
    ) -> Subscription:
        """Call `callback(event)` for each change from now on, in order, on a thread of its own.

        The callback runs outside the lock. If it raises or returns a coroutine, that is logged and
        counted, and delivery goes on. `initial` and `keys` are as for `watch`.
        """
        return Subscription(_stream(self, initial, stream.MAX_BACKLOG, keys), callback)

    def wait_for(
        self,
        predicate: Callable[[S], T | None],
        timeout: float | None = None,
        *,
        keys: Iterable[Hashable] | None = None,
    ) -> T:
        """Return the first true result of `predicate(version)`, or raise TimeoutError.

        It is asked now and after commits; with `keys`, only after commits that touch those. A
        thread that holds the lock gets a RuntimeError, since nobody could write.
        """
        return _condition(self, predicate, timeout, keys).wait()

    async def wait_for_async(
        self,
        predicate: Callable[[S], T | None],
        timeout: float | None = None,
        *,
        keys: Iterable[Hashable] | None = None,
    ) -> T:
        """As `wait_for`, for an asyncio task. The predicate is still a plain function."""
        return await _condition(self, predicate, timeout, keys).wait_async()


AnyMember = Member[Any, Any, Any, Any]


def store_of(member: AnyMember) -> Store:
    return member._store


def kind_of(member: AnyMember) -> Kind:
    return member._member_kind


def _stream(
    member: AnyMember, initial: bool, max_backlog: int, keys: Iterable[Hashable] | None
) -> Stream[Commit[Any]]:
    kind = kind_of(member)
    store, narrators, chosen = store_of(member), [kind.narrator()], kind.keys(keys)
    return Stream(store, narrators, _commit, initial=initial, max_backlog=max_backlog, keys=chosen)


def _commit(batch: Batch, events: Events) -> Commit[Any]:
    return Commit(batch.generation, events[0], batch.merged)


def _condition(
    member: AnyMember,
    predicate: Callable[[Any], T | None],
    timeout: float | None,
    keys: Iterable[Hashable] | None,
) -> Condition[T]:
    kind = kind_of(member)

    def ask(versions: list[Version]) -> T | None:
        return predicate(kind.show(versions[0]))

    return Condition(store_of(member), ask, timeout, kind.narrator.ask_every, kind.keys(keys))
