"""From a connection to caches: whole updates, their status, and how following starts and ends."""
