"""Results in a file. All of a file is checked as it is read, so no later step meets a bad one."""

import json
from pathlib import Path

from benchmarks.contention import shape
from benchmarks.contention.results import FORMAT, Document
from benchmarks.contention.sweeps import SWEEPS
from benchmarks.contention.workloads import API

_MOST_BYTES = 500_000_000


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
        shape.check(found, Document)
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
