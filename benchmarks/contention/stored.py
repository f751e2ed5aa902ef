"""Results in a file. All of a file is checked as it is read, so no later step meets a bad one."""

import functools
import json
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from benchmarks.contention.results import FORMAT, Document, Seed
from benchmarks.contention.sweeps import SWEEPS
from benchmarks.contention.workloads import API

_MOST_BYTES = 500_000_000
_LARGEST = 10**15  # every figure and count lies between 0 and this
_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
_NAMES |= {int: "a whole number", float: "a number"}
_fields = functools.cache(get_type_hints)


def save(document: Document, path: Path | None) -> None:
    if path:
        path.write_text(json.dumps(document) + "\n", encoding="utf-8")


def load(path: Path) -> Document:
    """Raises OSError or ValueError, with a message that names the file."""
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES + 1)
    try:
        if len(data) > _MOST_BYTES:
            raise ValueError(f"it has over {_MOST_BYTES:,} bytes")
        found: Document = json.loads(data, parse_float=_number)  # any UTF, with or without a BOM
        if isinstance(found, dict) and found.get("format", FORMAT) != FORMAT:
            raise ValueError(f"it has format {found['format']!r:.20}, and we read only {FORMAT}")
        _check_types(found, Document)
        _check_what_types_cannot(found)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        reason = f"it is not JSON ({error})"
    except RecursionError:
        reason = "it is nested too deeply"
    except ValueError as error:
        reason = str(error)
    else:
        return found
    raise ValueError(f"cannot use {path} as benchmark results: {reason}")


def _number(text: str) -> float:
    """To JSON, 4.0 is as whole a number as 4."""
    value = float(text)
    return int(value) if value.is_integer() else value


def _check_types(value: Any, hint: Any, place: str = "$") -> None:
    """Raise a ValueError that names the place of the first fault. Unknown keys are let be."""
    kind = dict if is_typeddict(hint) else int if hint is Seed else get_origin(hint) or hint
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise ValueError(f"{place} is not {_NAMES[kind]}")
    if hint in (int, float) and not 0 <= value <= _LARGEST:
        raise ValueError(f"{place} is not between 0 and {_LARGEST:,}")
    if is_typeddict(hint):
        for key, field in _fields(hint).items():
            if key in value:
                _check_types(value[key], field, f"{place}.{key}")
            elif key in hint.__required_keys__:
                raise ValueError(f"{place} lacks {key}")
    elif kind in (dict, list):
        for index, item in value.items() if kind is dict else enumerate(value):
            _check_types(item, get_args(hint)[-1], f"{place}[{index!r:.40}]")


def _check_what_types_cannot(document: Document) -> None:
    for name in document["sweeps"].keys() - SWEEPS.keys():
        raise ValueError(f"it has the unknown sweep {name!r:.40}")
    groups = [document["results"], *document["sweeps"].values()]
    results = [result for group in (*groups, document.get("probes", [])) for result in group]
    if not all(groups) or not all(result["samples"] for result in results):
        raise ValueError("it has an empty list of results or samples")
    for result in results:
        runs = (result, *result["samples"])
        if result["workload"] == API and not all("cpu_percent" in run for run in runs):
            raise ValueError(f"a result of the workload {API} lacks cpu_percent")
    for other in document["other_pythons"]:
        _check_what_types_cannot(other)
