from collections.abc import Mapping

def install(given: Mapping[str, object], /) -> bool:
    """Replace methods of the given classes by their twins. False if that has been done before."""
