"""Chooses between the compiled modules and their source, which a compiled module hides."""

import importlib
import os
import sys
from collections.abc import Iterable
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader


def _is_main_interpreter() -> bool:
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    try:
        interpreters = importlib.import_module(name)
    except ImportError:  # this build leaves it out
        return True
    return bool(interpreters.get_current() == interpreters.get_main())


# Compiled modules keep their globals once for the whole process, so only one interpreter has them.
_IS_PURE = os.environ.get("RWCACHE_PURE_PYTHON", "") not in ("", "0") or not _is_main_interpreter()


def choose_form(package_path: Iterable[str]) -> None:
    """Each package that has compiled modules calls this before any of them is imported."""
    for path in package_path:
        if _IS_PURE and os.path.isdir(path):  # not in a zip file, where nothing is compiled
            sys.path_importer_cache[path] = FileFinder(path, (SourceFileLoader, SOURCE_SUFFIXES))
