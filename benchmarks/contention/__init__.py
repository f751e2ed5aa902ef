"""Lock or copy? Readers of a table of agents, against the writers that keep it current."""

import benchmarks.shared  # noqa: F401 - first, for the order of its imports
