"""Facts about the machine, and whether it was quiet enough."""

import contextlib
import os
import platform
import statistics
import sys
import time
from collections.abc import Sequence
from importlib import metadata
from typing import NotRequired, TypedDict

import rwcache

_PACKAGES = ("readerwriterlock", "oslo.concurrency", "ovsdbapp", "ovs", "rwlocker", "cachebox")
_NOISY = 0.25


class Machine(TypedDict):
    python: str
    gil: bool
    cpus: int
    system: str
    load: float
    packages: dict[str, str]
    accelerated: NotRequired[bool]


def describe() -> Machine:
    versions = {}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {
        "python": platform.python_version(),
        "gil": getattr(sys, "_is_gil_enabled", lambda: True)(),
        "cpus": os.cpu_count() or 1,
        "system": f"{platform.system()} {platform.machine()}",
        "load": os.getloadavg()[0],
        "packages": versions,
        "accelerated": rwcache.accelerated,
    }


def label(machine: Machine) -> str:
    python = f"Python {machine['python']}{'' if machine['gil'] else ' without the GIL'}"
    text = f"{python}, {machine['cpus']} CPUs, {machine['system']}"
    if "accelerated" in machine:
        text += f", rwcache {'accelerated' if machine['accelerated'] else 'in pure Python'}"
    return text


def calibrate() -> float:
    """Time a fixed piece of work. On a quiet machine it always takes as long."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        sum(number & 1 for number in range(20_000))
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def warnings(machine: Machine, calibrations: Sequence[float]) -> list[str]:
    found = []
    if machine["load"] > machine["cpus"] / 2:
        found.append(f"The machine was busy at the start (load {machine['load']:.1f}).")
    if len(calibrations) >= 5:
        low, *_, high = statistics.quantiles(calibrations, n=10)
        if (drift := high / low - 1) > _NOISY:
            found.append(
                f"The machine is noisy: a fixed piece of work varied by {drift:.0%} between runs. "
                "Distrust small differences."
            )
    return found
