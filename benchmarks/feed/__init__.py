"""The speed of the OVN feed and the mirror, on a real database."""

import benchmarks.shared  # noqa: F401 - first, for the order of its imports
