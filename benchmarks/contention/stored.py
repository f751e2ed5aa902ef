"""Results in a file. All of a file is checked as it is read, so no later step meets a bad one."""

import functools
import json
import typing
from collections.abc import Mapping
from pathlib import Path

from benchmarks.contention.results import FORMAT, Document, Result
from benchmarks.contention.sweeps import SWEEPS
from benchmarks.contention.workloads import API

_MOST_BYTES = 500_000_000
_LARGEST_FIGURE = 1e15
_KINDS = {
    dict: "an object",
    list: "a list",
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    type(None): "null",
}
_fields = functools.cache(typing.get_type_hints)


def save(document: Document, path: Path) -> None:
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
        _check_type(found, Document, "")
        _check_contents(found, "")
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


def _check_type(value: object, hint: type, where: str) -> None:
    """`where` is the value's path as jq writes it, such as `.results[0].lag_ms`."""
    kind = dict if typing.is_typeddict(hint) else typing.get_origin(hint) or hint
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise ValueError(f"{where or 'it'} is {_KINDS[type(value)]}, not {_KINDS[kind]}")
    if isinstance(value, dict) and typing.is_typeddict(hint):
        _check_fields(value, hint, where)
    elif isinstance(value, dict):
        for key, item in value.items():
            _check_type(item, typing.get_args(hint)[1], f"{where}[{key!r:.40}]")
    elif isinstance(value, list):
        for position, item in enumerate(value):
            _check_type(item, typing.get_args(hint)[0], f"{where}[{position}]")
    elif isinstance(value, int | float) and not (
        0 <= value <= _LARGEST_FIGURE or where.endswith(".seed")
    ):
        raise ValueError(f"{where} is not between 0 and {_LARGEST_FIGURE:g}")


def _check_fields(value: Mapping[str, object], hint: type, where: str) -> None:
    for key, field in _fields(hint).items():
        if key in value:
            _check_type(value[key], field, f"{where}.{key}")
        elif key in vars(hint)["__required_keys__"]:
            raise ValueError(f"it lacks {where}.{key}")


def _check_contents(document: Document, where: str) -> None:
    _check_results(document["results"], f"{where}.results")
    for name, results in document["sweeps"].items():
        if name not in SWEEPS:
            raise ValueError(f"{where}.sweeps has the unknown sweep {name!r:.40}")
        _check_results(results, f"{where}.sweeps[{name!r}]")
    for position, other in enumerate(document["other_pythons"]):
        _check_contents(other, f"{where}.other_pythons[{position}]")


def _check_results(results: list[Result], where: str) -> None:
    if not results:
        raise ValueError(f"{where} is empty")
    for position, result in enumerate(results):
        if not result["samples"]:
            raise ValueError(f"{where}[{position}].samples is empty")
        has_cpu = all("cpu_percent" in each for each in (result, *result["samples"]))
        if result["workload"] == API and not has_cpu:
            raise ValueError(f"{where}[{position}] lacks cpu_percent")
