"""Has pickles name our classes by their public names, so that the private modules can move.

Setting `__module__` would do that too, but then `inspect` and `typing` look in the wrong file.
"""

import copyreg
import enum
import sys
from typing import Any


def name_publicly(*kinds: type) -> None:
    for kind in kinds:
        copyreg.pickle(kind, _reduce)


def _reduce(instance: Any) -> tuple[Any, ...]:
    kind = type(instance)
    if isinstance(instance, enum.Enum):
        return restore, (kind.__name__, (instance.value,))
    make, arguments, *state = instance.__reduce_ex__(2)
    return restore, (kind.__name__, arguments if make is kind else None), *state


def restore(name: str, arguments: tuple[object, ...] | None) -> object:
    """Pickles call this as `rwcache._restore`. Without arguments, the object's state follows."""
    if name not in sys.modules["rwcache"].__all__:
        raise ValueError(f"this pickle has a {name!r}, which is unknown here: upgrade rwcache")
    kind = getattr(sys.modules["rwcache"], name)
    return kind.__new__(kind) if arguments is None else kind(*arguments)


restore.__module__, restore.__qualname__ = "rwcache", "_restore"
