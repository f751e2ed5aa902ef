"""OVN agents as records, and a registry of them on top of the cache."""
