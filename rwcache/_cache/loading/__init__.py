"""`get_or_load`: one call of the loader for all who miss a key together."""
