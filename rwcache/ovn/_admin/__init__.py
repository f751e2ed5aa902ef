"""What a chassis carries, and how to remove one: for `delete_agent` and the rwcache command."""
