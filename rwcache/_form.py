"""Honours RWCACHE_PURE_PYTHON. A compiled module hides its source, so this must come first."""

import os
import sys
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader

if os.environ.get("RWCACHE_PURE_PYTHON", "") not in ("", "0"):
    for _package in ("_cache", "_locking"):
        _folder = os.path.join(os.path.dirname(__file__), _package)
        if os.path.isdir(_folder):  # not in a zip file, where nothing is compiled anyway
            sys.path_importer_cache[_folder] = FileFinder(
                _folder, (SourceFileLoader, SOURCE_SUFFIXES)
            )
