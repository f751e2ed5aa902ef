"""Checks decoded JSON against the type hints of `results`."""

import functools
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from benchmarks.contention.results import Seed

_LARGEST = 10**15  # every figure and count lies between 0 and this
_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
_NAMES |= {int: "a whole number", float: "a number"}
_fields = functools.cache(get_type_hints)


def check(value: Any, hint: Any, place: str = "$") -> None:
    """Raise a ValueError that names the place of the first fault. Unknown keys are let be."""
    kind = dict if is_typeddict(hint) else int if hint is Seed else get_origin(hint) or hint
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise ValueError(f"{place} is not {_NAMES[kind]}")
    if hint in (int, float) and not 0 <= value <= _LARGEST:
        raise ValueError(f"{place} is not between 0 and {_LARGEST:,}")
    if is_typeddict(hint):
        for key, field in _fields(hint).items():
            if key in value:
                check(value[key], field, f"{place}.{key}")
            elif key in hint.__required_keys__:
                raise ValueError(f"{place} lacks {key}")
    elif kind in (dict, list):
        for index, item in value.items() if kind is dict else enumerate(value):
            check(item, get_args(hint)[-1], f"{place}[{index!r:.40}]")
