"""CacheGroup: several caches and registries of one lock, used as one state."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, overload

from rwcache._cache.member import AnyMember, Member, kind_of, store_of
from rwcache._cache.store.access import Tables
from rwcache._cache.store.versions import Version, last_serial
from rwcache._cache.watching.backlog import Batch
from rwcache._cache.watching.conditions import Condition
from rwcache._cache.watching.stream import MAX_BACKLOG, Events, Stream
from rwcache._cache.watching.watch import Commits
from rwcache._locking.blocks import Entrance
from rwcache._locking.guards import Guard, Guarded
from rwcache._locking.holds import Hold
from rwcache._locking.lock import RWLock

T = TypeVar("T")
M = TypeVar("M", bound=AnyMember)


class Members:
    """The members in order, and the position of each by its name and by itself."""

    def __init__(self, members: Mapping[str, AnyMember]) -> None:
        if not isinstance(members, Mapping):
            raise TypeError(f"a group takes a mapping of names to caches, not {members!r}")
        if not members:
            raise ValueError("a group needs at least one cache")
        self.names, self.all = tuple(members), tuple(members.values())
        for name, member in zip(self.names, self.all, strict=True):
            if not isinstance(name, str) or not isinstance(member, Member):
                raise TypeError(
                    f"a group maps names to caches or registries, not {name!r} to {member!r}"
                )
            if member.lock is not self.all[0].lock:
                raise ValueError(
                    f"{self.names[0]!r} and {name!r} have different locks: make them all with "
                    "the same `lock=`"
                )
        self._positions: dict[object, int] = {name: at for at, name in enumerate(self.names)}
        self._by_id = {id(member): at for at, member in enumerate(self.all)}
        if len(self._by_id) < len(self.all):
            raise ValueError("a cache can be in a group under one name only")
        self._in_blocks = [(store_of(each).mapping_for, kind_of(each)) for each in self.all]

    def position(self, key: object) -> int:
        at = self._positions.get(key) if isinstance(key, str) else self._by_id.get(id(key))
        if at is None:
            raise KeyError(f"no member {key!r}; this group has: {', '.join(map(repr, self.names))}")
        return at

    def tables(self, by_owner: bool) -> Tables:
        stores = [store_of(member) for member in self.all]
        tables = tuple(store.table for store in stores)
        return Tables(stores[0].lock, stores[0].log, tables, by_owner)

    def in_block(self, hold: Hold, by_owner: bool = False) -> GroupView | GroupTransaction:
        writes, parts = hold.write, []
        for mapping_for, kind in self._in_blocks:
            mapping, wrap = mapping_for(hold, by_owner), kind.transaction if writes else kind.view
            parts.append(mapping if wrap is None else wrap(mapping))
        return GroupTransaction(self, parts) if writes else GroupView(self, parts)

    def version(self, versions: list[Version]) -> GroupVersion:
        pairs = zip(self.all, versions, strict=True)
        parts = [kind_of(member).show(version) for member, version in pairs]
        return GroupVersion(self, parts, last_serial(versions))


class _ByMember(Mapping[str, T]):
    """One thing for each member. A member can stand for its name, which keeps its types."""

    __slots__ = ("_members", "_parts")

    def __init__(self, members: Members, parts: Sequence[T]) -> None:
        self._members, self._parts = members, parts

    def __getitem__(self, key: Any) -> Any:
        return self._parts[self._members.position(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members.names)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {dict(self)!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")


class GroupView(_ByMember[Any]):
    """What `CacheGroup.read()` gives: a view of each member, valid until the block ends."""

    __slots__ = ()

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __getitem__(self, key: str) -> Any: ...
        @overload
        def __getitem__(self, key: Member[T, Any, Any, Any]) -> T: ...


class GroupTransaction(_ByMember[Any]):
    """What `CacheGroup.write()` gives: one transaction, as each member sees it."""

    __slots__ = ()

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __getitem__(self, key: str) -> Any: ...
        @overload
        def __getitem__(self, key: Member[Any, T, Any, Any]) -> T: ...


class GroupVersion(_ByMember[Any]):
    """What `CacheGroup.version()` gives: a version of each member, all of one committed state."""

    __slots__ = ("__weakref__", "_generation")

    def __init__(self, members: Members, parts: Sequence[Any], generation: int) -> None:
        super().__init__(members, parts)
        self._generation = generation

    @property
    def generation(self) -> int:
        """The group's generation when it was in this state."""
        return self._generation

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __getitem__(self, key: str) -> Any: ...
        @overload
        def __getitem__(self, key: Member[Any, Any, T, Any]) -> T: ...


class GroupEvents(_ByMember[tuple[Any, ...]]):
    __slots__ = ()

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __getitem__(self, key: str) -> tuple[Any, ...]: ...
        @overload
        def __getitem__(self, key: Member[Any, Any, Any, T]) -> tuple[T, ...]: ...


@dataclasses.dataclass(frozen=True)
class GroupCommit:
    """All that one transaction did to a group.

    `events` has a tuple for each member, which may be empty. `version` is the state just after
    the commit. `merged` says that this sums up several transactions.
    """

    generation: int
    events: GroupEvents
    version: GroupVersion
    merged: bool = False


class GroupWatch(Commits[GroupCommit]):
    """What `CacheGroup.watch()` gives. It has the methods of a `Watch`."""


class CacheGroup(_ByMember[Any], Guarded[GroupView, GroupTransaction]):
    """A mapping of names to caches and registries that share a lock, and so commit together.

    `read()`, `write()`, `version()`, `watch()` and `wait_for()` each show all of them at one state.
    Index what they give by a member's name, or by the member itself, which keeps its types. Members
    with different locks are a ValueError.
    """

    def __init__(self, members: Mapping[str, AnyMember]) -> None:
        named = Members(members)
        super().__init__(named, named.all)
        source = self._source = named.tables(by_owner=False)
        self._read_guard = Guard(Entrance(source.lock, source, False, None, named.in_block))
        self._write_guard = Guard(Entrance(source.lock, source, True, None, named.in_block))

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __getitem__(self, key: str) -> Any: ...
        @overload
        def __getitem__(self, key: M) -> M: ...

    @property
    def lock(self) -> RWLock:
        """The lock that all the members share."""
        return self._members.all[0].lock

    @property
    def generation(self) -> int:
        """The number of the last commit that changed a member, among all commits of the lock."""
        return self._source.generation()

    def version(self, *, wait: bool = True) -> GroupVersion:
        """Return one committed state of all the members, which never changes and holds no lock.

        It waits for a write that is under way. Without `wait`, it is the state before that write.
        """
        source = self._source
        return self._members.version(source.present_versions(None) if wait else source.versions())

    def watch(self, *, initial: bool = False, max_backlog: int = MAX_BACKLOG) -> GroupWatch:
        """Return the commits that change any member from now on, as `RWCache.watch` does.

        Each commit keeps a version. So once a hundred commits wait, each further one counts towards
        `max_backlog` as the changes that would take as much memory: five or more.
        """
        members = self._members

        def commit(batch: Batch, events: Events) -> GroupCommit:
            version = members.version(batch.versions or [])
            return GroupCommit(batch.serial, GroupEvents(members, events), version, batch.merged)

        narrators = [kind_of(member).narrator() for member in members.all]
        options: dict[str, Any] = {"initial": initial, "max_backlog": max_backlog}
        return GroupWatch(Stream(self._source, narrators, commit, with_versions=True, **options))

    def wait_for(
        self, predicate: Callable[[GroupVersion], T | None], timeout: float | None = None
    ) -> T:
        """Return the first true result of `predicate(version)`, asked now and after commits."""
        return self._condition(predicate, timeout).wait()

    async def wait_for_async(
        self, predicate: Callable[[GroupVersion], T | None], timeout: float | None = None
    ) -> T:
        """As `wait_for`, for an asyncio task."""
        return await self._condition(predicate, timeout).wait_async()

    def _condition(
        self, predicate: Callable[[GroupVersion], T | None], timeout: float | None
    ) -> Condition[T]:
        members = self._members
        every = min(kind_of(member).narrator.ask_every for member in members.all)
        return Condition(self._source, lambda now: predicate(members.version(now)), timeout, every)


def members_of(group: CacheGroup) -> Members:
    return group._members
